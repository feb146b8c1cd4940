"""The section of a run's page that says for whom it fails."""

from steadfit import paths
from steadfit.evaluate.best_seed import BestSeed
from steadfit.metrics import Predictions
from steadfit.report.subgroups import SubgroupReport
from steadfit.statistics.subgroups import score_subgroups


def subgroups_section(seed: BestSeed) -> SubgroupReport | None:
    """With no `subgroups`, the file has only its header."""
    store, rows, manifest = seed.store, seed.rows, seed.predictor.manifest
    own, columns = Predictions(store.y[rows], seed.outputs(), seed.predicted, manifest.positive), store.subgroups(rows)
    report = SubgroupReport(score_subgroups(columns, own, store.groups(rows), manifest, manifest.measure))
    report.write(seed.folder / paths.SUBGROUPS)
    return report if columns else None
