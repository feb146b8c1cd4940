"""The model that `steadfit.load` returns: scikit-learn's methods over the answers of `Served`."""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.commands.opening import open_model, open_network
from steadfit.data.read.new import NewBatch
from steadfit.errors import UserError
from steadfit.explain.answer import Answer, outputs_to_explain
from steadfit.explain.heat_maps import heat_maps
from steadfit.explain.pushes import Word, column_pushes, word_pushes
from steadfit.models.trained.loader import find_model, model_hash, read_manifest
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.served import reader_for
from steadfit.schema.inputs import IMAGE
from steadfit.tasks.registry import find_metric, task_of
from steadfit.tracking.pages import comparison_files

if TYPE_CHECKING:
    from torch import Tensor, nn


class Probabilities(pd.DataFrame):
    """A DataFrame that also takes `[:, 1]`, as the arrays of scikit-learn do."""

    def __getitem__(self, key: Any) -> Any:
        is_by_place = isinstance(key, tuple) and any(isinstance(part, slice) for part in key)
        return self.to_numpy()[key] if is_by_place else super().__getitem__(key)


class TrainedModel:
    """A trained model, which passes for a fitted estimator of scikit-learn.

    Its methods take one example or many, and raise `steadfit.errors.UserError` for a bad one.

    A table's model takes a DataFrame, one of its rows, or a table's path. An image model takes paths, a folder, the
    bytes of files, PIL images or arrays.
    """

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._served = open_model(find_model(os.fspath(run)).resolve())
        manifest = self._served.manifest
        if self._served.task.gives_probabilities:
            classes = pd.Index(manifest.class_values or manifest.classes)
            # scikit-learn's metrics take the columns of probabilities to be sorted by class.
            self._order = classes.argsort() if self._served.task.is_single_label else np.arange(len(classes))
            self.classes_: np.ndarray = classes[self._order].to_numpy(copy=True)
        if manifest.columns:
            names = [
                column.name.rpartition("[")[0] if column.format.list_length else column.name
                for column in manifest.columns
            ]
            if manifest.backbone:
                names.append(IMAGE)
            self.feature_names_in_ = np.array([*dict.fromkeys(names)], object)
            self.n_features_in_ = len(self.feature_names_in_)

    def __repr__(self) -> str:
        return f"steadfit.load({str(self._served.folder)!r})"

    def _repr_markdown_(self) -> str:
        """What a notebook shows."""
        return model_summary(self._served.folder, self._served.manifest)

    def __sklearn_clone__(self) -> NoReturn:
        self.fit(None)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        if not self._served.task.gives_probabilities:
            return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())
        several = ClassifierTags(multi_label=not self._served.task.is_single_label)
        return Tags("classifier", TargetTags(required=True), classifier_tags=several)

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        """scikit-learn asks for this method. If it did nothing, a cross-validation would test on training rows."""
        raise UserError("This model is trained already. To train another, call `steadfit.fit`.")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """As in scikit-learn: R² for a number, and else the share of examples that are wholly right."""
        from sklearn.metrics import accuracy_score, r2_score

        measure = accuracy_score if self._served.task.gives_probabilities else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def predict(self, X: Any) -> pd.Series | pd.DataFrame:
        """Each example's number or class, or a column of True and False for each label.

        Under a `threshold` or a balanced metric, a class need not be the likeliest.
        """
        task = self._served.task
        values, index = self._values(X)
        typed = task.typed(task.shown(task.choose(values, self._served.decision)))
        if task.form == "labels":
            return pd.DataFrame(typed, index, self.classes_)
        return pd.Series(typed, index, name="predicted")

    def predict_proba(self, X: Any) -> pd.DataFrame:
        """A row for each example, and a column for each of `classes_`."""
        if not self._served.task.gives_probabilities:
            raise UserError("This model predicts a number, so it has no probabilities. Use `predict_interval`.")
        values, index = self._values(X)
        return Probabilities(values[:, self._order], index, self.classes_)

    def predict_interval(self, X: Any) -> pd.DataFrame:
        """Each example's `predicted`, `low` and `high`."""
        if self._served.task.gives_probabilities:
            raise UserError("This model predicts no number, so it has no intervals. Use `predict_proba`.")
        values, index = self._values(X)
        return pd.DataFrame(self._served.task.columns(values, values[:, 0]), index)

    def explain(self, X: Any, towards: Any = None, words: bool = False) -> pd.DataFrame | np.ndarray:
        """For rows, each input column's push: positive towards the predicted class, or towards a higher number.

        Of two classes, the positive one is explained. The pushes lead from the answer for a typical row, which is in
        `attrs["typical"]`, to its answer. With `words` there is a line for each word of its texts instead. For images,
        it gives heat maps (n, height, width) from 0 to 1. `towards` names another class or label to explain.
        """
        answer = Answer(self._served.folds)
        texts = [column.name for column in self._served.manifest.columns if column.is_text]
        if words and not texts:
            raise UserError("This model reads no text, so it has no words to explain.")
        parts, typical = list[Any](), list[float]()
        for batch in self._read(X):
            if not len(batch.x):
                continue
            outputs = outputs_to_explain(self._served, batch.x, towards)
            if isinstance(batch.x, np.ndarray):
                parts.append(heat_maps(answer, batch.x, outputs))
            elif words:
                found = [
                    (row, word)
                    for row, output in enumerate(outputs)
                    for name in texts
                    for word in word_pushes(answer, batch.x.iloc[[row]], name, output)
                ]
                index = _index(batch)[[row for row, _ in found]]
                parts.append(pd.DataFrame([word for _, word in found], index, Word._fields))
            else:
                pushes, start = column_pushes(answer, batch.x, outputs)
                parts.append(pushes.set_axis(_index(batch)))
                typical += start.tolist()
        if isinstance(parts[0], np.ndarray):
            return np.concatenate(parts)
        table = pd.concat(parts)
        table.attrs = {"typical": typical} if typical else {}
        return table

    def network(self, fold: int = 0) -> "nn.Module":
        """A new copy of the trained torch module, in evaluation mode on the CPU. Of a blend, it is that one member.

        It takes what `network_inputs` gives. Its outputs are raw: they come before calibration and any threshold.
        """
        return open_network(self._served, fold).network

    def network_inputs(self, X: Any, fold: int = 0) -> "Tensor":
        """The examples as that fold's `network` takes them: (n, features), or (n, channels, height, width)."""
        import torch

        model = open_network(self._served, fold)
        encoded = [self._served.folds[fold].encode(batch.x) for batch in self._read(X) if len(batch.x)]
        return model.scale(torch.tensor(np.concatenate(encoded)))

    def _read(self, X: Any) -> Iterator[NewBatch]:
        if isinstance(X, str | os.PathLike) and not (self._served.manifest.columns or Path(X).exists()):
            raise UserError(f"{X} does not exist.")
        return reader_for(self._served.manifest).from_python(X)

    def _values(self, X: Any) -> tuple[np.ndarray, pd.Index]:
        parts = []
        for batch in self._read(X):
            for note in batch.warnings:
                warnings.warn(note, stacklevel=3)
            if len(batch.x):
                parts.append((self._served.values(batch.x), _index(batch)))
        values, (first, *others) = zip(*parts, strict=True)
        return np.concatenate(values), first.append(others) if others else first


