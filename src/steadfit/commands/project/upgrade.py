"""`steadfit upgrade`: brings the project in the current folder up to this release, and keeps the user's edits."""

import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from shlex import quote

from steadfit.commands.project.merge import Conflict, merge
from steadfit.commands.project.requirements import REQUIREMENTS, installed_wheel, wheel_named_in, with_this_installation
from steadfit.commands.project.template import (
    CHECKOUT_COMMAND,
    FORMAT,
    MAINTAINED,
    current_files,
    read_format,
    released_files,
)
from steadfit.errors import UserError
from steadfit.paths import CONF, DATASET_REPORTS, PAGE, PARAMS, PIPELINE, behind_link, replacing
from steadfit.schema.network import with_current_targets
from steadfit.stages.configure.stage import ignore_sources

WAY_OUT = "Copy your edits into each .new file, and move it over your own. Then run `steadfit upgrade` again."


def upgrade() -> None:
    project_format = read_format()
    if project_format is None:
        raise UserError(f"There is no steadfit project here. Run this in the folder that has its {PIPELINE}.")
    # In format 2 this whole folder was an output, with any notes of the user's in it. `dvc checkout` deletes a former
    # output unless it has been modified since, so touching the pages saves the notes.
    for page in DATASET_REPORTS.glob(f"*/{PAGE}"):
        with suppress(OSError):
            page.touch()
    is_checkout = CHECKOUT_COMMAND in _read(PIPELINE)
    if is_checkout and project_format < FORMAT:
        raise UserError(f"This is a checkout of steadfit, so git updates {PIPELINE} and conf/. Run `git pull`.")
    # The user's files may name a network at the path that it had in an earlier release.
    for path in (PARAMS, *sorted(CONF.rglob("*.yaml"))):
        _update(path, with_current_targets(_read(path)))
    if is_checkout:
        print("This is a checkout of steadfit, which git keeps up to date.")
        return
    new = current_files(*MAINTAINED)
    base = released_files(project_format) if project_format < FORMAT else new
    if waiting := [f"{name}.new" for name in new if Path(f"{name}.new").exists()]:
        raise UserError(f"Not merged yet: {', '.join(waiting)}. {WAY_OUT}")

    _update_requirements()
    conflicts = _merge_files(base, new)
    with suppress(UserError):  # `dvc repro` says what is wrong with params.yaml
        for source in filter(_is_in_git, ignore_sources()):
            print(f"Git holds your data. To leave it out of later commits: git rm -r --cached {quote(str(source))}")
    if conflicts:
        raise UserError("\n".join(["Not every file could be merged.", *conflicts, WAY_OUT]))
    print(f"The project is up to date with steadfit {version('steadfit')}. Next, run: dvc repro")


def _merge_files(base: dict[str, str], new: dict[str, str]) -> list[str]:
    """Applies the changes from `base` to `new` to the user's files. Returns a sentence for each that has a conflict."""
    conflicts = []
    for name in sorted(new, key=lambda name: Path(name) == PIPELINE):  # last, since it marks the upgrade as done
        path = Path(name)
        if name in base and not path.exists():
            continue  # a file that the user deleted stays deleted
        try:
            _update(path, merge(name, with_current_targets(base.get(name, "")), _read(path), new[name]))
        except Conflict as conflict:
            with replacing(Path(f"{name}.new")) as partial:
                partial.write_text(new[name], encoding="utf-8", newline="\n")
            conflicts.append(f"{name} is unchanged, because {conflict}. The new version is {name}.new.")
    return conflicts


def _is_in_git(path: Path) -> bool:
    listed = subprocess.run(["git", "--literal-pathspecs", "ls-files", "--", path], capture_output=True, check=False)
    return bool(listed.stdout)


def _update_requirements() -> None:
    """Puts a wheel of this installation in place of the earlier one, and pins the versions that are installed."""
    path, wheel = Path(REQUIREMENTS), installed_wheel()
    before = _read(path)
    after = with_this_installation(before) if path.exists() else with_this_installation()
    if wheel_named_in(after) and (wheel.source_hash not in before or not Path(wheel.path).exists()):
        with replacing(Path(wheel.path)) as partial:
            partial.write_bytes(wheel.content)
        print(f"Updated {wheel.path}")
    _update(path, after)
    earlier_wheel = wheel_named_in(before)
    if earlier_wheel and earlier_wheel != wheel.path:
        Path(earlier_wheel).unlink(missing_ok=True)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="surrogateescape") if path.exists() else ""


def _update(path: Path, text: str) -> None:
    """Writes the file if its text differs, with the line ends that it has."""
    if text != _read(path):
        newline = "\r\n" if path.exists() and b"\r\n" in path.read_bytes() else "\n"
        with replacing(behind_link(path)) as partial:
            partial.write_text(text, encoding="utf-8", errors="surrogateescape", newline=newline)
        print(f"Updated {path.as_posix()}")
