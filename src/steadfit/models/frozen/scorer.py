"""Turns a row's texts and image into the scores that end its encoded row. Each fold has its own heads."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays, Batch
from steadfit.inputs.heads import KernelHead, NgramHead
from steadfit.inputs.text.ngrams import padded_ngrams
from steadfit.models.frozen.features import Extractor
from steadfit.models.trained.weights import HEADS
from steadfit.networks.encoder_files import token_numbers
from steadfit.schema.inputs import IMAGE, Input, TableInput, digest

if TYPE_CHECKING:
    import pandas as pd

ENCODER, BESIDE = "encoder/", "backbone-beside-columns/"  # among the run's shared arrays
LIMIT = "limit"  # among a head's arrays: the strangeness past which an example is unfamiliar


class FrozenNetworks(NamedTuple):
    """The published networks of a run, where it has them."""

    encoder: Extractor | None = None
    backbone: Extractor | None = None


class View(NamedTuple):
    """One way to read a column: by its n-grams, or by a frozen network's features."""

    column: str
    extractor: Extractor | None = None
    is_image: bool = False

    @property
    def head(self) -> Any:
        return KernelHead if self.extractor else NgramHead

    @property
    def key(self) -> str:
        return f"{digest(self.column)}-{'features' if self.extractor else 'ngrams'}"

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """Returns what the head takes: the texts themselves, or features."""
        if self.key in frame:  # `Scorer.with_features` has put them there
            return np.stack(frame[self.key].tolist())
        cells = frame[self.column].to_numpy(object)
        return self.extractor(cells) if self.extractor else cells

    def feed(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Returns the inputs that an exported graph takes for this view."""
        cells = frame[self.column].to_numpy(object)
        if self.is_image:
            return {IMAGE: np.stack(cells.tolist())}
        if self.extractor:
            return {f"{self.column} (tokens)": token_numbers(self.extractor.network.tokenizer, cells)}
        ngrams, counts = padded_ngrams(cells.tolist())
        return {f"{self.column} (n-grams)": ngrams, f"{self.column} (counts)": counts}

    def add_to(self, graph: Graph, example: pd.DataFrame) -> list[str]:
        """Returns the names of the head's inputs. Their nodes are added once, for all folds."""
        if self.key not in graph.shared:
            feed = self.feed(example)
            for name, array in feed.items():
                shape = array.shape[1:] if self.is_image else [f"{self.key} length"]
                graph.input(name, array.dtype.type, *shape)
            graph.shared[self.key] = [self.extractor.network.add_to(graph, *feed)] if self.extractor else [*feed]
        return graph.shared[self.key]


def views_of(spec: Input, frozen: FrozenNetworks) -> list[View]:
    views = []
    for column in spec.columns:
        if column.is_text:
            views.append(View(column.name))
        if column.is_free_text and frozen.encoder:
            views.append(View(column.name, frozen.encoder))
    if isinstance(spec, TableInput) and spec.image:
        views.append(View(IMAGE, frozen.backbone, is_image=True))
    return views


@dataclass(frozen=True)
class Scorer:
    heads: list[tuple[View, Any]]
    limits: list[float]  # for each head, the strangeness past which an example is unfamiliar

    @classmethod
    def load(cls, spec: Input, frozen: FrozenNetworks, shared: Arrays, fold: int) -> Scorer:
        heads, limits = [], []
        for view in views_of(spec, frozen):
            prefix = f"{HEADS}fold-{fold}/{view.key}/"
            if view.extractor and not view.is_image and prefix + LIMIT not in shared:
                continue  # this fold chose a grid's cell that has no encoder
            arrays = {field.name: shared[prefix + field.name] for field in fields(view.head)}
            heads.append((view, view.head(**arrays)))
            limits.append(float(shared[prefix + LIMIT][0]))
        return cls(heads, limits)

    def arrays(self, fold: int) -> Arrays:
        return {
            f"{HEADS}fold-{fold}/{view.key}/{name}": np.ascontiguousarray(array)
            for (view, head), limit in zip(self.heads, self.limits, strict=True)
            for name, array in (arrays_of(head) | {LIMIT: np.array([limit])}).items()
        }

    def with_features(self, batch: Any) -> Any:
        """Returns the batch with the frozen networks' features as further columns, so that all folds share one pass."""
        missing = [view for view, _ in self.heads if view.extractor and len(batch) and view.key not in batch]
        return batch.assign(**{view.key: [*view.read(batch)] for view in missing}) if missing else batch

    def scores(self, batch: Any) -> np.ndarray:
        return np.hstack([head.scores(view.read(batch)) for view, head in self.heads])

    def fill(self, x: np.ndarray, batch: Batch) -> np.ndarray:
        """Writes the scores into the last columns of `x`, which is the batch as its input kind encodes it."""
        if self.heads and len(x):
            scores = self.scores(batch)
            x[:, -scores.shape[1] :] = scores
        return x

    def unfamiliar(self, batch: Any) -> np.ndarray:
        flags = np.zeros(len(batch), bool)
        for (view, head), limit in zip(self.heads, self.limits, strict=True):
            if limit < 1:
                flags |= (head.strangeness(view.read(batch)) > limit) & filled(batch, view)
        return flags

    def feed(self, batch: Any) -> dict[str, np.ndarray]:
        return {name: array for view, _ in self.heads for name, array in view.feed(batch).items()}

    def add_to(self, graph: Graph, x: str, example: Any) -> str:
        scores = [head.add_to(graph, *view.add_to(graph, example)) for view, head in self.heads]
        return graph.add("Concat", *filter(None, [x]), *scores, axis=1) if scores else x


def arrays_of(head: Any) -> Arrays:
    return {field.name: getattr(head, field.name) for field in fields(head)}


def filled(frame: pd.DataFrame, view: View) -> np.ndarray:
    return np.ones(len(frame), bool) if view.is_image else (frame[view.column] != "").to_numpy()
