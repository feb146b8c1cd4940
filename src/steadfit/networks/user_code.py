"""Follows the user's code in `networks/`, so that an edit retrains exactly the runs that use it."""

import hashlib
import os
import sys
from modulefinder import ModuleFinder
from pathlib import Path

from steadfit.errors import UserError

PACKAGE = "networks"


def is_user_code(target: str) -> bool:
    return target.startswith(f"{PACKAGE}.")


def module_of(target: str) -> str:
    """A target is written as `networks.mine.Network`, or as `networks.mine:Network`."""
    return target.partition(":")[0] if ":" in target else target.rpartition(".")[0]


def user_code_folder() -> Path:
    """Makes the project's `networks/` importable, and returns it. A logged MLflow model's copy comes first."""
    here = str(Path.cwd())
    if here not in sys.path:
        sys.path.append(here)
    return next(filter(Path.is_dir, (Path(root, PACKAGE) for root in sys.path)), Path(PACKAGE))


def user_code_hash(target: str) -> str:
    return hashlib.sha256("".join(file.read_text("utf-8") for file in _source_files(target)).encode()).hexdigest()


def refuse_outside_imports(target: str) -> None:
    """DVC would miss an edit to a module beside `networks/`, and a logged model would lack it."""
    folder = user_code_folder()
    if outside := [file for file in _source_files(target) if not file.is_relative_to(folder)]:
        name = os.path.relpath(outside[0])
        raise UserError(f"{target} imports {name}, where the pipeline cannot see edits. Move it into {PACKAGE}/.")


def _source_files(target: str) -> list[Path]:
    """Returns the target's file, and every file of the project that it imports."""
    module = module_of(target)
    finder = ModuleFinder([str(user_code_folder().parent)])
    try:
        finder.import_hook(module)
    except (ImportError, AttributeError):  # the latter for a folder with no __init__.py
        path = f"{module.replace('.', '/')}.py"
        raise UserError(f"{target} needs the file {path}, in a folder that has an __init__.py.") from None
    except SyntaxError as error:
        raise UserError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    files = [vars(found)["__file__"] for _, found in sorted(finder.modules.items())]
    return [Path(file) for file in files if file]