def _index(batch: NewBatch) -> pd.Index:
    return batch.names if isinstance(batch.names, pd.Index) else pd.Index(batch.names)


def model_summary(folder: Path, manifest: Manifest) -> str:
    """Describes the model in Markdown, with its part of the project's report if that was made from this very model."""
    from steadfit.report.summary import escape  # slow to import, and only a notebook needs it

    run, reports = folder.name, folder.parent.parent / paths.REPORTS
    head = f"**{escape(run)}** predicts {task_of(manifest).about}, with the recipe `{manifest.settings['recipe']}`."
    with suppress(OSError, ValueError, LookupError):
        scores = json.loads((reports / "comparison.json").read_bytes())[manifest.dataset]["scores"][run]
        if scores["model_hash"] == model_hash(folder) and read_manifest(folder) == manifest:
            summary = comparison_files(manifest.dataset, reports.parent).get("summary.md", "")
            section = summary.partition("\n")[2].strip()
            return f"{head}\n\n{section}\n\nIts page is {escape(str(reports / 'runs' / run / paths.PAGE))}"
    metric = find_metric(manifest.chosen_by, manifest.task)
    score = metric.show(manifest.kept(manifest.best_seed).val_score)
    return f"{head} Its validation {metric.title} is {score}. No report beside it has its test score."
