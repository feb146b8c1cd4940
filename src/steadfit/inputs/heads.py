"""Small models that sum up a text or a photo in a few scores, which any model of a table can then take as inputs.

The scores are the head's own answer, and then the first principal components, which carry what matters only together
with another input. A training row gets the answer of a head that did not see it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Self

import numpy as np

from steadfit.graph import Graph
from steadfit.imports import scipy
from steadfit.inputs import ridge
from steadfit.inputs.batch import chunks
from steadfit.inputs.text.ngrams import BITS, BUCKETS, LONGEST, count_ngrams
from steadfit.weighting import Weights

CHARACTERS = 2**18  # whose n-grams are counted at once
MOST_NGRAMS, MOST_WEIGHTS = 200_000, 10_000_000
DENSE_FROM = 0.012  # of the rows. For an n-gram that is so common, a dense product is the faster.
CENTRES, NEIGHBOURS = 4000, 2
COMPONENTS = 10
NGRAM_PENALTY, KERNEL_PENALTY = 0.3, 0.1  # the smallest that are tried
SHARPNESS = 2  # of the kernel
ONE = np.ones(1, np.float32)


@dataclass(frozen=True)
class NgramHead:
    """Ridge regression on the TF-IDF of hashed n-grams."""

    buckets: np.ndarray  # those that two or more training texts share, in order
    idf: np.ndarray  # of each bucket, and then one for all unknown n-grams
    weights: np.ndarray  # float16 (buckets, scores)

    @classmethod
    def fit(
        cls, texts: np.ndarray, y: np.ndarray, units: np.ndarray, counts: Weights = None
    ) -> tuple[Self, np.ndarray]:
        """Returns the head, and each row's held-out scores. `counts` are the rows' weights."""
        different = np.array([*dict.fromkeys(texts)], object)
        holders = np.zeros(BUCKETS, int)  # how many of them have each n-gram
        for part in in_parts(different):
            holders += np.bincount(count_ngrams(part)[1], minlength=BUCKETS)
        most = min(MOST_NGRAMS, MOST_WEIGHTS // y.shape[1], max(1, (holders > 1).sum()))
        buckets = np.sort(np.argsort(-holders, kind="stable")[:most]).astype(np.int32)
        idf = (1 + np.log((1 + len(different)) / (1 + np.r_[holders[buckets], 1]))).astype(np.float32)
        blank = cls(buckets, idf, np.empty(0))  # it has no weights yet, but can make features
        factors = ridge.row_factors(counts, len(y))
        y = y * factors

        def features(rows: np.ndarray) -> Any:
            x = blank.tfidf(texts[rows])
            x.data *= factors[rows, 0].repeat(np.diff(x.indptr))
            return x

        rows = ridge.sample(units)
        x = features(rows)
        penalty, leading = ridge.tune(_gram(x), y[rows], NGRAM_PENALTY, COMPONENTS)
        weights = np.c_[np.zeros((most, y.shape[1])), x.T @ leading]
        shifts = np.zeros((len(y), y.shape[1] + COMPONENTS))
        parts = ridge.blocks(units)
        for rows in parts:  # The mean of the blocks' models evens out their noise, so each needs less of a penalty.
            x = features(rows)
            dual, shift = ridge.solve_dual(_gram(x), y[rows], units[rows], penalty / len(parts) ** 0.5)
            weights[:, : y.shape[1]] += x.T @ dual / len(parts)
            shifts[rows, : y.shape[1]] = shift / len(parts)
        head = cls(buckets, idf, weights.astype(np.float16))
        return head, head.scores(texts) + shifts / factors

    @cached_property
    def _places(self) -> np.ndarray:
        places = np.full(BUCKETS, len(self.buckets), np.int32)
        places[self.buckets] = np.arange(len(self.buckets))
        return places

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.weights.astype(np.float32)

    def tfidf(self, texts: np.ndarray) -> Any:
        """Sparse (texts, buckets). A row is scaled to length 1 before its unknown n-grams are dropped."""
        parts = (scipy.sparse.csr_array(self._tfidf(part), (len(part), len(self.buckets))) for part in in_parts(texts))
        return scipy.sparse.vstack([*parts], "csr")

    def _tfidf(self, texts: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The three arrays of a CSR matrix: the values, their columns, and where each text's values start."""
        rows, buckets, counts = _counted(texts)
        places, halves = self._places[buckets], 2 * rows + (buckets >> BITS)  # words and characters weigh alike
        values = (1 + np.log(counts, dtype=np.float32)) * self.idf[places]
        values /= np.sqrt(2 * np.bincount(halves, values**2), dtype=np.float32)[halves]
        known = places < len(self.buckets)
        return values[known], places[known], np.searchsorted(rows[known], np.arange(len(texts) + 1))

    def _each(self, texts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for values, places, starts in map(self._tfidf, in_parts(texts)):
            yield from ((values[start:end], places[start:end]) for start, end in pairwise(starts.tolist()))

    def scores(self, texts: np.ndarray) -> np.ndarray:
        return np.array([values @ self._weights.take(places, axis=0) for values, places in self._each(texts)])

    def strangeness(self, texts: np.ndarray) -> np.ndarray:
        """The weight of a text's unknown n-grams, from 0 to 1."""
        return 1 - np.array([values @ values for values, _ in self._each(texts)])

    def add_to(self, graph: Graph, buckets: str, counts: str) -> str:
        """Adds `scores` to the graph. Both inputs are (batch, n-grams), and rows are padded with counts of 0."""
        keys: dict[str, Any] = {
            "keys_int64s": [-1, *self.buckets.tolist()],
            "values_int64s": [0, *range(len(self.buckets))],
        }
        places = graph.add("LabelEncoder", buckets, domain="ai.onnx.ml", default_int64=len(self.buckets), **keys)
        tf = graph.add("Relu", graph.add("Add", graph.add("Log", counts), ONE))
        values, parts = graph.add("Mul", tf, graph.add("Gather", self.idf, places)), []
        for comparison in ("Less", "GreaterOrEqual"):
            half = graph.add("Mul", values, graph.as_float(graph.add(comparison, buckets, np.array([1 << BITS]))))
            parts.append(graph.add("LpNormalization", half, axis=1))
        values = graph.add("Unsqueeze", graph.add("Mul", graph.add("Add", *parts), ONE / 2**0.5), np.array([-1]))
        weights = graph.as_float(graph.add("Gather", np.pad(self.weights, ((0, 1), (0, 0))), places))
        return graph.add("ReduceSum", graph.add("Mul", values, weights), np.array([1]), keepdims=0)


@dataclass(frozen=True)
class KernelHead:
    """Kernel ridge regression on a frozen network's features, through a limited number of centres."""

    mean: np.ndarray
    deviation: np.ndarray
    centres: np.ndarray  # float16 directions. Each mixes several examples', so that no one text's features are kept.
    weights: np.ndarray  # (centres, scores)

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, units: np.ndarray, counts: Weights = None) -> tuple[Self, np.ndarray]:
        """Returns the head, and each row's held-out scores. `counts` are the rows' weights."""
        parts, nothing = ridge.blocks(units), np.empty(0)
        mean, variance = x[parts[0]].mean(0), x[parts[0]].var(0)
        blank = cls(mean, np.sqrt(variance + 0.01 * variance.mean() + 1e-12), nothing, nothing)  # some never vary
        points = blank._directions(np.array([*{row.tobytes(): row for row in x[parts[0]]}.values()]))
        nearest = np.argpartition(-points[:CENTRES] @ points.T, range(min(NEIGHBOURS + 1, len(points))))
        centres = unit_vectors(points[:CENTRES] + points[nearest[:, : NEIGHBOURS + 1][:, -NEIGHBOURS:]].mean(axis=1))
        del nearest
        blank = cls(mean, blank.deviation, centres.astype(np.float16), nothing)
        prior = np.exp(SHARPNESS * (centres @ centres.T - 1))
        prior[np.diag_indices(len(prior))] += 1e-2

        factors = ridge.row_factors(counts, len(y))

        def features(rows: np.ndarray) -> np.ndarray:
            return blank._kernel(x[rows]) * factors[rows]

        root = ridge.inverse_root(prior.copy())
        rows = ridge.sample(units)
        whitened = features(rows) @ root.T
        penalty, leading = ridge.tune(whitened @ whitened.T, y[rows] * factors[rows], KERNEL_PENALTY, COMPONENTS)
        gram, moments = penalty * prior.astype(float), np.zeros((len(centres), y.shape[1]))
        for rows in parts:
            kernel = features(rows).astype(float)
            gram += kernel.T @ kernel
            moments += kernel.T @ (y[rows] * factors[rows])
        leading = root.T @ (whitened.T @ leading)
        root = ridge.inverse_root(gram)
        head = cls(mean, blank.deviation, blank.centres, np.c_[root.T @ (root @ moments), leading].astype(np.float32))
        scores = head.scores(x)
        for rows in parts:
            vectors = features(rows) @ root.T.astype(np.float32)
            errors = (y[rows] - scores[rows, : y.shape[1]]) * factors[rows]
            held_out = ridge.solve_blocks(vectors, errors, units[rows], from_identity=True)
            scores[rows, : y.shape[1]] = y[rows] - held_out / factors[rows]
        return head, scores

    @cached_property
    def _centres(self) -> np.ndarray:
        return self.centres.T.astype(np.float32)

    def _directions(self, x: np.ndarray) -> np.ndarray:
        return unit_vectors((x - self.mean) / self.deviation)

    def _kernel(self, x: np.ndarray) -> np.ndarray:
        return np.exp(SHARPNESS * (self._directions(x) @ self._centres - 1))

    def scores(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([self._kernel(x[rows]) @ self.weights for rows in chunks(len(x), 4 * CENTRES)])

    def strangeness(self, x: np.ndarray) -> np.ndarray:
        """How far each row lies from its nearest centre, from 0 to 1."""
        return 1 - np.concatenate([self._kernel(x[rows]).max(axis=1) for rows in chunks(len(x), 4 * CENTRES)])

    def add_to(self, graph: Graph, x: str) -> str:
        directions = graph.add("LpNormalization", graph.add("Div", graph.add("Sub", x, self.mean), self.deviation))
        gaps = graph.add("Sub", graph.add("MatMul", directions, self._centres), ONE)
        return graph.add("MatMul", graph.add("Exp", graph.add("Mul", gaps, ONE * SHARPNESS)), self.weights)


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def in_parts(texts: np.ndarray) -> list[tuple[str, ...]]:
    """Cuts the texts into parts whose n-grams fit in memory."""
    ends = np.cumsum([min(len(text), LONGEST) + 2 for text in texts]) // CHARACTERS
    return [*map(tuple, np.split(texts, np.flatnonzero(np.diff(ends)) + 1))]


_counted = lru_cache(maxsize=4)(count_ngrams)  # each fold asks for the same texts


def _gram(x: Any) -> np.ndarray:
    """`x @ x.T` for a sparse `x`, as a dense array."""
    common = np.bincount(x.indices, minlength=x.shape[1]) > DENSE_FROM * x.shape[0]
    dense, rare = x[:, np.flatnonzero(common)].toarray(), x[:, np.flatnonzero(~common)]
    gram, turned = dense @ dense.T, rare.T.tocsr()
    for rows in chunks(len(gram), 8 * len(gram)):
        gram[rows] += (rare[rows] @ turned).toarray()
    return gram
