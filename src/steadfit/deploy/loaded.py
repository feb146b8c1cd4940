"""The model that `steadfit.load` returns: scikit-learn's methods over the answers of `Served`."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit.bundle.loader import find_bundle, read_manifest
from steadfit.bundle.served import Served, reader_for
from steadfit.errors import UserError
from steadfit.explain.columns import column_pushes
from steadfit.explain.heat_maps import heat_maps
from steadfit.explain.reasons import answer_of, outputs_to_explain
from steadfit.explain.words import Word, word_pushes
from steadfit.models import own_code
from steadfit.sources.new import NewBatch


class Model:
    """A trained model. Its methods take one example or many, and raise `steadfit.errors.UserError` for a bad one.

    A table's model takes a DataFrame, one of its rows, or a table's path. An image model takes paths, a folder, the
    bytes of files, PIL images or arrays.
    """

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._served = _load(find_bundle(os.fspath(run)).resolve())
        manifest = self._served.manifest
        if manifest.classes:
            self.classes_: np.ndarray = pd.Index(manifest.class_values or manifest.classes).to_numpy(copy=True)

    def __repr__(self) -> str:
        return f"steadfit.load({str(self._served.folder)!r})"

    def predict(self, X: Any) -> pd.Series | pd.DataFrame:
        """Each example's number or class, or a column of True and False for each label.

        Under a `threshold` or a balanced metric, a class need not be the likeliest.
        """
        shown = self._answer(X)["predicted"]
        typed = self._served.task.typed(shown.to_numpy())
        if typed.ndim == 1:
            return pd.Series(typed, shown.index, name="predicted")
        return pd.DataFrame(typed, shown.index, self.classes_)

    def predict_proba(self, X: Any) -> pd.DataFrame:
        """A row for each example, and a column for each of `classes_`."""
        if not self._served.manifest.classes:
            raise UserError("This model predicts a number, so it has no probabilities. Use `predict_interval`.")
        columns = [f"p_{name}" for name in self._served.manifest.classes]
        return self._answer(X)[columns].set_axis(pd.Index(self.classes_), axis=1)

    def predict_interval(self, X: Any) -> pd.DataFrame:
        """Each example's `predicted`, `low` and `high`."""
        if self._served.manifest.classes:
            raise UserError("This model predicts no number, so it has no intervals. Use `predict_proba`.")
        return self._answer(X).drop(columns="unfamiliar")

    def explain(self, X: Any, towards: Any = None, words: bool = False) -> pd.DataFrame | np.ndarray:
        """For rows, each input column's push: positive towards the predicted class, or towards a higher number.

        The pushes lead from the answer for a typical row, which is in `attrs["typical"]`, to the row's own. With
        `words` there is a line for each word of its texts instead. For images, it gives heat maps (n, height, width)
        from 0 to 1. `towards` names another class or label to explain.
        """
        served, parts, typical = self._served, list[Any](), list[float]()
        answer, texts = answer_of(served), [column.name for column in served.manifest.columns if column.format.text]
        if words and not texts:
            raise UserError("This model reads no text, so it has no words to explain.")
        for batch in (batch for batch in self._read(X) if len(batch.x)):
            outputs, names = outputs_to_explain(served, batch.x, towards), pd.Series(0, batch.names).index
            if isinstance(batch.x, np.ndarray):
                parts.append(heat_maps(answer, batch.x, outputs))
            elif words:
                found = [
                    (row, word)
                    for row in range(len(names))
                    for name in texts
                    for word in word_pushes(answer, batch.x.iloc[[row]], name, outputs[row])
                ]
                parts.append(pd.DataFrame([word for _, word in found], names[[row for row, _ in found]], Word._fields))
            else:
                pushes, start = column_pushes(answer, batch.x, outputs)
                parts.append(pushes.set_axis(names))
                typical += start.tolist()
        if isinstance(parts[0], np.ndarray):
            return np.concatenate(parts)
        (table := pd.concat(parts)).attrs = {"typical": typical} if typical else {}
        return table

    def _read(self, X: Any) -> Iterator[NewBatch]:
        if isinstance(X, str | os.PathLike) and not (self._served.manifest.columns or Path(X).exists()):
            raise UserError(f"{X} does not exist.")
        return reader_for(self._served.manifest).from_python(X)

    def _answer(self, X: Any) -> pd.DataFrame:
        answers, notes = self._served.answer(self._read(X))
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return answers


def _load(folder: Path) -> Served:
    spec = (manifest := read_manifest(folder)).model
    with ExitStack() as stack:
        if (
            any(part.kind in ("network", "probe") for part in (spec, *spec.members))
            or manifest.encoder
            or manifest.backbone
        ):
            import torch

            stack.enter_context(torch.random.fork_rng(devices=[]))  # a new layer draws random weights
        if spec.code_hash:
            stack.enter_context(_networks_of(folder.parent.parent))
        served = Served(folder)
        for extractor in filter(None, (served.extractor, *served.frozen)):
            _ = extractor.network  # it is built on first use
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
