"""Picks a dataset's leader on validation, and measures the other runs against it on the test examples."""

import json

import numpy as np

from steadfit import paths
from steadfit.bundle.manifest import Times, read_manifest, saved_scores
from steadfit.errors import UserError
from steadfit.report import results
from steadfit.report.standings import Match, Ranking, Standing
from steadfit.schema.compare import Contest
from steadfit.schema.processed import DatasetInfo
from steadfit.statistics import Result, Sample
from steadfit.data.store import Store


def rank(contest: Contest, store: Store) -> Ranking:
    info, findings = store.info(), store.audit().findings
    metric = info.metric(contest.metric)
    sample = results.held_out_sample(store, info, metric)
    standing: dict[str, Standing] = {}
    result: dict[str, Result] = {}
    for entry in contest.entries:
        standing[entry.run], result[entry.run] = _read_run(entry.run, info, sample)

    def merit(run: str) -> tuple[float, float]:
        """Rounded, so that the loss decides a tie, and not the last bit of a mean."""
        val = standing[run].metrics["val"]
        return round(val[metric], 12), -val["loss"]

    def match(run: str, other: str) -> Match:
        return Match(standing[run], standing[other], sample.difference(result[run], result[other], len(standing)))

    order = sorted(standing, key=merit, reverse=True)
    return Ranking(
        dataset=contest.dataset,
        info=info,
        metric=metric,
        groups=sample.group_count if info.grouped else None,
        majority=results.majority_baseline(info, sample),
        cautions=[finding for finding in findings if finding.beside_scores],
        warnings=sum(finding.level == "warning" for finding in findings),
        standings=[standing[run] for run in order],
        against_leader=[match(run, order[0]) for run in order[1:]],
        against_baseline=[match(entry.run, entry.baseline) for entry in contest.entries if entry.baseline],
    )


def _read_run(run: str, info: DatasetInfo, sample: Sample) -> tuple[Standing, Result]:
    folder = paths.RUN_REPORTS / run
    try:
        manifest = read_manifest(paths.MODELS / run)
        metrics = json.loads((folder / results.METRICS).read_bytes())
        predicted = np.load(folder / results.PREDICTED)
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is missing. Run `dvc repro` to train and evaluate {run}.") from None
    results.check_same_data(run, manifest, info)
    if saved_scores(paths.MODELS / run) is None:
        raise UserError(f"{folder} is older than models/{run}. Run `dvc repro` to evaluate it again.")
    times = Times.read(paths.times(run)) if paths.times(run).exists() else None
    result = sample.result(predicted)
    return Standing(run, manifest, metrics, times, sample.interval(result), result.scores.tolist()), result
