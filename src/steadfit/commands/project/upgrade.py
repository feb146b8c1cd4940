"""`steadfit upgrade`: brings the project in the current folder up to this release, and keeps the user's edits."""

import re
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from shlex import quote

from steadfit.commands.project.merge import Conflict, merge
from steadfit.commands.project.template import (
    CHECKOUT_COMMAND,
    FORMAT,
    MAINTAINED,
    current_files,
    read_format,
    released_files,
    requirements,
)
from steadfit.errors import UserError
from steadfit.installation import requirement
from steadfit.paths import CONF, DATASET_REPORTS, PAGE, PARAMS, PIPELINE, behind_link, replacing
from steadfit.schema.network import with_current_targets
from steadfit.stages.configure.stage import ignore_sources

REQUIREMENTS = Path("requirements.txt")
WAY_OUT = "Copy your edits into each .new file, and move it over your own. Then run `steadfit upgrade` again."


def upgrade() -> None:
    if (found := read_format()) is None:
        raise UserError(f"There is no steadfit project here. Run this in the folder that has its {PIPELINE}.")
    # Format 2 had this whole folder as an output. `dvc checkout` deletes a former output unless its times have changed.
    for page in DATASET_REPORTS.glob(f"*/{PAGE}"):
        with suppress(OSError):
            page.touch()
    is_checkout = CHECKOUT_COMMAND in _read(PIPELINE)
    if is_checkout and found < FORMAT:
        raise UserError(f"This is a checkout of steadfit, so git updates {PIPELINE} and conf/. Run `git pull`.")
    for path in (PARAMS, *sorted(CONF.rglob("*.yaml"))):
        _update(path, with_current_targets(_read(path)))
    if is_checkout:
        print("This is a checkout of steadfit, which git keeps up to date.")
        return
    new = current_files(*MAINTAINED)
    base = released_files(found) if found < FORMAT else new
    if waiting := [f"{name}.new" for name in new if Path(f"{name}.new").exists()]:
        raise UserError(f"Not merged yet: {', '.join(waiting)}. {WAY_OUT}")

    _update(REQUIREMENTS, _pinned(_read(REQUIREMENTS)) if REQUIREMENTS.exists() else requirements())
    conflicts = []
    for name in sorted(new, key=lambda name: Path(name) == PIPELINE):  # last, since it marks the upgrade as done
        path = Path(name)
        if path.exists() or name not in base:  # a file that the user deleted stays deleted
            try:
                _update(path, merge(name, with_current_targets(base.get(name, "")), _read(path), new[name]))
            except Conflict as conflict:
                with replacing(Path(f"{name}.new")) as partial:
                    partial.write_text(new[name], encoding="utf-8", newline="\n")
                conflicts.append(f"{name} is unchanged, because {conflict}. The new version is {name}.new.")
    with suppress(UserError):  # `dvc repro` says what is wrong with params.yaml
        for source in filter(_is_in_git, ignore_sources()):
            print(f"Git holds your data. To leave it out of later commits: git rm -r --cached {quote(str(source))}")
    if conflicts:
        raise UserError("\n".join(["Not every file could be merged.", *conflicts, WAY_OUT]))
    print(f"The project is up to date with steadfit {version('steadfit')}. Next, run: dvc repro")


def _is_in_git(path: Path) -> bool:
    listed = subprocess.run(["git", "--literal-pathspecs", "ls-files", "--", path], capture_output=True, check=False)
    return bool(listed.stdout)


def _pinned(text: str) -> str:
    """The requirements, with steadfit's naming this installation. Its extras, marker and comment stay."""
    text = re.sub(r"(?m)^# steadfit \d\S*$", f"# steadfit {version('steadfit')}", text)
    line = r"(?im)^steadfit(?![\w.-])(?:\[(.*?)\])?.*?(?= +#| *;|$)"
    return re.sub(line, lambda match: requirement(match[1] or ""), text)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="surrogateescape") if path.exists() else ""


def _update(path: Path, text: str) -> None:
    """Writes the file if its text differs, with the line ends that it has."""
    if text != _read(path):
        newline = "\r\n" if path.exists() and b"\r\n" in path.read_bytes() else "\n"
        with replacing(behind_link(path)) as partial:
            partial.write_text(text, encoding="utf-8", errors="surrogateescape", newline=newline)
        print(f"Updated {path.as_posix()}")
