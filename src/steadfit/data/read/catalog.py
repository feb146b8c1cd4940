"""Catalogs a source's images or text files: one plain table of path, target, split and group.

Here the folders give the classes and splits, as in train/cat/1.jpg or spam/1.txt. For a table of labels, see
`images/labels.py`.
"""

import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.data.read.formats import PLAIN_SPLIT_NAME, split_named
from steadfit.data.read.new import LabelReader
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

EXPECTED = "Use one subfolder for each class, such as cat/1.jpg, or train/cat/1.jpg and test/cat/2.jpg."

UNLABELLED = re.compile(
    r"(?i)_?(?:(?:un|not)[_ -]?(?:labell?ed|sorted)|no[_ -]?labels?"
    r"|to[_ -]?(?:be[_ -]?)?(?:label|sort|predict)(?:l?ed)?)"
    r"(?:[_ -](?:images?|photos?|data|set))?"
)

Tree = dict[str, list[str]]  # from a folder that holds files to the names on the way down to it


@dataclass(frozen=True)
class Catalog:
    """`paths`, `targets`, `splits` and `groups` have an entry for each example. No file is opened to make them."""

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
            message=message.format(files=f"{len(problems[kind]):,} files" if len(problems[kind]) > 1 else "1 file"),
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
        group = ("/".join(filter(None, match.groups())) or match[0]) if match else ""
        if not group:
            raise UserError(
                f"the pattern {pattern} finds nothing in the path {path}. "
                "Change the pattern so that it matches every path, or rename that file.",
                "group",
            )
        groups.append(sys.intern(group))
    return groups


@dataclass(frozen=True)
class Position:
    label: str
    split: SplitName | None
    depth: int  # how many folders of the path give the class and split. Deeper ones may be groups.


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def catalog_folders(
    paths: list[str], group: str | Literal[False] | None = False, masks: Collection[str] = ()
) -> Catalog:
    """Catalogs files for training. If the setting `group` is None, a finding may suggest a pattern for it."""
    to_predict = unlabelled_among(paths)
    candidates = sorted(set(paths).difference(masks, to_predict))
    positions, findings = _read_layout({*map(folder_of, candidates)})
    placed = {path: positions[folder_of(path)] for path in candidates if folder_of(path) in positions}
    splits = [position.split for position in placed.values()]
    if group is None:
        findings += _suggest_groups([*placed], positions)
    unlabelled = [path for path in candidates if path not in placed]
    return Catalog(
        paths=[*placed],
        targets=pd.Categorical([position.label for position in placed.values()]),
        splits=splits if any(splits) else None,
        groups=path_groups([*placed], group) if group else None,
        findings=findings,
        problems={"masks": [*masks], "to_predict": [*to_predict], "unlabelled": unlabelled},
    )


def catalog_new_folders(source: Path, paths: list[str], labels: LabelReader) -> Catalog:
    """Catalogs files for a trained model. The class folders are the highest level that names one of its classes."""
    if labels.known is None:
        raise UserError(f"{source} has no table that names each image and its target. Add one.")
    names = _folder_names(paths)
    source_name = source.resolve().name
    known = labels.known([source_name, *names])
    if source_name in known and names.isdisjoint(known):  # the source itself is one class's folder
        return Catalog(paths, [source_name] * len(paths))
    tree = {folder: folder.split("/") for folder in {*map(folder_of, paths)}}
    if list(tree) == [""]:
        raise UserError(
            f"No image in {source} is in a class folder. {EXPECTED} "
            "If a table in it has the classes, name their column with --target."
        )
    levels = [
        (bool(split_named(part)), depth)  # `train` may be a class, or a split that holds the classes
        for parts in tree.values()
        for depth, part in enumerate(parts)
        if part in known
    ]
    _, depth = min(levels, default=(False, 0))
    classes = {folder: parts[depth] if depth < len(parts) else "" for folder, parts in tree.items()}
    unlabelled = {path for path in unlabelled_among(paths) if classes[folder_of(path)] not in known}
    return Catalog(paths, ["" if path in unlabelled else classes[folder_of(path)] for path in paths])


def _folder_names(paths: list[str]) -> set[str]:
    return {part for folder in {*map(folder_of, paths)} for part in folder.split("/")}


def unlabelled_among(paths: list[str]) -> set[str]:
    """The files in a folder such as unlabelled/ or to_predict/. Alone beside sorted/, unsorted/ is a class."""
    names = {name.lower() for name in _folder_names(paths)}
    found = {name for name in names if UNLABELLED.fullmatch(name)}
    if len(names) == 2:
        found = {name for name in found if re.sub(r"^(?:un|not?)[_ -]?", "", name) not in names}
    return {path for path in paths if not found.isdisjoint(path.lower().split("/")[:-1])} if found else set()


def _read_layout(folders: set[str]) -> tuple[dict[str, Position], list[Finding]]:
    """The position of each folder. One that belongs to no class has no entry."""
    tree: Tree = {folder: folder.split("/") for folder in sorted(folders) if folder}
    wrappers = []
    while wrapper := _wrapper(tree):
        wrappers.append(wrapper)
        tree = {folder: parts[1:] for folder, parts in tree.items() if parts[1:]}
    positions = _positions(tree, len(wrappers))
    if not positions:
        raise UserError(f"no image is in a class folder. {EXPECTED}")
    positions, findings = _unify_spellings(positions)
    if wrappers:
        message = f"The source holds only the folder {'/'.join(wrappers)}, so the classes were read from inside it."
        findings.append(Finding(kind="wrapper_folder", level="note", message=message))
    return positions, findings


