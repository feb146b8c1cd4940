"""A stored dataset as each fold's models see it."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from tqdm import tqdm

from steadfit.errors import SettingError
from steadfit.inputs.batch import Arrays, chunks, thinned
from steadfit.metrics.goals import asked_for
from steadfit.models.frozen.scorer import BESIDE, ENCODER, FrozenNetworks, Scorer, views_of
from steadfit.schema.inputs import Input, is_image
from steadfit.schema.run import NetworkRun, RunSettings
from steadfit.targets import Targets
from steadfit.tasks.registry import dataset_metric, stored_targets, task_of

if TYPE_CHECKING:
    from steadfit.data.store import Store  # which imports pandas, and `configure` does without that
    from steadfit.models.teacher import Lessons

SAMPLE = 2000  # training rows that give the training loss of a model with no learning curve
ALL_FOLDS_BYTES = 2**28  # of encoded data, up to which every fold stays in memory


class Fold(NamedTuple):
    number: int
    x: np.ndarray  # the whole dataset, encoded as this fold's training rows decide
    targets: Targets  # of the whole dataset
    train_rows: np.ndarray
    val_rows: np.ndarray
    scores: int = 0  # how many columns at the end of each row are the heads' scores for texts and images
    heads: int = 0  # how many heads gave those, in equal parts. Each part starts with a score for each output.

    @property
    def y(self) -> np.ndarray:
        return self.targets.y

    @property
    def train(self) -> Targets:
        return self.targets.take(self.train_rows)

    @property
    def val(self) -> Targets:
        return self.targets.take(self.val_rows)

    @property
    def has_pixels(self) -> bool:
        return is_image(self.x.shape[1:])

    @property
    def sample_rows(self) -> np.ndarray:
        return thinned(self.train_rows, SAMPLE)

    def outputs(self, model: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        return np.concatenate([model(self.x[rows[part]]) for part in chunks(len(rows), self.x[0].nbytes)])


class Folds:
    # The settings that it reads, and that the cells of a grid may differ in. Cells that agree in these can share it.
    SETTINGS: ClassVar = {"ignore", "train_share", "encoder", "backbone", "notes", "early_stopping", "teacher"}

    def __init__(self, store: "Store", settings: RunSettings, frozen: FrozenNetworks | None = None) -> None:
        """`frozen` has the run's published networks, if they are loaded already."""
        self.store, self.kind = store, store.kind
        self.ignore = settings.ignore
        self.task = task_of(store.info)
        self.metric = dataset_metric(store.info, settings.metric)
        self.goal = asked_for(settings.threshold)
        self.measure = self.goal.metric if self.goal else self.metric  # what the run asks to be good at
        held_out = [store.held_out("test")[0], *(store.rows("val", number) for number in range(len(self)))]
        self.task.check(self.metric, settings, [store.y[rows] for rows in held_out])
        if isinstance(settings, NetworkRun) and (settings.early_stopping.target or 0) > self.metric.bounds[1]:
            raise SettingError("needs a `target` of at most 1, such as 0.99.", "early_stopping")
        self.coverage = settings.coverage
        self.refits = len(self) > 1 and self.task.may_refit  # since folds leave each model few examples
        self.share = settings.train_share or 1
        self._targets = stored_targets(store, np.arange(len(store.y)))
        self._encoded: dict[int, Fold] = {}
        self.inputs: list[Any] = [*map(self._fit_input, range(len(self)))]
        self.frozen = FrozenNetworks()
        self.lessons: Lessons | None = None  # of a student
        self.notes = [*settings.notes]
        self.scorers: dict[int, tuple[Scorer, np.ndarray]] = {}  # by fold, with the scores of all rows
        self.seconds = 0.0  # that the heads took, which even a single seed needs
        if any(views_of(spec, self.frozen) for spec in self.inputs):
            self._fit_scorers(settings, frozen)

    def __len__(self) -> int:
        return self.store.info.folds

    def __getitem__(self, number: int) -> Fold:
        if number not in self._encoded:
            store = self.store
            if any(fold.x.nbytes * len(self) > ALL_FOLDS_BYTES for fold in self._encoded.values()):
                self._encoded.clear()
            targets = self.targets(number)
            rows = store.rows("train", number)
            x = self.kind.encode_for_fit(store.x, self.inputs[number], rows, targets.take(rows))
            fold = Fold(number, x, targets, rows, store.rows("val", number))
            if number in self.scorers:
                scorer, scores = self.scorers[number]
                x[:, -scores.shape[1] :] = scores
                fold = fold._replace(scores=scores.shape[1], heads=len(scorer.heads))
            self._encoded[number] = fold
        return self._encoded[number]

    def with_validation(self, fold: Fold) -> Fold:
        """Returns the fold with its validation rows added to training, or the run's `train_share` of them."""
        rows = np.random.default_rng(0).permutation(fold.val_rows)[: round(self.share * len(fold.val_rows))]
        return fold._replace(train_rows=np.sort(np.r_[fold.train_rows, rows]))

    def targets(self, number: int) -> Targets:
        """Returns the whole dataset's targets, as that fold's fit is to see them."""
        return replace(self._targets, y=self.task.for_fit(self.store.y, self.store.rows("train", number)))

    def training_targets(self, number: int) -> Targets:
        return self.targets(number).take(self.store.rows("train", number))

    def _fit_input(self, number: int) -> Input:
        store = self.store
        rows = store.rows("train", number)
        return self.kind.fit(store.info.input, store.x, rows, self.training_targets(number), self.ignore)

    def _fit_scorers(self, settings: RunSettings, frozen: FrozenNetworks | None) -> None:
        from steadfit.inputs.table.encoding import check_feature_limit  # these import pandas
        from steadfit.models.frozen import scorer_fit

        store = self.store
        self.frozen = frozen or scorer_fit.frozen_networks(settings, self.inputs)
        if frozen is None:
            self.notes += scorer_fit.cut_texts(store, self.inputs[0], self.frozen)
        began = time.perf_counter()
        if frozen is None:
            scorer_fit.cache_features_on_gpu(store, settings, self.inputs, self.frozen)
        for number in tqdm(range(len(self)), "Reading texts and images", leave=False, delay=5, unit=" folds"):
            y = self.task.for_heads(self.metric, self.training_targets(number).y)
            self.inputs[number] = spec = scorer_fit.with_scores(self.inputs[number], self.frozen, y.shape[1])
            check_feature_limit(spec, len(store.y))
            if spec.scores:
                self.scorers[number] = scorer_fit.fit_scorer(store, number, spec, self.frozen, y)
        self.seconds = time.perf_counter() - began

    @property
    def encoder_revision(self) -> str | None:
        return getattr(self.frozen.encoder, "revision", None)

    @property
    def parameters(self) -> int:
        """The number of weights in the frozen networks and the first fold's heads."""
        arrays = [array for network in self.frozen if network for array in network.arrays.values()]
        heads = self.scorers[0][0].heads if 0 in self.scorers else []
        weights = [array for array in arrays if array.dtype.kind == "f"] + [head.weights for _, head in heads]
        return sum(array.size for array in weights)

    def shared_arrays(self) -> Arrays:
        arrays: Arrays = {}
        for prefix, network in zip((ENCODER, BESIDE), self.frozen, strict=True):
            if network:
                arrays |= {prefix + name: array for name, array in network.arrays.items()}
        for number, (scorer, _) in self.scorers.items():
            arrays |= scorer.arrays(number)
        return arrays
