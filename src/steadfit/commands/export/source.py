"""The part of steadfit's source that an export needs: the modules that its two commands import."""

import ast
import io
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.served import reader_for
from steadfit.paths import PACKAGE

COMMANDS = ("steadfit.commands.cli", "steadfit.commands.predict", "steadfit.commands.serve")
# An import inside a function is mostly for training. It counts in the readers, which import each format as it comes.
READERS = ("steadfit.data.read.tables", "steadfit.data.read.images")


def zipped_source(manifest: Manifest) -> bytes:
    """It stores no dates, so the same code gives the same bytes."""
    files: dict[str, Path] = {}
    waiting = [*COMMANDS, type(reader_for(manifest)).__module__]
    while waiting:
        module = waiting.pop()
        if module not in files and (path := _file_of(module)):
            files[module] = path
            waiting += [module.rpartition(".")[0], *_imports(path, in_functions=module.startswith(READERS))]
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for path in sorted(files.values()):
            archive.writestr(ZipInfo(path.relative_to(PACKAGE.parent).as_posix()), path.read_bytes(), ZIP_DEFLATED)
    return content.getvalue()


def _file_of(module: str) -> Path | None:
    """Returns None for another package's module, and for a name that is no module."""
    package, *parts = module.split(".")
    candidates = (PACKAGE.joinpath(*parts, "__init__.py"), PACKAGE.joinpath(*parts).with_suffix(".py"))
    return next(filter(Path.is_file, candidates), None) if package == PACKAGE.name else None


def _imports(path: Path, in_functions: bool) -> Iterator[str]:
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree) if in_functions else tree.body:
        if isinstance(node, ast.ImportFrom):
            yield from (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
