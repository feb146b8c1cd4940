"""Follows the user's own code in `networks/`, so that an edit retrains exactly the runs that use it."""

import hashlib
import sys
from modulefinder import ModuleFinder
from pathlib import Path

from steadfit.errors import UserError

PACKAGE = "networks"


def is_own(target: str) -> bool:
    return target.startswith(f"{PACKAGE}.")


def own_folder() -> Path:
    """The project's `networks/`, made importable. A logged MLflow model brings a copy, ahead of it on the path."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return next((folder for root in sys.path if (folder := Path(root, PACKAGE)).is_dir()), Path(PACKAGE))


def own_code_hash(target: str) -> str:
    """Of the target's file, and of every file in `networks/` that it imports."""
    module = target.rpartition(".")[0]
    finder = ModuleFinder([str(own_folder().parent)])
    try:
        finder.import_hook(module)
    except ImportError:
        path = f"{module.replace('.', '/')}.py"
        raise UserError(f"{target} needs the file {path}, in a folder that has an __init__.py.") from None
    except SyntaxError as error:
        raise UserError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    files = [vars(found)["__file__"] for _, found in sorted(finder.modules.items())]
    return hashlib.sha256("".join(Path(file).read_text("utf-8") for file in files if file).encode()).hexdigest()