def _wrapper(tree: Tree) -> str | None:
    """The only top folder, if it just encloses the dataset, as an unpacked archive's does."""
    tops = {parts[0] for parts in tree.values()}
    if len(tops) != 1 or all(len(parts) == 1 for parts in tree.values()):
        return None
    (top,) = tops
    return None if split_named(top, PLAIN_SPLIT_NAME) else top


def _positions(tree: Tree, depth: int) -> dict[str, Position]:
    """Reads the tree as split/class, class/split or just class. It starts `depth` folders below the source."""
    tops = {parts[0] for parts in tree.values()}
    nested = {parts[0] for parts in tree.values() if len(parts) > 1}
    splits = {top: split_named(top) for top in tops if split_named(top)}
    trains = sorted(top for top in nested if splits.get(top) == "train")
    if trains and (tops == set(splits) or len(set(splits.values())) > 1):
        if len(trains) > 1:
            raise UserError(
                f"{trains[0]} and {trains[1]} are both named like the training split. "
                "Merge them or, if they are classes, rename them."
            )
        positions = {}
        for folder, (top, *below) in tree.items():
            doubled = below[:1] == [top] and len(below) > 1  # train/train/cat, as some archives unpack
            if top in splits and below:
                level = 1 if doubled else 0
                positions[folder] = Position(below[level], splits[top], depth + 2 + level)
        return positions
    # A lone folder of images called `train` is a class: the vehicle.
    unclear = [top for top in sorted(splits) if top in nested or split_named(top, PLAIN_SPLIT_NAME) in ("val", "test")]
    if unclear:
        raise UserError(
            f"the folder {unclear[-1]} is named like a split, but the source is not laid out in splits "
            f"with class folders in each. {EXPECTED} If {unclear[-1]} is a class, rename it."
        )
    # train_images/ beside test_images/ are no classes, though train/ beside test_tube/ may be.
    kinds = {top: re.sub(PLAIN_SPLIT_NAME, "", top.lower()) for top in sorted(splits)}
    for one, other in permutations(kinds, 2):
        if splits[one] == "train" != splits[other] and (kinds[one] == kinds[other] or tops == set(splits)):
            raise UserError(
                f"the folders {one} and {other} are named like splits, but hold no class folders. {EXPECTED} "
                "Or put a table of file names and classes in the source, and add: labels: train.csv, target: label"
            )
    inner = {folder: split_named(parts[1], PLAIN_SPLIT_NAME) for folder, parts in tree.items() if len(parts) > 1}
    if "train" in inner.values() and len(set(inner.values()) - {None}) > 1:  # cat/train, cat/test
        return {folder: Position(tree[folder][0], split, depth + 2) for folder, split in inner.items() if split}
    return {folder: Position(parts[0], None, depth + 1) for folder, parts in tree.items()}


def _unify_spellings(positions: dict[str, Position]) -> tuple[dict[str, Position], list[Finding]]:
    """train/Cat and test/cat are one class. Side by side in one split, `A` and `a` are two."""
    composed = {position.label: unicodedata.normalize("NFC", position.label) for position in positions.values()}
    spellings: dict[str, dict[SplitName | None, set[str]]] = defaultdict(lambda: defaultdict(set))
    for position in positions.values():
        spellings[composed[position.label].casefold().strip()][position.split].add(composed[position.label])
    chosen = {}
    for label, spelling in composed.items():
        by_split = spellings[spelling.casefold().strip()]
        alike = all(len(found) == 1 for found in by_split.values())
        chosen[label] = min(by_split.get("train") or set().union(*by_split.values())) if alike else spelling
    unified = {folder: replace(position, label=chosen[position.label]) for folder, position in positions.items()}
    merged = sorted(f"{label} → {chosen[label]}" for label in chosen if chosen[label] != composed[label])
    message = "Some class folders are spelt differently between splits, and were read as the same class."
    return unified, [Finding(kind="class_spellings", level="note", message=message, items=merged)] if merged else []


def _suggest_groups(paths: list[str], positions: dict[str, Position]) -> list[Finding]:
    """Suggests a pattern for `group` if most images share a folder below their class with other images."""
    sizes: Counter[str] = Counter()
    subfolders = set()
    for folder, count in Counter(map(folder_of, paths)).items():
        position = positions[folder]
        if below := folder.split("/")[position.depth :]:
            sizes[below[0]] += count
            subfolders.add((position.label, below[0]))
    labels = {label for label, _ in subfolders}
    shared = sum(size for size in sizes.values() if size > 1)
    if 2 * shared < len(paths) or len(subfolders) <= len(labels):
        return []
    depths = {position.depth for position in positions.values()}
    pattern = f"^{'[^/]+/' * depths.pop()}([^/]+)" if len(depths) == 1 else "([^/]+)/[^/]+$"
    message = (
        f"The images lie in {len(sizes):,} subfolders below their classes. If each is one patient, device or session, "
        "keep it on one side of the split, or the scores will be too high. If not, set `group: false`."
    )
    fix = f"group: '{pattern}'"
    return [Finding(kind="possible_groups", level="warning", message=message, items=sorted(sizes), fix=fix)]
