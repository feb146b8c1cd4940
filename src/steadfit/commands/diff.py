"""`steadfit diff`: verdicts on the runs that two commits or DVC experiments share, from the answers that each saved."""

from contextlib import ExitStack, chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dvc.exceptions import DvcException
from dvc.repo import Repo

from steadfit import paths
from steadfit.commands.staleness import warn_if_older
from steadfit.data.store import Store, positions
from steadfit.errors import UserError
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.manifest import MANIFEST
from steadfit.report.diff import RunChange, markdown
from steadfit.report.settings import changed_settings
from steadfit.schema.run import flatten
from steadfit.stages.compare.ranking import Judge, Saved, read_run
from steadfit.stages.configure.params import read_params
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.verdicts import PairedGap, judged_together
from steadfit.tasks.registry import find_metric, stored_targets, task_of

WORKSPACE = "workspace"  # as DVC calls it
DATASET_FILES = ("dataset.json", "y.npy", "folds.npy", "examples.parquet", "cells.parquet")  # but not the inputs
FEWEST = 2  # shared test examples


class Scores(NamedTuple):
    """A run as one revision has it."""

    saved: Saved
    store: Store
    dataset_entry: dict[str, Any]


class Revision:
    """A project at a commit or an experiment. The few files that are needed are copied into a scratch folder."""

    def __init__(self, name: str, stack: ExitStack) -> None:
        """It can be read until `stack` is closed."""
        self.name, self.folder = name, Path.cwd()
        if name != WORKSPACE:
            self.folder = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
            try:
                repo = stack.enter_context(Repo())
                stack.enter_context(repo.switch(name))  # as DVC's diffs do. It changes no file.
                self.files = repo.dvcfs
                self._fetch(paths.PARAMS)
            except (DvcException, UserError) as error:
                cause = error if isinstance(error, DvcException) else f"it has no {paths.PARAMS}"
                raise UserError(
                    f'"{name}" cannot be read: {cause}. Name a commit, branch or tag of this project, or an experiment '
                    "from `dvc exp list`."
                ) from None
        self.datasets, self.runs = read_params(self.folder)

    def scores(self, run: str) -> Scores:
        self._fetch(paths.MODELS / run / MANIFEST)
        manifest = read_manifest(self.folder / paths.MODELS / run)
        for name in DATASET_FILES:
            self._fetch(paths.PROCESSED / manifest.dataset / name)
        for name in (paths.SEEDS, paths.PREDICTED):
            self._fetch(paths.RUN_REPORTS / run / name)
        for split in ("val", "test"):
            self._fetch(paths.log_probabilities(run, split))
        store = Store(self.folder / paths.PROCESSED / manifest.dataset)
        with chdir(self.folder):
            saved = read_run(run, store, find_metric(manifest.metric, manifest.task))
        return Scores(saved, store, self.datasets.get(manifest.dataset, {}))

    def _fetch(self, path: Path) -> None:
        """Takes the file from git, or from DVC's cache or remote."""
        copy = self.folder / path
        if copy.exists():
            return
        if self.name == WORKSPACE:
            raise UserError(f"{path.as_posix()} is missing. Run `dvc repro`.")
        try:
            content = self.files.cat_file(path.as_posix())
        except (OSError, DvcException):
            raise UserError(
                f"{path.as_posix()} is in neither DVC's cache nor its remote. "
                "After `dvc repro`, commit dvc.lock, and share the results with `dvc push`."
            ) from None
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)


def diff(before: str, after: str) -> None:
    changes, gaps, skipped = {}, {}, {}
    with ExitStack() as stack:
        old, new = Revision(before, stack), Revision(after, stack)
        for run in filter(old.runs.__contains__, new.runs):
            try:
                changes[run], gap = _compare(_scores(old, run), _scores(new, run))
            except UserError as error:
                skipped[run] = str(error)
                continue
            if gap:
                gaps[run] = gap
            if WORKSPACE in (before, after):
                warn_if_older(run)
    if not changes:
        reasons = "".join(f"\n  {run}: {reason}" for run, reason in skipped.items()) or " They have no run in common."
        raise UserError(f"Nothing can be compared between {before} and {after}.{reasons}")
    for run, difference in zip(gaps, judged_together([*gaps.values()]), strict=True):
        changes[run] = replace(changes[run], difference=difference)
    removed, added = ([run for run in one.runs if run not in other.runs] for one, other in ((old, new), (new, old)))
    print(markdown(before, after, changes, skipped, removed, added))


