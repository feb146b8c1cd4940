"""Every run's learning curves in one file, for `dvc plots show`. DVC overlays only files that `dvc.yaml` names."""

import pandas as pd

from steadfit import paths
from steadfit.report.contents import Comparison
from steadfit.schema.model import mean_history

FIGURES = ["epoch", "val_score", "val_loss", "train_loss"]


def write_curves(comparisons: list[Comparison]) -> None:
    """A model with no epochs has one row, with an empty `epoch`. `conf/curves.json` draws that as a level line."""
    rows = [
        {"dataset": comparison.dataset, "run": result.run, "metric": result.manifest.metric}
        | point.model_dump()
        | ({} if result.manifest.layers else {"epoch": None})
        for comparison in comparisons
        for result in comparison.results
        for point in mean_history(result.manifest.fits)
    ]
    table = pd.DataFrame(rows, columns=["dataset", "run", "metric", *FIGURES])
    with paths.replacing(paths.REPORTS / paths.CURVES) as partial:
        table.to_csv(partial, index=False, lineterminator="\n")
