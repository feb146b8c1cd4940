"""Every way into `read`: a reader for each kind of source, and one for each kind of input that a model takes.

Each is imported only when it is asked for, so that answering a table loads nothing for images or for training.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pandas as pd

from steadfit.data.read.new import Labelled, LabelReader, NewBatch
from steadfit.schema.dataset import SourceKind
from steadfit.schema.inputs import ImageInput, Input, InputColumn
from steadfit.schema.processed import Labelling

if TYPE_CHECKING:
    from steadfit.data.examples import Examples, Source
    from steadfit.data.guess.survey import Entry, Kind


class Reader(NamedTuple):
    """Names two functions in `steadfit.data`, each as `module:function`."""

    survey_function: str
    read_function: str

    def survey(self, data: Path, entry: "Entry") -> "tuple[Entry, Kind]":
        """For `init`: completes the dataset's entry, and tells which recipes suit it."""
        return resolve_name(f"steadfit.data.{self.survey_function}")(data, entry)

    def read(self, source: "Source") -> "Examples":
        """For `preprocess`."""
        return resolve_name(f"steadfit.data.{self.read_function}")(source)


READERS: dict[SourceKind, Reader] = {
    "public": Reader("guess.survey:survey_public", "read.public:read_public"),
    "folder": Reader("guess.survey_images:survey_folder", "read.images.folder:read_folder"),
    "npz": Reader("guess.survey_images:survey_npz", "read.npz:read_npz"),
    "table": Reader("guess.survey:survey_table", "read.tables.source:read_table_source"),
    "pixel_table": Reader("guess.survey:survey_table", "read.images.pixel_table:read_pixel_table"),
    "parquet_images": Reader("guess.survey_images:survey_parquet", "read.images.parquet:read_parquet_images"),
    "text_files": Reader("read.text_files:survey_text_files", "read.text_files:read_text_files"),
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
        from steadfit.data.read.images.new import NewImages

        return NewImages(spec, sheet, encoding)
    if spec.image:
        from steadfit.data.read.images.beside import NewRowsWithImages

        return NewRowsWithImages(spec, columns, identifiers, people, sheet, encoding)
    if spec.of_files:
        from steadfit.data.read.text_files import NewTextFiles

        return NewTextFiles(spec, columns, identifiers, people, sheet, encoding)
    from steadfit.data.read.tables.new import NewRows

    return NewRows(spec, columns, identifiers, people, sheet, encoding)
