"""`steadfit promote`: makes a run its dataset's champion in MLflow, once it is shown to be good enough."""

import math
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from steadfit import paths
from steadfit.commands.opening import open_model
from steadfit.commands.outputs import require_existing
from steadfit.commands.score.against import Side, check_comparable, compare, on_new_data
from steadfit.commands.score.answered import NewData, answer_labelled
from steadfit.data.store import Store, positions
from steadfit.errors import UserError
from steadfit.metrics import Metric, Predictions
from steadfit.models.trained.loader import find_model, read_manifest, saved_scores
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.report.score_page import Against
from steadfit.report.summary import escape
from steadfit.report.wording import gap_unit, tested_on
from steadfit.stages.compare.stage import name_champion
from steadfit.statistics.intervals import TestSet
from steadfit.tasks.registry import stored_targets, task_of
from steadfit.tracking.champions import CHAMPION, TESTED, WEIGHTS_TAG
from steadfit.tracking.client import connect
from steadfit.tracking.registry import Registry
from steadfit.tracking.sync import record, with_logged_model

REPLACED_TAG = "replaced"  # on a champion: the version that it replaced
FEWEST = 20  # with fewer examples, nothing is compared
OTHER, SHARED = "the champion", "shared test examples"

DEFAULT_MARGIN = 0.02  # in the metric's units if it is a share, and else as a share of the champion's score

Tested = dict[str, np.ndarray]  # a model's test answers, which are stored with its version


class Decision(NamedTuple):
    tags: dict[str, str]  # the verdict and its figures
    description: str
    refusal: str | None


def promote(
    run: str,
    on: Path | None = None,
    undo: bool = False,
    sheet: str | None = None,
    encoding: str = "utf-8",
    margin: float | None = None,
    dry_run: bool = False,
) -> None:
    folder = find_model(run)
    manifest = read_manifest(folder)
    if folder != paths.MODELS / run:
        raise UserError(f"{run} is a folder. Only a run of this project can be promoted, so give its name.")
    if on:
        require_existing(on)
    _check_margin(margin, manifest.measure)
    with connect() as tracker, TemporaryDirectory() as scratch:
        registry = Registry(tracker, manifest.dataset)
        champion = registry.champion()
        if undo:
            return _undo(registry, champion, dry_run)
        if champion and champion.tags.get(WEIGHTS_TAG) == manifest.weights_hash:
            return print(f"{run} is the champion of {registry.name} already, as version {champion.version}.")
        data = NewData(on, manifest.labelling, sheet, encoding) if on else None
        tested = _tested(run, manifest)
        if champion:
            results = _against_champion(run, tested, registry, champion, data, Path(scratch))
            tags, description, refusal = _decide(results, margin, champion)
        else:
            tags, description, refusal = _first(run, registry, on)
        if not dry_run:
            parent = record(tracker, run).run
            tracker.tag(parent, {f"promotion.{key}": value for key, value in tags.items()})
        if refusal:
            stays = f"Version {champion.version} stays the champion of {registry.name}."
            raise UserError(f"{run} {'would not be' if dry_run else 'was not'} promoted. {stays}\n{refusal}")
        if dry_run:
            return print(f"{run} would become the champion of {registry.name}. Nothing was changed.")
        file = Path(scratch, Path(TESTED).name)
        np.savez_compressed(file, allow_pickle=False, **tested)
        tags |= {"run": run, WEIGHTS_TAG: manifest.weights_hash}
        if champion:
            tags[REPLACED_TAG] = str(champion.version)
        score, sentence = _test_score(run, manifest, tested)
        tags[f"test_{manifest.chosen_by}"] = f"{score:.4g}"
        description = f"{escape(sentence)}\n\n{escape(description)}"
        version = registry.add(with_logged_model(tracker, parent, run), tags, description, file).version
        registry.crown(version)
    name_champion()
    print(f"{run} is now the champion, as version {version}. MLflow loads it as models:/{registry.name}@{CHAMPION}")
    if champion:
        print(f"To go back to version {champion.version}: steadfit promote {run} --undo")


