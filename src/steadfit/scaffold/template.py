"""The files of a project, derived from the checkout's own."""

import re
from importlib.metadata import version
from pathlib import Path
from zipfile import ZipFile

from steadfit.installation import requirement

PACKAGE = Path(__file__).parents[1]
# A wheel carries copies of the checkout's files.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]
# `steadfit upgrade` keeps these up to date. params.yaml and networks/ are the user's from the start.
MAINTAINED = (
    "conf/**/*.yaml",
    "conf/curves.json",
    ".dvcignore",
    ".gitattributes",
    ".gitignore",
    ".dvc/config",
    ".dvc/.gitignore",
    "dvc.yaml",
)
CHECKOUT_COMMAND = "cmd: python src "  # how each stage starts in the checkout's dvc.yaml


def current_files(*patterns: str) -> dict[str, str]:
    """The text of each file that matches, by its path in a project."""
    found = (path for pattern in patterns for path in sorted(TEMPLATE.glob(pattern)))
    files = {path.relative_to(TEMPLATE).as_posix(): path.read_text(encoding="utf-8") for path in found}
    return {name: _for_project(text) if name == "dvc.yaml" else text for name, text in files.items()}


def released_files(project_format: int) -> dict[str, str]:
    """The maintained files of an earlier format, as `steadfit init` of that release wrote them."""
    with ZipFile(Path(__file__).with_name(f"format-{project_format}.zip")) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def requirements() -> str:
    return (
        f"# steadfit {version('steadfit')}\n"
        f"# Every stage depends on this file. Edit it when you upgrade, and the stages run again.\n{requirement()}\n"
    )


def _for_project(pipeline: str) -> str:
    """A project's stages run the installed package, and depend on requirements.txt in place of its source."""
    source_lines = r"(?m)(?:^( +)- src/.*\n)+"
    return re.sub(source_lines, r"\1- requirements.txt\n", pipeline).replace(CHECKOUT_COMMAND, "cmd: steadfit ")
