"""Whether relabelling has helped: each run's score before and after it, on the test examples that it left alone.

DVC replaces a run's answers when it trains again, so every comparison keeps a copy under `build/`.
"""

from contextlib import suppress
from dataclasses import replace
from zipfile import BadZipFile

import numpy as np

from steadfit import paths
from steadfit.data.store import Store, positions
from steadfit.files import text_hash
from steadfit.models.trained.loader import model_hash
from steadfit.report.contents import RunResult, Untouched
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.verdicts import PairedGap, judged_together
from steadfit.tasks.registry import stored_targets, task_of

Answers = dict[str, np.ndarray]
FEWEST = 2  # test examples


def keep_answers(store: Store, result: RunResult) -> None:
    last = paths.last_answers(result.run)
    if "key" in store.examples and not _is_current(result.run):  # data from before 0.3.0 has no keys
        with suppress(FileNotFoundError):
            last.replace(paths.last_answers(result.run, earlier=True))
        with paths.replacing(last) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **_answers(store, result))


def on_untouched(store: Store, results: list[RunResult]) -> list[Untouched]:
    if not _relabelled(store).any():
        return []
    found, gaps = {}, {}
    for result in results:
        now = _answers(store, result)
        before = _read(result.run, earlier=_is_current(result.run))
        if before and (before["relabelled"] == now["relabelled"] or before["measure"] != now["measure"]):
            before = None
        if before and np.isin(now["key"], before["key"]).sum() < FEWEST:  # as after a change of the columns
            before = None
        place = positions(now["key"], (before or now)["key"])
        shared = np.flatnonzero(place >= 0)
        if len(shared) < FEWEST:
            continue
        targets = stored_targets(store, now["rows"][shared])
        metric = task_of(store.info).metric_for(result.manifest.measure, targets.y)
        scored = []
        for answers, part in [(now, shared), *([(before, place[shared])] if before else [])]:
            test_set = TestSet(
                metric, replace(targets, y=answers["y"][part]), answers["folds"][part], int(answers["positive"])
            )
            outputs = answers["outputs"][:, part] if "outputs" in answers else None
            scored.append(test_set.score(answers["predicted"][:, part], outputs))
        found[result.run] = Untouched(result, metric, len(shared), float(scored[0].by_seed.mean()))
        if before:
            gaps[result.run] = PairedGap(test_set, *scored)
            found[result.run] = found[result.run]._replace(other_changes=bool(before["setup"] != now["setup"]))
    for run, difference in zip(gaps, judged_together([*gaps.values()]), strict=True):
        found[run] = found[run]._replace(difference=difference)
    return [*found.values()]


def _relabelled(store: Store) -> np.ndarray:
    return store.examples["relabelled"].to_numpy() if "relabelled" in store.examples else np.zeros(len(store.y), bool)


def _answers(store: Store, result: RunResult) -> Answers:
    """Returns the run's answers for the test examples that are not relabelled, and what identifies them."""
    rows, folds = store.held_out("test")
    keys, relabelled, manifest = store.examples["key"].to_numpy(), _relabelled(store), result.manifest
    kept = ~relabelled[rows]
    answers = {
        "model": np.array(model_hash(paths.MODELS / result.run)),
        "relabelled": np.array(text_hash(repr(sorted(keys[relabelled].tolist())))),
        "setup": np.array(text_hash(repr((manifest.settings, len(keys))))),
        "measure": np.array(manifest.measure.name),
        "positive": np.array(manifest.positive),
        "rows": rows[kept],
        "key": keys[rows[kept]],
        "y": store.y[rows[kept]],
        "folds": folds[kept],
        "predicted": np.load(paths.RUN_REPORTS / result.run / paths.PREDICTED)[:, kept],
    }
    if not manifest.measure.decided:
        answers["outputs"] = np.load(paths.log_probabilities(result.run, "test"), "r")[:, kept]
    return answers


def _read(run: str, earlier: bool) -> Answers | None:
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(paths.last_answers(run, earlier)) as saved:
        return dict(saved)
    return None


def _is_current(run: str) -> bool:
    last = _read(run, earlier=False)
    return last is not None and last["model"] == model_hash(paths.MODELS / run)
