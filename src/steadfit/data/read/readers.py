"""Every way into `read`: a reader for each kind of source, and one for each kind of input that a model takes.

Each is imported only when it is asked for, so that answering a table loads nothing for images or for training.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, assert_never

import pandas as pd

from steadfit.data.read.new import Labelled, LabelReader, NewBatch
from steadfit.schema.inputs import Input, InputColumn
from steadfit.schema.processed import Labelling

if TYPE_CHECKING:
    from steadfit.data.examples import Examples, Source


def read_source(source: "Source") -> "Examples":
    """Reads a dataset's source, for `preprocess`."""
    match source.settings.source.kind:
        case "public":
            from steadfit.data.read.public import read_public as read
        case "folder":
            from steadfit.data.read.images.folder import read_folder as read
        case "npz":
            from steadfit.data.read.npz import read_npz as read
        case "table":
            from steadfit.data.read.tables.source import read_table_source as read
        case "pixel_table":
            from steadfit.data.read.images.pixel_table import read_pixel_table as read
        case "parquet_images":
            from steadfit.data.read.images.parquet import read_parquet_images as read
        case "text_files":
            from steadfit.data.read.text_files import read_text_files as read
        case unknown:
            assert_never(unknown)
    return read(source)


class NewReader(Protocol):
    """Reads new examples as a trained model takes them."""

    def from_paths(self, paths: list[Path], keep: list[str]) -> Iterator[NewBatch]:
        """For `predict`. A bad example is only a warning. The columns in `keep` travel with the answers."""

    def from_python(self, given: Any) -> Iterator[NewBatch]:
        """For `load`. The examples' names are the caller's index."""

    def from_frame(self, request: pd.DataFrame) -> Iterator[NewBatch]:
        """For MLflow."""

    def from_json(self, body: bytes) -> tuple[int, Iterator[NewBatch]]:
        """For `serve`. Also returns the number of examples, which it checks before they are read."""

    def from_csv(self, body: bytes) -> tuple[int, Iterator[NewBatch]]:
        """For `serve`, like `from_json`."""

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
    """Returns the reader for a model's kind of input. `spec` is that of any fold, and `columns` are those of all."""
    if spec.kind == "image":
        from steadfit.data.read.images.new import NewImages

        return NewImages(spec, sheet, encoding)
    if spec.kind != "table":
        assert_never(spec)
    if spec.image:
        from steadfit.data.read.images.beside import NewRowsWithImages

        return NewRowsWithImages(spec, columns, identifiers, people, sheet, encoding)
    if spec.of_files:
        from steadfit.data.read.text_files import NewTextFiles

        return NewTextFiles(spec, columns, identifiers, people, sheet, encoding)
    from steadfit.data.read.tables.new import NewRows

    return NewRows(spec, columns, identifiers, people, sheet, encoding)
