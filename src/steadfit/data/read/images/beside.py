"""Reads new rows that each have an image, for a model of images beside columns."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from steadfit.data.read.formats import is_image_file, is_table, tables_in
from steadfit.data.read.images.file_names import FileIndex, file_columns, masks_among, row_files, table_split
from steadfit.data.read.images.files import UnreadableImage, encode_image
from steadfit.data.read.images.given import given_images, sent_images
from steadfit.data.read.listing import file_names
from steadfit.data.read.new import REQUEST, NewBatch
from steadfit.data.read.tables.new import FILE, NewRows
from steadfit.data.read.tables.table import Table
from steadfit.errors import UserError
from steadfit.inputs.table.kind import as_cells
from steadfit.inputs.table.names import canonical, quoted
from steadfit.schema.inputs import IMAGE, ImageInput
from steadfit.schema.processed import Labelling


class NewRowsWithImages(NewRows):
    """A table names its images' files, which lie in its folder. Python and requests give them in the column `image`."""

    @property
    def image(self) -> ImageInput:
        assert self.spec.image
        return self.spec.image

    def from_python(self, given: Any) -> Iterator[NewBatch]:
        given = given.to_frame().T if isinstance(given, pd.Series) else given
        if not isinstance(given, pd.DataFrame):
            return super().from_python(given)
        name = next((column for column in given if canonical(str(column)) == IMAGE), None)
        if name is None:
            raise UserError(f'The DataFrame lacks the column "{IMAGE}", with each row\'s path, file or pixels.')
        images, _ = given_images(given[name], self.image)
        return self._with_images(super().from_python(given.assign(**{str(name): ""})), images)

    def from_frame(self, request: pd.DataFrame) -> Iterator[NewBatch]:
        images = sent_images(request[IMAGE], self.image)
        return self._with_images(super().from_python(request.assign(**{IMAGE: ""})), images)

    def source_of(self, path: Path, labelling: Labelling) -> Path:
        return path if path.is_dir() else path.parent

    def _with_images(self, batches: Iterator[NewBatch], images: Iterable[np.ndarray]) -> Iterator[NewBatch]:
        (batch,) = batches
        yield replace(batch, x=pd.DataFrame(batch.x).assign(**{IMAGE: self._on_disk(images, len(batch.x))}))

    def _table(self, path: Path, overlong: dict[int, str] | None = None) -> Table:
        tables = tables_in(path) if path.is_dir() else []
        if len(tables) == 1:
            path = path / tables[0]
        inputs = [column.name for column in self.columns]
        if not is_table(path):
            needs = f"a table that names each image and has the columns {quoted(inputs)}"
            raise UserError(f"This model takes images beside columns. In place of {path}, give {needs}.")
        table = super()._table(path, overlong)
        images = list(filter(is_image_file, file_names(path.parent)))
        columns = file_columns(table, inputs, FileIndex(images, masks_among(images)))
        if not columns:
            raise UserError(
                f"No column of {path} names an image in its folder. Add one, or move the table to the images."
            )
        files = row_files(table, columns[0], [table_split(path.name)] * len(table.cells))
        paths = [str(path.parent / file) if file else "" for file in files]
        return replace(table, cells=table.cells.assign(**{FILE: paths}))

    def _rows(self, table: Table, faults: dict[int, str] | None = None) -> pd.DataFrame:
        rows = super()._rows(table, faults) if self.columns else pd.DataFrame(index=range(len(table.cells)))
        images: Iterable[np.ndarray]
        if FILE in table.cells:
            images = (self._from_file(table, row, faults) for row in rows.index)
        elif table.name == REQUEST:
            (name,) = table.find([IMAGE])
            if name is None:
                raise UserError(f'{REQUEST} lacks the column "{IMAGE}", which holds each file in base64.')
            images = sent_images(table.cells[name], self.image)
        else:
            return rows
        return rows.assign(**{IMAGE: self._on_disk(images, len(rows))})

    def _from_file(self, table: Table, row: int, faults: dict[int, str] | None) -> np.ndarray:
        file = table.cells[FILE].iloc[row]
        try:
            if not file:
                raise UnreadableImage("it is missing")
            return encode_image(file, self.image)
        except UnreadableImage as error:
            fault = f"{table.name}, row {table.cells.index[row]}: its image cannot be read: {error}."
            if faults is None:
                raise UserError(fault) from None
            faults[row] = fault
            return np.zeros(self.image.shape, np.uint8)

    def _on_disk(self, images: Iterable[np.ndarray], count: int) -> np.ndarray:
        with TemporaryFile() as file:
            pixels = np.memmap(file, np.uint8, shape=(max(count, 1), *self.image.shape))[:count]
        for row, image in enumerate(images):
            pixels[row] = image
        return as_cells(pixels)
