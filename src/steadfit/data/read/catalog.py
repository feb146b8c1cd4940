"""The one plain table that every layout of images or text files becomes, in training and for new data."""

import re
import sys
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from steadfit.data.read.tables.table import Table
from steadfit.errors import SettingError, UserError
from steadfit.schema.processed import Finding, SplitName

NOTES = {
    "not_images": "Left out {files} in no image format that steadfit reads.",
    "masks": "Left out {files} as segmentation masks, going by their names.",
    "animations": "Used only the first frame of {files} with several.",
    "listed_twice": "Used {files} once that the table of labels lists several times.",
}
WARNINGS = {
    "unreadable": "Left out {files} that could not be read. Replace or remove what is listed.",
    "multi_page": "Left out {files} with several pages. Save each page that you need as a file of its own.",
    "unlabelled": "Left out {files} in no class folder, or beside the folders of the splits train, val and test.",
    "to_predict": "Left out {files} in a folder that is named as unlabelled. `steadfit predict` can answer them.",
    "missing_files": "The table of labels names {files} that the source lacks. Those rows are left out.",
    "unlisted_files": "Left out {files} that the table of labels does not name.",
    "conflicting_rows": (
        "Left out {files} that the table of labels lists with different classes, groups or splits. "
        "If an image may have several labels, set `task: multilabel`."
    ),
}
LOST_EXAMPLES = ("unreadable", "multi_page", "missing_files", "conflicting_rows")

FileProblems = dict[str, list[str]]  # from a key of NOTES or WARNINGS to the files concerned


@dataclass(frozen=True)
class Catalog:
    """The first four are columns with one entry for each example. No image has been decoded to make them."""

    paths: list[str]  # inside the source. An image that is stored in a table has its row's name.
    targets: list[str] | np.ndarray | pd.Categorical  # new data has "" where there is none
    splits: list[SplitName | None] | None = None
    groups: list[str] | None = None
    table: Table | None = None  # each example's row, if the targets came from a table
    findings: list[Finding] = field(default_factory=list)
    problems: FileProblems = field(default_factory=dict)


def file_findings(problems: FileProblems) -> list[Finding]:
    return [
        Finding(
            kind=kind,
            level="note" if kind in NOTES else "warning",
            message=message.format(files=f"{len(problems[kind]):,} files" if problems[kind][1:] else "1 file"),
            items=sorted(problems[kind]),
            rows_left_out=len(problems[kind]) if kind in LOST_EXAMPLES else 0,
        )
        for kind, message in (WARNINGS | NOTES).items()
        if problems.get(kind)
    ]


def path_groups(paths: list[str], pattern: str) -> list[str]:
    """What the pattern's parentheses capture in each path, or else all that it matches."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise SettingError(
            f"is not a regular expression: {error}. "
            "For files such as cat/patient7_left.jpg, write: group: '(patient[0-9]+)'",
            "group",
        ) from None
    groups = []
    for path in paths:
        match = search(path)
        group = match and ("/".join(filter(None, match.groups())) or match[0])
        if not group:
            raise UserError(
                f"the pattern {pattern} finds nothing in the path {path}. "
                "Change the pattern so that it matches every path, or rename that file.",
                "group",
            )
        groups.append(sys.intern(group))
    return groups
