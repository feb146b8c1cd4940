"""The `describe` stage: writes a dataset's page."""

from steadfit import paths
from steadfit.data.store import Store
from steadfit.report.dataset_page import dataset_page


def describe(dataset: str) -> None:
    page = dataset_page(dataset, Store(paths.PROCESSED / dataset))
    with paths.replacing(paths.DATASET_REPORTS / dataset / paths.PAGE) as partial:
        partial.write_text(page, encoding="utf-8", newline="\n")
