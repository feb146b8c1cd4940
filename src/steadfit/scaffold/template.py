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
    ".dvcignore",
    ".gitattributes",
    ".gitignore",
    ".dvc/config",
    ".dvc/.gitignore",
    "dvc.yaml",
)


def current_files(*patterns: str) -> dict[str, str]:
    """The text of each file that matches, by its path in a project."""
    found = (path for pattern in patterns for path in sorted(TEMPLATE.glob(pattern)))
    return _for_project({path.relative_to(TEMPLATE).as_posix(): path.read_text(encoding="utf-8") for path in found})


def released_files(project_format: int) -> dict[str, str]:
    """The maintained files of an earlier format. Each archive is `git archive` of those files at its release."""
    with ZipFile(Path(__file__).with_name(f"format-{project_format}.zip")) as archive:
        return _for_project({name: archive.read(name).decode() for name in archive.namelist() if name[-1] != "/"})


def requirements() -> str:
    return (
        f"# steadfit {version('steadfit')}\n"
        f"# Every stage depends on this file. Edit it when you upgrade, and the stages run again.\n{requirement()}\n"
    )


def _for_project(files: dict[str, str]) -> dict[str, str]:
    """A project's stages run the installed package, and depend on requirements.txt in place of the source."""
    if "dvc.yaml" in files:
        pipeline = files["dvc.yaml"].replace("cmd: python src ", "cmd: steadfit ")
        files["dvc.yaml"] = re.sub(r"(?:^( +)- src/.*\n)+", r"\1- requirements.txt\n", pipeline, flags=re.MULTILINE)
    return files