def _first(run: str, registry: Registry, on: Path | None) -> Decision:
    print(f"Nothing was compared: the dataset {registry.dataset} has no champion in this MLflow store.")
    for dataset in registry.orphans():
        print(
            f"  {dataset} has one, and is no longer in {paths.PARAMS}. If that was this dataset, compare the two: "
            f"steadfit score {run} PATH --against {dataset}@{CHAMPION}"
        )
    if on:
        print(f"  For the score of {run} on {on}, use `steadfit score`.")
    return Decision({"verdict": "first"}, "Nothing was compared, since there was no champion.", None)


def _undo(registry: Registry, champion: Any, dry_run: bool) -> None:
    earlier = champion.tags.get(REPLACED_TAG) if champion else None
    if not earlier:
        raise UserError(f"{registry.name} has no earlier champion to go back to.")
    if not registry.has_version(earlier):
        raise UserError(f"Version {earlier} of {registry.name}, the champion before, has been deleted.")
    if not dry_run:
        registry.crown(earlier)
        name_champion()
    verb = "would be" if dry_run else "is"
    print(f"Version {earlier} {verb} the champion of {registry.name} again, in place of version {champion.version}.")


def _decide(results: dict[str, Against], margin: float | None, champion: Any) -> Decision:
    """New examples decide, unless the shared ones have already shown a loss that is not accepted."""
    for result in results.values():
        print(result.text())
    shared = results.get(SHARED)
    is_worse = shared and shared.difference.verdict == "worse" and Margin(shared, margin).refusal()
    place = SHARED if is_worse else [*results][-1]
    result = results[place]
    accepted = Margin(result, margin)
    refusal = accepted.refusal()
    if not refusal:
        print(accepted.acceptance())
    elif len(results) > 1:
        refusal = f"Going by {'the ' + SHARED if is_worse else place}: {refusal}"
    figures = result.figures() | {"against": f"version {champion.version}", "on": place, "margin": accepted.size}
    return Decision({key: str(value) for key, value in figures.items()}, result.verdict, refusal)


def _tested(run: str, manifest: Manifest) -> Tested:
    """Returns the test answers of the best seed, with a key that identifies each example in other datasets too."""
    store = Store(paths.PROCESSED / manifest.dataset)
    if not saved_scores(paths.MODELS / run) or "key" not in store.examples:
        raise UserError(f"{run} has no test scores yet. Run `dvc repro` first.")
    manifest.check_data(run, store.info)
    rows = store.held_out("test")[0]
    best = manifest.seeds.index(manifest.best_seed)
    return {
        "key": store.examples["key"].to_numpy()[rows],
        "targets": store.y[rows],
        "outputs": np.load(paths.log_probabilities(run, "test"), "r")[best],
        "predicted": np.load(paths.RUN_REPORTS / run / paths.PREDICTED)[best],
    }


def _test_score(run: str, manifest: Manifest, tested: Tested) -> tuple[float, str]:
    """Returns the score of the seed that ships, also as a sentence."""
    metric, store = manifest.measure, Store(paths.PROCESSED / manifest.dataset)
    test_set = TestSet.of(store, metric)
    score = test_set.interval(test_set.score(tested["predicted"][None], tested["outputs"][None]))
    basis = f"{metric.title} on {tested_on(test_set.summary(store.info))}"
    return (
        score.value,
        f"From the run {run}. It scores {metric.show(score.value)} {basis} (95% interval: {metric.span(score)}).",
    )


