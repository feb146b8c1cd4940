"""Reads new rows for a table's model."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit.data.read.formats import TABLE_SUFFIXES
from steadfit.data.read.new import (
    REQUEST,
    Labelled,
    LabelReader,
    NewBatch,
    body_text,
    column_groups,
    find_targets,
    json_cells,
    require_columns,
    row_prefix,
)
from steadfit.data.read.tables.categories import stray_contacts
from steadfit.data.read.tables.files import read_new_file, read_new_text
from steadfit.data.read.tables.rows import find_copies, with_merged_labels
from steadfit.data.read.tables.table import (
    FileRow,
    Table,
    row_name,
    table_from_frame,
    with_flat_columns,
    with_index_columns,
)
from steadfit.data.read.tables.values import is_plain, read_columns, read_texts, unparsed_rows
from steadfit.errors import UserError
from steadfit.inputs.table.features import unknown_categories
from steadfit.inputs.table.names import HIDDEN, canonical
from steadfit.inputs.table.usual import drift_warnings
from steadfit.inputs.text.contacts import masked_texts
from steadfit.schema.inputs import IMAGE, CategoryColumn, InputColumn, TableInput
from steadfit.schema.processed import Labelling

NOT_DATA = "it looks like a total, a note or a further header"
FILE = "\0file"  # the added column of each row's image path. No table can have this name.


@dataclass(frozen=True)
class NewRows:
    """Implements `NewReader` for a model that takes columns."""

    spec: TableInput  # of any fold
    columns: Sequence[InputColumn]  # of all folds
    identifiers: Sequence[str]
    people: Sequence[str]
    sheet: str | None
    encoding: str

    def from_paths(self, paths: list[Path], keep: list[str]) -> Iterator[NewBatch]:
        read = []
        for path in paths:
            try:
                read.append(self._file(path, row_prefix(path, paths)))
            except UserError as error:
                if len(paths) == 1:
                    raise
                yield NewBatch([], pd.DataFrame(), [f"left out {path}: {error}"])
        names = [name for name in self.identifiers if any(table.find([name])[0] for table, _ in read)]
        names += [name for table, _ in read for name in require_columns(table, keep)]
        carried = list({canonical(name): name for name in names}.values())
        for table, batch in read:
            cells = table.cells.reindex(columns=table.find(carried), fill_value="").to_numpy().T.tolist()
            yield replace(batch, cells=dict(zip(carried, cells, strict=True)))

    def from_python(self, given: Any) -> Iterator[NewBatch]:
        if self.spec.is_one_text and are_texts(given):
            name = self.columns[0].name
            if not (isinstance(given, pd.Series) and name in given.index):  # which would be one row
                given = pd.Series(given, dtype=object).to_frame(name)
        if isinstance(given, str | os.PathLike):
            if not Path(given).exists():
                hint = " If it is a text to answer, put it in a list." if self.spec.is_one_text else ""
                raise UserError(f"{given} does not exist.{hint}")
            table = self._table(Path(given))
            rows = table.cells.index
            places = pd.Index(sorted([*rows, *table.skipped])).get_indexer(rows)
            return self._every_row(table, [*map(str, rows)] if rows.dtype == object else places)
        if isinstance(given, pd.Series):
            given = given.to_frame().T
        elif isinstance(given, np.ndarray) and given.ndim == 2 and self.spec.array_width != 0:
            if self.spec.array_width not in (None, given.shape[1]):
                raise UserError(f"The array has {given.shape[1]} columns, and the source had {self.spec.array_width}.")
            given = pd.DataFrame(given).add_prefix("x")  # as the columns of an .npz file are called
        if not isinstance(given, pd.DataFrame):
            texts = "a list of strings, " if self.spec.is_one_text else ""
            raise UserError(
                f"This model takes {texts}a DataFrame, one of its rows, or a table's path, and not this "
                f"{type(given).__name__}. It needs the columns: {', '.join(self.spec.column_names)}."
            )
        table = self._typed(with_flat_columns(with_index_columns(given)), "The DataFrame")
        index = given.index if given.index.dtype == np.int64 else given.index.to_flat_index().map(str)
        table.cells.index = index  # so that messages use the caller's
        return self._every_row(table, given.index)

    def from_frame(self, request: pd.DataFrame) -> Iterator[NewBatch]:
        categories = [column.name for column in self.columns if column.kind == "category"]
        floats = request.filter(categories).select_dtypes("float64")
        request = request.assign(**{str(name): values.map(_as_written) for name, values in floats.items()})
        return self._every_row(self._typed(request, REQUEST), request.index)

    def from_json(self, body: bytes) -> tuple[int, Iterator[NewBatch]]:
        kinds: dict[str, str] = {
            column.name: "tags" if column.format.separator else column.kind for column in self.columns
        }
        cells = json_cells(body, kinds | ({IMAGE: "image"} if self.spec.image else {}))
        plain = {column.name for column in self.columns if is_plain(column)}
        columns = {
            name: np.array(values, float if name in plain and {*map(type, values)} == {float} else object)
            for name, values in cells.items()
        }
        frame = pd.DataFrame({name: pd.Series(array, dtype=array.dtype) for name, array in columns.items()}, copy=False)
        table = replace(self._typed(frame, REQUEST, nan_is_empty=True), is_json=True)
        return len(table.cells), self._every_row(table, table.cells.index)

    def from_csv(self, body: bytes) -> tuple[int, Iterator[NewBatch]]:
        table = read_new_text(body_text(body), self.spec, REQUEST)
        return len(table.cells), self._every_row(table, table.cells.index)

    def source_of(self, path: Path, labelling: Labelling) -> Path:
        return path

    def labelled(self, path: Path, labels: LabelReader, answer: Callable[[NewBatch], None]) -> Labelled:
        table, batch = self._file(path, "", merged_by=labels.labelling.targets if labels.several else [])
        rows = pd.DataFrame(batch.x)
        unreadable = [*map(row_name, sorted([*table.skipped, *table.cells.index.delete(rows.index)]))]
        table = replace(table, cells=table.cells.iloc[rows.index]).with_whole_lists(labels.labelling.targets)
        columns = [name for name in table.find(column.name for column in self.columns) if name]
        targets = find_targets(table, labels.labelling, columns)
        if inputs := [name for name in targets if name in columns]:
            raise UserError(f'"{inputs[0]}" is one of the model\'s inputs. Name the column to predict with --target.')
        answer(batch)
        shown = self._shown_cells(table, rows)
        return Labelled(
            names=table.row_names(),
            labels=labels.read(table, targets),
            groups=column_groups(table, labels.labelling),
            unreadable=unreadable,
            shown=lambda index: (
                rows[IMAGE].iloc[index] if self.spec.image else None,
                list(zip(shown, shown.iloc[index].tolist(), strict=True)),
            ),
            identifiers=table.cells[[name for name in table.find(self.identifiers) if name]],
            equal_by_chance=0 if self.spec.image else find_copies(rows)[1] / max(len(rows), 1),
            table=replace(table, cells=table.cells.drop(columns=FILE, errors="ignore")),
        )

    def _typed(self, frame: pd.DataFrame, name: str, nan_is_empty: bool = False) -> Table:
        plain = {canonical(column.name) for column in self.columns if is_plain(column)}
        return table_from_frame(frame, name, nan_is_empty, plain)

    def _table(self, path: Path, overlong: dict[int, str] | None = None) -> Table:
        return read_new_file(path, self.spec, self.sheet, self.encoding, overlong)

    def _rows(self, table: Table, faults: dict[int, str] | None = None) -> pd.DataFrame:
        return read_columns(table, self.columns, faults)

    def _file(self, path: Path, prefix: str, merged_by: Sequence[str] = ()) -> tuple[Table, NewBatch]:
        """Reads a file, and leaves out bad rows with a warning. The others are indexed by their positions.

        `merged_by` is the target of a multilabel model, where a file may give each label a row.
        """
        overlong: dict[int, str] = {}
        table = self._table(path, overlong)
        if 2 * len(overlong) > len(table.cells):  # then the header is at fault
            raise UserError(overlong[min(overlong)])
        target = table.find(merged_by)[0] if len(merged_by) == 1 else None
        if target and not self.spec.image:
            table = with_merged_labels(table, target, [*filter(None, table.find(self.spec.column_names))])[0]
        faults: dict[int, str] = {}
        rows = self._rows(table, faults)
        faults |= {row: overlong[number] for row, number in enumerate(table.cells.index) if number in overlong}
        rows = rows.drop(index=list(faults), errors="ignore")
        if faults and rows.empty:
            raise UserError(faults[0])
        warnings = [f"left out {path}, row {number}: {NOT_DATA}" for number in table.skipped]
        warnings += [f"no answer for {fault}" for _, fault in sorted(faults.items())]
        warnings += [f"{path}: {warning}" for warning in drift_warnings(rows, self.columns)]
        names = [row_name(row) if isinstance(row, FileRow) else prefix + row_name(row) for row in table.cells.index]
        return table, NewBatch(names, rows, warnings, faults)

    def _every_row(self, table: Table, names: Any) -> Iterator[NewBatch]:
        """Yields all rows as one batch. A bad row is an error, since the caller expects an answer for each."""
        if not len(table.cells):
            raise UserError(f"{table.name} has no rows.")
        rows = self._rows(table)
        skipped = [f"Left out {table.name}, row {number}: {NOT_DATA}" for number in table.skipped]
        yield NewBatch(names, rows, skipped + drift_warnings(rows, self.columns))

    def _shown_cells(self, table: Table, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns the cells for a page, which may be shared: no person, and no text that the model does not know."""
        names = [name for name in table.find({*self.identifiers} - {*self.people}) if name]
        cells = table.cells[[name for name in table.cells if name in names]].copy()
        for name in cells:
            cells[name] = cells[name].mask(stray_contacts(cells[name]), HIDDEN.strip())
        for column in self.columns:
            name, values = str(table.find([column.name])[0]), rows[column.name]
            is_private = (
                values.isin(unknown_categories(values, column)).to_numpy()
                if isinstance(column, CategoryColumn)
                else unparsed_rows(table, name, values)
            )
            shown = read_texts(table.cells[name], column.format)
            if (
                column.is_text and not column.format.masked
            ):  # the model may read contact details, but no page shows them
                shown = masked_texts(shown)
            cells[name] = shown.mask(is_private, HIDDEN.strip())
        return cells


def are_texts(given: Any) -> bool:
    """Whether this is one text or several, and no path or records."""
    if isinstance(given, str):  # it can be too long for `Path.exists`
        return not (os.path.exists(given) or given.lower().endswith(TABLE_SUFFIXES))  # noqa: PTH110
    if isinstance(given, pd.Series):  # which may also be one row
        return True
    is_list = isinstance(given, Sequence) or getattr(given, "ndim", None) == 1
    return is_list and all(map(pd.api.types.is_scalar, given))


def _as_written(value: float) -> float:
    """MLflow widens a float32 column, which turns the category 1.1 into 1.100000023841858."""
    is_widened = abs(value) < 2**24 and float(np.float32(value)) == value and float(f"{value:.12g}") != value
    return float(str(np.float32(value))) if is_widened else value
