"""`steadfit promote`: makes a run its dataset's champion in MLflow, unless it is worse than the present one."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from steadfit import paths
from steadfit.bundle.loader import find_bundle, read_manifest, saved_scores
from steadfit.bundle.manifest import Manifest
from steadfit.bundle.predictor import Predictor
from steadfit.data.store import Store
from steadfit.deploy.against import Side, check_comparable, compare, on_new_data, places
from steadfit.deploy.answered import NewData, answer_labelled
from steadfit.deploy.opening import open_model
from steadfit.errors import UserError
from steadfit.metrics import Predictions
from steadfit.report.against import Against
from steadfit.tasks.registry import task_of
from steadfit.tracking.client import connect
from steadfit.tracking.registry import CHAMPION, Registry
from steadfit.tracking.sync import record

TESTED = "promotion/tested.npz"  # among the artifacts of a champion's run: its answers for its test examples
WEIGHTS_TAG, REPLACED_TAG = "weights_hash", "replaced"  # of a version
FEWEST = 20  # examples. With fewer, even a broken model would be `unclear`.
OTHER = "the champion"

Tested = dict[str, np.ndarray]


def promote(
    run: str, on: Path | None = None, undo: bool = False, sheet: str | None = None, encoding: str = "utf-8"
) -> None:
    manifest = read_manifest(folder := find_bundle(run))
    if folder != paths.MODELS / run:
        raise UserError(f"{run} is a folder. Only a run of this project can be promoted, so give its name.")
    if on and not on.exists():
        raise UserError(f"{on} does not exist.")
    with connect() as tracker, TemporaryDirectory() as scratch:
        champion = (registry := Registry(tracker, manifest.dataset)).champion()
        if undo:
            return _undo(registry, champion)
        if champion and champion.tags.get(WEIGHTS_TAG) == manifest.weights_hash:
            return print(f"{run} is the champion of {registry.name} already, as version {champion.version}.")
        tested, parent = _tested(run, manifest), record(tracker, run).run
        figures: dict[str, Any] = {"verdict": "first"}
        description = "There was no champion to compare it with."
        if on and not champion:
            print(f"{description} For its score on {on}, use `steadfit score`.")
        if champion:
            data = NewData(on, manifest.labelling, sheet, encoding) if on else None
            result = _against_champion(run, tested, registry, champion, data, Path(scratch))
            print(result.text())
            figures = result.figures() | {"against": f"version {champion.version}", "on": on or "shared test examples"}
            description = result.verdict
        tags = {key: str(value) for key, value in figures.items()}
        tracker.tag(parent, {f"promotion.{key}": value for key, value in tags.items()})
        if tags["verdict"] == "worse":
            raise UserError(
                f"{run} was not promoted. Version {champion.version} stays the champion of {registry.name}."
            )
        np.savez_compressed(file := Path(scratch, Path(TESTED).name), allow_pickle=False, **tested)
        tracker.log_file(parent, file, Path(TESTED).parent.name)
        tags |= {"run": run, WEIGHTS_TAG: manifest.weights_hash} | (
            {REPLACED_TAG: champion.version} if champion else {}
        )
        registry.crown(version := registry.add(parent, tags, description).version)
    print(f"{run} is now the champion, as version {version}. MLflow loads it as models:/{registry.name}@{CHAMPION}")
    if champion:
        print(f"To go back to version {champion.version}: steadfit promote {run} --undo")


def _undo(registry: Registry, champion: Any) -> None:
    if not (champion and (earlier := champion.tags.get(REPLACED_TAG))):
        raise UserError(f"{registry.name} has no earlier champion to go back to.")
    registry.crown(earlier)
    print(f"Version {earlier} is the champion of {registry.name} again, in place of version {champion.version}.")


def _tested(run: str, manifest: Manifest) -> Tested:
    """The held-out answers of the seed that is shipped, with a key that knows each example in other data too."""
    store = Store(paths.PROCESSED / manifest.dataset)
    if not saved_scores(paths.MODELS / run) or "key" not in store.examples:
        raise UserError(f"{run} has no test scores yet. Run `dvc repro` first.")
    manifest.check_data(run, store.info)
    rows, best = store.held_out("test")[0], manifest.seeds.index(manifest.best_seed)
    return {
        "key": store.examples["key"].to_numpy()[rows],
        "targets": store.y[rows],
        "outputs": np.load(paths.log_probabilities(run, "test"), "r")[best],
        "predicted": np.load(paths.RUN_REPORTS / run / paths.PREDICTED)[best],
    }


def _against_champion(
    run: str, tested: Tested, registry: Registry, champion: Any, data: NewData | None, scratch: Path
) -> Against:
    manifest, other = read_manifest(paths.MODELS / run), registry.fetch(champion, scratch)
    check_comparable(manifest, theirs := read_manifest(other), "The champion")
    way_out = f"Give at least {FEWEST} labelled examples that are new to both: steadfit promote {run} --on PATH"
    if data:
        result = on_new_data(answer_labelled(Predictor(paths.MODELS / run), data), run, open_model(other), OTHER, data)
        if result.examples < FEWEST:
            raise UserError(f"Only {result.examples} examples in {data.path} can be compared. {way_out}")
        return result
    if WEIGHTS_TAG not in champion.tags:
        raise UserError(f"`steadfit promote` did not make the present champion, so its test is unknown. {way_out}")
    with np.load(registry.client.download_artifacts(champion.run_id, TESTED, str(scratch))) as saved:
        earlier = dict(saved)
    place = places(tested["key"], earlier["key"])
    if len(shared := np.flatnonzero(place >= 0)) < min(FEWEST, len(place)):
        raise UserError(f"{run} and the champion share {len(shared)} test examples, too few to compare them. {way_out}")
    store = Store(paths.PROCESSED / manifest.dataset)
    rows, note = store.held_out("test")[0][shared], "These are the test examples that both share."
    sides = _side(run, manifest, tested, shared), _side(OTHER, theirs, earlier, place[shared])
    names, labels = store.examples["example"].to_numpy()[rows], task_of(manifest).shown(store.y[rows])
    return compare(*sides, names, labels, store.groups(rows), [note])


def _side(name: str, manifest: Manifest, tested: Tested, rows: np.ndarray) -> Side:
    arrays = (tested[key][rows] for key in ("targets", "outputs", "predicted"))
    return Side(name, manifest, Predictions._make([*arrays, manifest.positive]))
