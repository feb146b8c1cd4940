"""`steadfit init`: a working project outside the checkout."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from ruamel.yaml import YAML

from steadfit.commands.project.requirements import REQUIREMENTS, installed_wheel, with_this_installation
from steadfit.commands.project.template import COPIED, TEMPLATE, current_files
from steadfit.errors import UserError, suggest
from steadfit.paths import keep_out_of_git, replacing


def init(
    folder: Path,
    example: str | None = None,
    data: Path | None = None,
    target: str | list[str] | None = None,
    **reading: str | None,
) -> None:
    """`reading` holds a table's `sheet` and `encoding`."""
    reading = {key: value for key, value in reading.items() if value is not None}
    if data is None and (target is not None or reading):
        raise UserError("--target, --sheet and --encoding describe your data. Give its path with --data.")
    examples = {path.stem: path for path in TEMPLATE.glob("examples/*.yaml")}
    if example is not None and example not in examples:
        raise UserError(f'There is no example "{example}". {suggest(example, examples)}')
    params = (examples[example] if example else TEMPLATE / "params.yaml").read_text(encoding="utf-8")
    params = re.sub(r"`make`( or `dvc repro`)?", "`dvc repro`", params)  # a project has no Makefile
    files = new_project(folder)
    if data is not None:
        from steadfit.commands.project.first_params import first_params  # the readers take a second to import

        params = first_params(folder, data, target, reading)
    write_project(folder, files | {"params.yaml": params.encode()})
    if data is not None:
        keep_out_of_git(data.expanduser(), folder)
    activate = "" if shutil.which("dvc") else " activate this Python's environment,"
    print(f"Made a project in {folder}. Go there,{activate} look at params.yaml, and run: dvc repro")
    print('`dvc exp run` also needs a first commit: git add -A && git commit -m "Start"')


def new_project(folder: Path) -> dict[str, bytes]:
    """Returns each file but `params.yaml`. Refuses a folder in which they, or the pipeline, would overwrite a file."""
    texts = current_files(*COPIED) | {REQUIREMENTS: with_this_installation()}
    wheel = installed_wheel()
    files = {name: text.encode() for name, text in texts.items()} | {wheel.path: wheel.content}
    if taken := sorted(name for name in (*files, "params.yaml") if os.path.lexists(folder / name)):
        raise UserError(f"{folder} already has {', '.join(taken[:3])}. Nothing was written. Choose a new folder.")
    for pattern in _output_patterns(texts["dvc.yaml"]):
        if found := min(folder.glob(pattern), default=None):
            raise UserError(f"The pipeline would overwrite {found}. Nothing was written. Choose a new folder.")
    return files


def write_project(folder: Path, files: dict[str, bytes]) -> None:
    with ExitStack() as stack:  # all files or none, since half a project would be in the way of the next try
        for name, content in files.items():
            stack.enter_context(replacing(folder / name)).write_bytes(content)
    if not (folder / ".git").exists() and subprocess.run(["git", "init", "-q"], cwd=folder, check=False).returncode:
        raise UserError(f"git could not set up {folder}. Run `git init` there.")


def _output_patterns(pipeline: str) -> Iterator[str]:
    """Yields the paths that the stages write, with * for the name of any dataset or run."""
    for stage in YAML(typ="safe").load(pipeline)["stages"].values():
        for kind in ("outs", "metrics", "plots"):
            for output in stage.get("do", stage).get(kind, []):
                yield re.sub(r"\$\{.*?}", "*", output if isinstance(output, str) else next(iter(output)))