def _against_champion(
    run: str, tested: Tested, registry: Registry, champion: Any, data: NewData | None, scratch: Path
) -> dict[str, Against]:
    """Returns a comparison for each set of examples: the shared test examples, and then any new ones."""
    other = registry.fetch(champion, scratch)
    manifest, theirs = read_manifest(paths.MODELS / run), read_manifest(other)
    check_comparable(manifest, theirs, "The champion")
    way_out = f"Give at least {FEWEST} labelled examples that are new to both: steadfit promote {run} --on PATH"
    results, shared = {}, np.empty(0, int)
    if file := registry.tested(champion):
        with np.load(file) as saved:
            earlier = dict(saved)
        place = positions(tested["key"], earlier["key"])
        shared = np.flatnonzero(place >= 0)
        if len(shared) >= min(FEWEST, len(place)):
            store = Store(paths.PROCESSED / manifest.dataset)
            rows = store.held_out("test")[0][shared]
            note = "These are the test examples that both share."
            sides = _side(run, manifest, tested, shared), _side(OTHER, theirs, earlier, place[shared])
            names, labels = store.examples["example"].to_numpy()[rows], task_of(manifest).shown(store.y[rows])
            results[SHARED] = compare(*sides, names, labels, stored_targets(store, rows), [note])
    if data:
        result = on_new_data(answer_labelled(Predictor(paths.MODELS / run), data), run, open_model(other), OTHER, data)
        if result.examples < FEWEST:
            raise UserError(f"Only {result.examples} examples in {data.path} can be compared. {way_out}")
        results[str(data.path)] = replace(result, notes=[*result.notes, f"These examples are from {data.path}."])
    if not (results or file):
        cause = "`steadfit promote` did not make it, or its run has been deleted"
        raise UserError(f"The champion's test answers are unknown: {cause}. {way_out}")
    if not results:
        raise UserError(f"{run} and the champion share {len(shared)} test examples, too few to compare them. {way_out}")
    return results


def _side(name: str, manifest: Manifest, tested: Tested, rows: np.ndarray) -> Side:
    arrays = (tested[key][rows] for key in ("targets", "outputs", "predicted"))
    return Side(name, manifest, Predictions._make([*arrays, manifest.positive, None]))


def _check_margin(margin: float | None, metric: Metric) -> None:
    if margin is None:
        return
    if not 0 <= margin < math.inf:
        raise UserError(f"--margin is the largest loss to accept, in units of {metric.title}. Give 0 or more.")
    if metric.is_share and margin >= 1:
        raise UserError(f"--margin {margin:g} would accept any loss in {metric.title}. For 2 points, write 0.02.")


@dataclass(frozen=True)
class Margin:
    """The largest loss that a promotion accepts, and whether a comparison rules out a larger one."""

    result: Against  # of a run against the champion
    given: float | None  # by the user

    @property
    def size(self) -> float:
        if self.given is not None:
            return self.given
        return DEFAULT_MARGIN if self.result.metric.is_share else DEFAULT_MARGIN * abs(self.result.scores[1])

    @property
    def worst_loss(self) -> float:
        """The largest loss that the interval of the difference allows."""
        difference = self.result.difference
        return -difference.low if self.result.metric.direction > 0 else difference.high

    def acceptance(self) -> str:
        return f"That rules out a loss above the margin of {self._shown(self.size)}."

    def refusal(self) -> str | None:
        """Returns the cause and the way out, or None if the run may be promoted."""
        result = self.result
        accept = f"To accept that loss, add: --margin {_rounded_up(self.worst_loss)}"
        if self.worst_loss <= self.size:
            if result.difference.verdict == "worse" and self.given is None:
                return f"It is clearly worse, though by at most {self._shown(self.worst_loss)}. {accept}"
            return None
        cause = f"It may be worse by {self._shown(self.worst_loss)}, and the margin is {self._shown(self.size)}."
        if result.metric.is_share and float(_rounded_up(self.worst_loss)) >= 1:
            accept = "No margin would help."
        if result.difference.verdict == "worse":
            return f"{cause} {accept}"
        needed = result.examples_to_rule_out(self.size)
        if not needed:
            return f"{cause} The gap that was seen leaves no room, so more examples are unlikely to help. {accept}"
        more = float(_rounded_up(max(1, needed - result.examples)))
        return f"{cause} If the gap stays as it was seen, about {more:,.0f} more examples would settle it. {accept}"

    def _shown(self, loss: float) -> str:
        return self.result.metric.gap(loss) + gap_unit(self.result.metric, self.result.manifest)


def _rounded_up(value: float) -> str:
    """Rounds up to two significant digits, and writes the result with no exponent."""
    return f"{Context(prec=2, rounding=ROUND_CEILING).create_decimal(value):f}"
