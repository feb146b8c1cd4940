"""Reads a folder with a subfolder of .txt files for each class, as a table with the one input `text`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from steadfit.data.examples import Examples, Source
from steadfit.data.read.catalog import catalog_folders, catalog_new_folders
from steadfit.data.read.formats import is_text_file
from steadfit.data.read.listing import file_names
from steadfit.data.read.new import Labelled, LabelReader, NewBatch, Shown
from steadfit.data.read.tables.new import NewRows
from steadfit.data.read.tables.table import FileRow, Table, check_size, tidy
from steadfit.errors import UserError
from steadfit.inputs.text.contacts import mask_contacts
from steadfit.inputs.text.ngrams import LONGEST
from steadfit.schema.processed import finding_for

TEXT, CLASS = "text", "class"


def read_text_files(source: Source) -> Examples:
    # A trained model imports this file too, and needs neither of these.
    from steadfit.data.read.tables.inputs import TableInputs
    from steadfit.data.read.tables.source import examples_from_table

    settings = source.settings
    catalog = catalog_folders([*filter(is_text_file, source.files)], settings.group or False)
    others = sorted({*source.files} - {*catalog.paths})
    message = f"Left out, as no .txt file in a class folder: {len(others):,} of the files."
    findings = catalog.findings + finding_for("other_files", "note", message, others)

    table = _table_of(Path(settings.source.path), catalog.paths, settings.encoding, "")
    table = replace(table, cells=table.cells.assign(**{CLASS: [*catalog.targets]}))
    as_table: dict[str, Any] = {"target": CLASS, "types": {TEXT: "text", CLASS: "category"}}
    as_table["group"] = None if settings.group is None else False  # a pattern is no column
    as_table["split"] = settings.split.model_copy(update={"shuffle": True})  # the order of names says nothing of time
    source = source._replace(settings=settings.model_copy(update=as_table))
    examples = examples_from_table(table, source, catalog.splits)
    inputs = examples.inputs
    assert isinstance(inputs, TableInputs)
    examples = replace(examples, inputs=replace(inputs, stored=inputs.stored.model_copy(update={"of_files": True})))
    return examples.assign(group=catalog.groups, key=catalog.groups).noting(findings)


def _table_of(folder: Path, names: list[str], encoding: str, prefix: str) -> Table:
    check_size(str(folder), len(names), 2)
    texts = []
    for name in names:
        try:
            with (folder / name).open(encoding=encoding) as file:
                texts.append(file.read(LONGEST))
        except UnicodeError:
            raise UserError(f"{folder / name} is not {encoding} text. Save it so, or name its `encoding`.") from None
        except LookupError:
            raise UserError(f'"{encoding}" is no known `encoding`. Try utf-8 or cp1252.') from None
    rows = pd.Index([FileRow(prefix + name) for name in names], object)
    return Table(str(folder), pd.DataFrame({TEXT: tidy(pd.Series(texts, rows, "str"))}), "frame")


@dataclass(frozen=True)
class NewTextFiles(NewRows):
    """Reads new examples for a model that learnt from text files. A .txt file is then one text, and not a table."""

    def labelled(self, path: Path, labels: LabelReader, answer: Callable[[NewBatch], None]) -> Labelled:
        if not path.is_dir():
            return super().labelled(path, labels, answer)
        table, batch = self._file(path, "")
        answer(batch)
        catalog = catalog_new_folders(path, [Path(name).relative_to(path).as_posix() for name in batch.names], labels)
        texts = table.cells[TEXT].to_numpy(object)

        def shown(index: int) -> Shown:
            return None, [(TEXT, mask_contacts(texts[index]))]

        return Labelled([*batch.names], [*catalog.targets], None, [], shown)

    def _table(self, path: Path, overlong: dict[int, str] | None = None) -> Table:
        if not (path.is_dir() or path.suffix.lower() == ".txt"):
            return super()._table(path, overlong)
        folder = path if path.is_dir() else path.parent
        names = list(filter(is_text_file, file_names(path))) if path.is_dir() else [path.name]
        if not names:
            raise UserError(f"{path} holds no .txt file.")
        return _table_of(folder, names, self.encoding, "" if folder == Path() else f"{folder.as_posix()}/")
