"""Records each cell of a grid as a child run. Its parameters are its factors, for MLflow's charts to plot."""

from itertools import zip_longest

from steadfit import paths
from steadfit.models.trained.cells import read_cells
from steadfit.models.trained.loader import saved_report
from steadfit.models.trained.manifest import Manifest
from steadfit.schema.grid import cell_name, cell_values, shown_value
from steadfit.schema.model import mean_point
from steadfit.statistics.effects import GridResult
from steadfit.tracking.client import Run, Tracker
from steadfit.tracking.runs import CELL_TAG, FIXED_TAGS, PARENT_TAG, cell_children, describe_dataset

LONGEST_NAME = 250  # MLflow's limit


def log_cells(tracker: Tracker, parent: Run, run: str, manifest: Manifest) -> None:
    """A cell that diverged ends as FAILED."""
    report = saved_report(paths.MODELS / run)
    assert manifest.grid is not None
    assert report is not None
    scored = GridResult.model_validate(report["grid"]).cells
    cells = zip(cell_values(manifest.grid.factors), scored, read_cells(run, manifest.grid), strict=True)
    earlier, measure = cell_children(tracker, parent), manifest.chosen_by
    dataset = describe_dataset(manifest.dataset, manifest.data_hash)
    for number, (values, scores, answers) in enumerate(cells):
        name = f"{run} {cell_name(values)}"[:LONGEST_NAME]
        parameters = {factor: shown_value(value) for factor, value in values.items()}
        tags = FIXED_TAGS | {PARENT_TAG: parent.id, CELL_TAG: str(number)}
        child = tracker.start(parent.experiment, name, parameters, tags, earlier.get(number))
        tracker.log_dataset([child], dataset)
        if scores and answers:
            figures = {f"Test {measure}": scores.test.value, f"Validation {measure}": scores.validation}
            figures |= {f"test_{measure}": scores.test.value, f"kept_val_{measure}": scores.validation}
            tracker.log_figures(child, figures | {"parameters": scores.parameters})
            curve = (mean_point([*filter(None, points)]) for points in zip_longest(*answers.training.curves.values()))
            tracker.log_curves(child, [point.model_dump() for point in curve], bool(manifest.model.members))
        tracker.end([child], "FINISHED" if scores else "FAILED")
