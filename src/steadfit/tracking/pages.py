"""The reports as MLflow shows them: each about one dataset, and with no link."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from steadfit import paths

INDEX = paths.REPORTS / paths.PAGE
SUMMARY = paths.REPORTS / "summary.md"
COMPARISON = paths.REPORTS / "comparison.json"
BY_DATASET = Path("build/comparisons.json")  # those three files once more, drawn for each dataset alone
BY_DATASET_FORMAT = 1

WITHOUT_NAVIGATION = "<style>nav, .links { display: none; } a { color: inherit; }</style>\n"


def for_a_frame(page: str) -> str:
    """MLflow previews a page alone in a sandboxed frame, which any link would blank. So links become plain text."""
    return re.sub(r'(<a\b[^<>]*?) href="[^"]*"', r"\1", page) + WITHOUT_NAVIGATION


def comparison_json(dataset: str, scores: dict[str, Any]) -> str:
    return json.dumps({dataset: scores}, indent=2) + "\n"


def comparison_files(dataset: str, project: Path = Path()) -> dict[str, str]:
    """Returns the texts of the last comparison by file name. They tell of no other dataset."""
    by_dataset = json.loads((project / COMPARISON).read_bytes())
    files = {COMPARISON.name: comparison_json(dataset, by_dataset[dataset])}
    with suppress(FileNotFoundError, ValueError, KeyError):
        drawn = json.loads((project / BY_DATASET).read_bytes())["datasets"][dataset]
        if drawn[COMPARISON.name] == files[COMPARISON.name]:  # after a checkout it may be of another comparison
            return drawn
    # Releases before 0.4.0 drew only the whole project's pages. Those will do if it has no other dataset.
    configured = {path.stem for path in project.glob(str(paths.dataset_config("*")))}
    if {*by_dataset, *configured} == {dataset}:
        files |= {path.name: (project / path).read_text(encoding="utf-8") for path in (INDEX, SUMMARY)}
    return files
