"""Every way into `sources`: a reader for each kind of source, and one for each kind of input that a model takes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from steadfit.schema.dataset import SourceKind
from steadfit.schema.inputs import ImageInput, Input, InputColumn
from steadfit.sources.examples import Examples, Source
from steadfit.sources.images.beside import NewRowsWithImages
from steadfit.sources.images.folder import read_folder
from steadfit.sources.images.new import NewImages
from steadfit.sources.images.parquet import read_parquet_images
from steadfit.sources.images.pixel_table import read_pixel_table
from steadfit.sources.images.survey import survey_folder, survey_npz, survey_parquet
from steadfit.sources.npz import read_npz
from steadfit.sources.public import read_public
from steadfit.sources.survey import Entry, Kind, survey_public, survey_table
from steadfit.sources.tables.new import NewRows
from steadfit.sources.tables.source import read_table_source
from steadfit.sources.text_files import NewTextFiles, read_text_files

NewReader = NewImages | NewRows


class Reader(NamedTuple):
    survey: Callable[[Path, Entry], tuple[Entry, Kind]]  # for `init`
    read: Callable[[Source], Examples]  # for `preprocess`


READERS: dict[SourceKind, Reader] = {
    "public": Reader(survey_public, read_public),
    "folder": Reader(survey_folder, read_folder),
    "npz": Reader(survey_npz, read_npz),
    "table": Reader(survey_table, read_table_source),
    "pixel_table": Reader(survey_table, read_pixel_table),
    "parquet_images": Reader(survey_parquet, read_parquet_images),
    "text_files": Reader(lambda _, entry: (entry, "text"), read_text_files),
}


def new_reader(
    spec: Input,
    columns: Sequence[InputColumn],
    identifiers: Sequence[str],
    people: Sequence[str],
    sheet: str | None,
    encoding: str,
) -> NewReader:
    """`spec` is the input of any of the model's folds, and `columns` are those of all. Each reader has these methods:

    from_paths           for `predict`. A bad example is only a warning. The columns in `keep` travel with the answers.
    from_python          for `load`. The examples' names are the caller's index.
    from_frame           for MLflow
    from_json, from_csv  for `serve`, which also needs the number of examples before they are read
    labelled             for `score`. Each batch goes to `answer` as it is read, since all may not fit in memory.
    source_of            the file or folder that `labelled` will read
    """
    if isinstance(spec, ImageInput):
        return NewImages(spec, sheet, encoding)
    reader = NewRowsWithImages if spec.image else NewTextFiles if spec.of_files else NewRows
    return reader(spec, columns, identifiers, people, sheet, encoding)