def _scores(revision: Revision, run: str) -> Scores:
    try:
        return revision.scores(run)
    except UserError as error:
        raise UserError(f"In {revision.name}, {error}".replace(f"{revision.folder}/", "")) from None


def _compare(old: Scores, new: Scores) -> tuple[RunChange, PairedGap | None]:
    """Scores both by the later one's metric. There is no gap if they gave the same answers."""
    manifest, earlier = new.saved.manifest, old.saved.manifest
    if manifest.task != earlier.task:
        raise UserError(f"It predicted {task_of(earlier).about}, and now {task_of(manifest).about}.")
    new_places, old_places = _shared_examples(new.store, old.store)
    if len(new_places) < FEWEST:
        raise UserError("The two have no test examples in common, so their scores cannot be compared.")
    rows, folds = (each[new_places] for each in new.store.held_out("test"))
    targets = stored_targets(new.store, rows)
    judge = Judge(new.store, find_metric(manifest.metric, manifest.task), {"old": old.saved, "new": new.saved})
    measure = task_of(manifest).metric_for(judge.shared_measure(judge.runs), targets.y)
    if not measure.decided and manifest.classes != earlier.classes:
        raise UserError(f"Its classes have changed, so its {measure.title} cannot be compared.")

    test_set = TestSet(measure, targets, folds, manifest.positive)
    # Each side numbers the classes, and cuts the folds, in its way.
    rows, folds = (each[old_places] for each in old.store.held_out("test"))
    old_test_set = TestSet(measure, replace(targets, y=old.store.y[rows]), folds, manifest.positive)
    answers = new.saved.predicted[:, new_places], new.saved.test_outputs[:, new_places]
    old_answers = old.saved.predicted[:, old_places], old.saved.test_outputs[:, old_places]
    after, before = test_set.score(*answers), old_test_set.score(*old_answers)

    same = ""
    if all(map(np.array_equal, answers, old_answers)):
        same = "answers"
    elif not measure.decided and np.array_equal(answers[1], old_answers[1]):  # as after a change of `threshold`
        same = "probabilities"

    now, then = flatten(new.dataset_entry, "dataset."), flatten(old.dataset_entry, "dataset.")
    of_dataset = [(key, now.get(key), then.get(key)) for key in sorted(now | then) if now.get(key) != then.get(key)]
    change = RunChange(
        manifest,
        measure,
        before,
        after,
        settings=changed_settings(manifest, earlier) + of_dataset,
        data_changed=manifest.data_hash != earlier.data_hash,
        tested=(len(old.saved.predicted[0]), len(new.saved.predicted[0])),
        shared=len(new_places),
        same=same,
    )
    return change, None if same else PairedGap(test_set, after, before)


def _shared_examples(new: Store, old: Store) -> tuple[np.ndarray, np.ndarray]:
    """Returns the places, among each side's test examples, of those that both held out with the same target."""
    found = positions(*(store.examples["key"].to_numpy()[store.held_out("test")[0]] for store in (new, old)))
    columns = [column for column in new.cells if column in old.cells]
    if columns and {*new.cells} != {*old.cells}:  # a column more or less changes every row's key
        by_columns = positions(_row_hashes(new, columns), _row_hashes(old, columns))
        found = max(found, by_columns, key=lambda each: np.count_nonzero(each >= 0))
    return np.flatnonzero(found >= 0), found[found >= 0]


def _row_hashes(store: Store, columns: list[str]) -> np.ndarray:
    rows = store.held_out("test")[0]
    cells = store.cells[columns].take(rows).set_axis(task_of(store.info).shown(store.y[rows]))
    return pd.util.hash_pandas_object(cells).to_numpy()
