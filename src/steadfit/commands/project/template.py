"""The files that a project starts with, which are made from those of the checkout, and the project's format."""

import re
from pathlib import Path
from zipfile import ZipFile

from ruamel.yaml import YAML, YAMLError

from steadfit.errors import UserError
from steadfit.paths import PACKAGE, PIPELINE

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
COPIED = (*MAINTAINED, "networks/*.py")  # into every new project
CHECKOUT_COMMAND = "cmd: python src "  # how each stage starts in the checkout's dvc.yaml

FORMAT = 4


def current_files(*patterns: str) -> dict[str, str]:
    """Returns the text of each file that matches, by its path in a project."""
    found = (path for pattern in patterns for path in sorted(TEMPLATE.glob(pattern)))
    files = {path.relative_to(TEMPLATE).as_posix(): path.read_text(encoding="utf-8") for path in found}
    return {name: _for_project(text) if name == "dvc.yaml" else text for name, text in files.items()}


def released_files(project_format: int) -> dict[str, str]:
    """Returns the maintained files of an earlier format, as `steadfit init` of that release wrote them."""
    with ZipFile(Path(__file__).with_name(f"format-{project_format}.zip")) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def _for_project(pipeline: str) -> str:
    """A project's stages run the installed package, and depend on requirements.txt in place of its source."""
    source_lines = r"(?m)(?:^( +)- src/.*\n)+"
    return re.sub(source_lines, r"\1- requirements.txt\n", pipeline).replace(CHECKOUT_COMMAND, "cmd: steadfit ")


def read_format() -> int | None:
    """Returns the format of the project in the current folder, or None if there is none. Refuses a newer format."""
    try:
        stage = YAML(typ="safe").load(PIPELINE)["stages"]["configure"]
        found = stage.get("meta", {}).get("project_format", 1)  # 0.1.0 wrote none
    except (FileNotFoundError, KeyError, TypeError):
        return None
    except (YAMLError, AttributeError) as error:
        raise UserError(f"{PIPELINE} cannot be read: {' '.join(str(error).split())}") from None
    if found not in range(1, FORMAT + 1):
        raise UserError(f"This project has format {found}, and this steadfit reads up to {FORMAT}. Upgrade steadfit.")
    return found


def require_current_format() -> None:
    if read_format() not in (None, FORMAT):
        raise UserError("This project was made by an earlier steadfit. Run `steadfit upgrade` here first.")
