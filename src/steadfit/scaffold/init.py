"""`steadfit init`: a working project outside the checkout, derived from the checkout's own files."""

import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from steadfit.errors import UserError, suggest
from steadfit.installation import requirement

PACKAGE = Path(__file__).parent
# A wheel carries copies of the checkout's files.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]
COPIED = ("conf/**/*.yaml", "networks/*.py", ".dvcignore", ".gitignore", ".dvc/config", ".dvc/.gitignore")


def init(folder: Path, example: str | None) -> None:
    examples = {path.stem: path for path in TEMPLATE.glob("examples/*.yaml")}
    if example is not None and example not in examples:
        raise UserError(f'There is no example "{example}". {suggest(example, examples)}')
    sources = {str(path.relative_to(TEMPLATE)): path for pattern in COPIED for path in TEMPLATE.glob(pattern)}
    sources |= {
        "params.yaml": examples[example] if example else TEMPLATE / "params.yaml",
        "dvc.yaml": TEMPLATE / "dvc.yaml",
    }
    files = {name: path.read_text(encoding="utf-8") for name, path in sources.items()}
    files["dvc.yaml"] = _for_installed_package(files["dvc.yaml"])
    files["params.yaml"] = re.sub(r"`make`( or `dvc repro`)?", "`dvc repro`", files["params.yaml"])
    files["requirements.txt"] = (
        f"# steadfit {version('steadfit')}\n"
        f"# Every stage depends on this file. Edit it when you upgrade, and the stages run again.\n{requirement()}\n"
    )

    if taken := sorted(name for name in files if (folder / name).exists() or (folder / name).is_symlink()):
        raise UserError(f"{folder} already has {', '.join(taken[:3])}. Nothing was written. Choose a new folder.")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    if not (folder / ".git").exists() and subprocess.run(["git", "init", "-q"], cwd=folder, check=False).returncode:
        raise UserError(f"git could not set up {folder}. Run `git init` there.")
    print(f"Made a project in {folder}. Go there, look at params.yaml, and run: dvc repro")


def _for_installed_package(pipeline: str) -> str:
    pipeline = pipeline.replace("cmd: python src ", "cmd: steadfit ")
    return re.sub(r"(?:^( +)- src/.*\n)+", r"\1- requirements.txt\n", pipeline, flags=re.MULTILINE)
