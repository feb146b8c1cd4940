"""Every way into `sources`: a reader for each kind of source, and one for each kind of input that a model takes.

Each is imported only when it is asked for, so that answering a table loads nothing for images or for training.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pandas as pd

from steadfit.schema.dataset import SourceKind
from steadfit.schema.inputs import ImageInput, Input, InputColumn
from steadfit.schema.processed import Labelling
from steadfit.sources.new import Labelled, LabelReader, NewBatch

if TYPE_CHECKING:
    from steadfit.sources.examples import Examples, Source
    from steadfit.sources.survey import Entry, Kind


class Reader(NamedTuple):
    """Names two functions in this package, each as `module:function`."""

    survey_function: str
    read_function: str

    def survey(self, data: Path, entry: "Entry") -> "tuple[Entry, Kind]":
        """For `init`: completes the dataset's entry, and tells which recipes suit it."""
        return resolve_name(f"{__package__}.{self.survey_function}")(data, entry)

    def read(self, source: "Source") -> "Examples":
        """For `preprocess`."""
        return resolve_name(f"{__package__}.{self.read_function}")(source)


READERS: dict[SourceKind, Reader] = {
    "public": Reader("survey:survey_public", "public:read_public"),
    "folder": Reader("images.survey:survey_folder", "images.folder:read_folder"),
    "npz": Reader("images.survey:survey_npz", "npz:read_npz"),
    "table": Reader("survey:survey_table", "tables.source:read_table_source"),
    "pixel_table": Reader("survey:survey_table", "images.pixel_table:read_pixel_table"),
    "parquet_images": Reader("images.survey:survey_parquet", "images.parquet:read_parquet_images"),
    "text_files": Reader("text_files:survey_text_files", "text_files:read_text_files"),
}


class NewReader(Protocol):
    """Reads new examples as a trained model takes them."""

    def from_paths(self, paths: list[Path], keep: list[str]) -> Iterator[NewBatch]:
        """For `predict`. A bad example is only a warning. The columns in `keep` travel with the answers."""

    def from_python(self, given: Any) -> Iterator[NewBatch]:
        """For `load`. The examples' names are the caller's index."""

    def from_frame(self, request: pd.DataFrame) -> Iterator[NewBatch]:
        """For MLflow."""

    def from_json(self, body: bytes) -> tuple[int, Iterator[NewBatch]]:
        """For `serve`, which also needs the number of examples before they are read."""

    def from_csv(self, body: bytes) -> tuple[int, Iterator[NewBatch]]:
        """As `from_json`."""

    def labelled(self, path: Path, labels: LabelReader, answer: Callable[[NewBatch], None]) -> Labelled:
        """For `score`. Each batch goes to `answer` as it is read, since all may not fit in memory."""

    def source_of(self, path: Path, labelling: Labelling) -> Path:
        """The file or folder that `labelled` will read."""


def new_reader(
    spec: Input,
    columns: Sequence[InputColumn],
    identifiers: Sequence[str],
    people: Sequence[str],
    sheet: str | None,
    encoding: str,
) -> NewReader:
    """`spec` is the input of any of the model's folds, and `columns` are those of all."""
    if isinstance(spec, ImageInput):
        from steadfit.sources.images.new import NewImages

        return NewImages(spec, sheet, encoding)
    if spec.image:
        from steadfit.sources.images.beside import NewRowsWithImages

        return NewRowsWithImages(spec, columns, identifiers, people, sheet, encoding)
    if spec.of_files:
        from steadfit.sources.text_files import NewTextFiles

        return NewTextFiles(spec, columns, identifiers, people, sheet, encoding)
    from steadfit.sources.tables.new import NewRows

    return NewRows(spec, columns, identifiers, people, sheet, encoding)
