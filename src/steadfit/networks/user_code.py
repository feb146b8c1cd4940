"""Follows the user's own code in `networks/`, so that an edit retrains exactly the runs that use it."""

import hashlib
import os
import sys
from modulefinder import ModuleFinder
from pathlib import Path

from steadfit.errors import UserError

PACKAGE = "networks"


def is_user_code(target: str) -> bool:
    return target.startswith(f"{PACKAGE}.")


def user_code_folder() -> Path:
    """The project's `networks/`, made importable. A logged MLflow model brings a copy, ahead of it on the path."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return next((folder for root in sys.path if (folder := Path(root, PACKAGE)).is_dir()), Path(PACKAGE))


def user_code_hash(target: str) -> str:
    return hashlib.sha256("".join(file.read_text("utf-8") for file in _own_files(target)).encode()).hexdigest()


def refuse_outside_imports(target: str) -> None:
    """DVC would miss an edit to a module beside `networks/`, and a logged model would lack it."""
    folder = user_code_folder()
    if outside := [file for file in _own_files(target) if not file.is_relative_to(folder)]:
        name = os.path.relpath(outside[0])
        raise UserError(f"{target} imports {name}, where the pipeline cannot see edits. Move it into {PACKAGE}/.")


def _own_files(target: str) -> list[Path]:
    """The target's file, and every file of the project that it imports."""
    module = target.rpartition(".")[0]
    finder = ModuleFinder([str(user_code_folder().parent)])
    try:
        finder.import_hook(module)
    except (ImportError, AttributeError):  # the latter for a folder with no __init__.py
        path = f"{module.replace('.', '/')}.py"
        raise UserError(f"{target} needs the file {path}, in a folder that has an __init__.py.") from None
    except SyntaxError as error:
        raise UserError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    return [Path(file) for _, found in sorted(finder.modules.items()) if (file := vars(found)["__file__"])]
