"""The model that `steadfit.load` returns: scikit-learn's methods over the answers of `Served`."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit.bundle.loader import find_bundle, read_manifest
from steadfit.bundle.served import Served
from steadfit.deploy.given_images import given_images
from steadfit.deploy.reading import NOT_DATA, read_images
from steadfit.errors import UserError
from steadfit.models import own_code
from steadfit.schema.dataset import TABLE_SUFFIXES
from steadfit.schema.inputs import ImageInput, TableInput
from steadfit.sources.tables.files import read_new_file
from steadfit.sources.tables.table import Table, table_from_frame
from steadfit.sources.tables.target import guess_types

Answered = tuple[pd.DataFrame, list[str]]  # with the caller's index; and warnings


class Model:
    """A trained model. Its methods take one example or many, and raise `steadfit.errors.UserError` for a bad one.

    A table's model takes a DataFrame, one of its rows, or a table's path. An image model takes paths, a folder, the
    bytes of files, PIL images or arrays.
    """

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._served = _load(find_bundle(os.fspath(run)).resolve())
        manifest = self._served.manifest
        # Release 0.1.0 kept only the classes' names.
        values = manifest.class_values or (guess_types(manifest.classes) if manifest.columns else manifest.classes)
        self.classes_: np.ndarray = pd.Index(values).to_numpy(copy=True)

    def __repr__(self) -> str:
        return f"steadfit.load({str(self._served.folder)!r})"

    def predict(self, X: Any) -> pd.Series:
        """Each example's class. Under a `threshold` or a balanced metric, that need not be the likeliest one."""
        names = self._answer(X)["predicted"]
        chosen = pd.Index(self._served.manifest.classes).get_indexer(pd.Index(names))
        return pd.Series(self.classes_[chosen], names.index, name="predicted")

    def predict_proba(self, X: Any) -> pd.DataFrame:
        """A row for each example, and a column for each of `classes_`."""
        columns = [f"p_{name}" for name in self._served.manifest.classes]
        return self._answer(X)[columns].set_axis(pd.Index(self.classes_), axis=1)

    def _answer(self, X: Any) -> pd.DataFrame:
        spec = self._served.manifest.inputs[0]
        if isinstance(X, str | os.PathLike) and not Path(X).exists():
            raise UserError(f"{X} does not exist.")
        answers, notes = self._rows(X, spec) if isinstance(spec, TableInput) else self._images(X, spec)
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return answers

    def _rows(self, X: Any, spec: TableInput) -> Answered:
        if isinstance(X, str | os.PathLike):
            table = read_new_file(Path(X), spec)
            index = pd.Index(sorted([*table.cells.index, *table.skipped])).get_indexer(table.cells.index)
        else:
            table, index = _frame_table(X, spec)
        answers, drift = self._served.answer(table)
        skipped = [f"Left out {table.name}, row {number}: {NOT_DATA}" for number in table.skipped]
        return answers.set_axis(index), skipped + drift

    def _images(self, X: Any, spec: ImageInput) -> Answered:
        if isinstance(X, str | os.PathLike) and (Path(X).is_dir() or Path(X).suffix.lower() in TABLE_SUFFIXES):
            return self._images_in(Path(X), spec)
        images, index = given_images(X, spec)
        return self._served.answer_images(images).set_axis(index), []

    def _images_in(self, path: Path, spec: ImageInput) -> Answered:
        """A folder's images are indexed by their paths, and a table's by their places in it."""
        index: list[str | int] = []
        skipped, is_folder = [], path.is_dir()

        def readable() -> Iterator[np.ndarray]:
            for place, (name, content) in enumerate(read_images([path], spec)):
                if isinstance(content, str):
                    skipped.append(f"Left out {name}: {content}")
                else:
                    index.append(name if is_folder else place)
                    yield content
            if not index:
                raise UserError(" ".join([f"There is no image that can be read in {path}.", *skipped[:1]]))

        return self._served.answer_images(readable()).set_axis(index), skipped


def _frame_table(X: Any, spec: TableInput) -> tuple[Table, pd.Index]:
    """The table, whose messages name a row by the caller's index; and that index."""
    if isinstance(X, pd.Series):
        X = X.to_frame().T
    elif isinstance(X, np.ndarray) and X.ndim == 2 and all(name[1:].isdigit() for name in spec.column_names):
        X = pd.DataFrame(X).add_prefix("x")  # as the columns of an .npz file are called
    if not isinstance(X, pd.DataFrame):
        raise UserError(
            f"This model takes a DataFrame, one of its rows, or a table's path, and not this {type(X).__name__}. "
            f"It needs the columns: {', '.join(spec.column_names)}."
        )
    table = table_from_frame(X, "The DataFrame")
    return replace(table, cells=table.cells.set_axis(X.index.to_flat_index().map(str))), X.index


def _load(folder: Path) -> Served:
    spec = read_manifest(folder).model
    with ExitStack() as stack:
        if any(part.kind in ("network", "probe") for part in (spec, *spec.members)):
            import torch

            stack.enter_context(torch.random.fork_rng(devices=[]))  # a new layer draws random weights
        if spec.code_hash:
            stack.enter_context(_networks_of(folder.parent.parent))
        served = Served(folder)
        if served.extractor:
            _ = served.extractor.network  # it is built on first use
        return served


@contextmanager
def _networks_of(project: Path) -> Iterator[None]:
    """Looks for `networks/` in that project first. The caller may have imported another package of that name."""

    def take_modules() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in [*sys.modules] if name.split(".")[0] == own_code.PACKAGE}

    path, modules = sys.path[:], take_modules()
    sys.path.insert(0, str(project))
    try:
        yield
    finally:
        take_modules()
        sys.modules.update(modules)
        sys.path[:] = path
