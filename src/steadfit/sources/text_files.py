"""Reads a folder with a subfolder of .txt files for each class, as a table with the one input `text`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from steadfit.errors import UserError
from steadfit.inputs.text.contacts import mask_contacts
from steadfit.inputs.text.ngrams import LONGEST
from steadfit.sources.examples import Examples, Source
from steadfit.sources.images.layout import folder_of, path_groups, read_layout, unlabelled_among
from steadfit.sources.images.new_labels import class_folders
from steadfit.sources.kinds import is_text_file
from steadfit.sources.listing import walk
from steadfit.sources.new import Labelled, LabelReader, NewBatch
from steadfit.sources.tables.audit import finding_for
from steadfit.sources.tables.inputs import TableInputs
from steadfit.sources.tables.new import NewRows
from steadfit.sources.tables.source import examples_from_table
from steadfit.sources.tables.table import FileRow, Table, check_size, tidy

if TYPE_CHECKING:
    from steadfit.sources.survey import Entry, Kind

TEXT, CLASS = "text", "class"


def survey_text_files(data: Path, entry: "Entry") -> "tuple[Entry, Kind]":
    return entry, "text"


def read_text_files(source: Source) -> Examples:
    settings, names = source.settings, sorted(filter(is_text_file, source.files))
    names = sorted({*names} - unlabelled_among(names))
    positions, findings = read_layout({*map(folder_of, names)})
    names = [name for name in names if folder_of(name) in positions]
    others = sorted({*source.files} - {*names})
    message = f"Left out, as no .txt file in a class folder: {len(others):,} of the files."
    findings += finding_for("other_files", "note", message, others)

    located = [positions[folder_of(name)] for name in names]
    table = _table_of(Path(settings.source.path), names, settings.encoding, "")
    table = replace(table, cells=table.cells.assign(**{CLASS: [own.label for own in located]}))
    as_table = {"target": CLASS, "types": {TEXT: "text", CLASS: "category"}, "group": False}
    as_table["split"] = settings.split.model_copy(update={"shuffle": True})  # the order of names says nothing of time
    given = [own.split for own in located] if located[0].split else None
    examples = examples_from_table(table, source._replace(settings=settings.model_copy(update=as_table)), given)
    inputs = examples.inputs
    assert isinstance(inputs, TableInputs)
    groups = path_groups(names, settings.group) if settings.group else None
    examples = replace(examples, inputs=replace(inputs, stored=inputs.stored.model_copy(update={"of_files": True})))
    return examples.assign(group=groups, key=groups).noting(findings)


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
    """Here a .txt file is one text, and no table."""

    def labelled(self, path: Path, labels: LabelReader, answer: Callable[[NewBatch], None]) -> Labelled:
        if not path.is_dir():
            return super().labelled(path, labels, answer)
        table, batch = self._file(path, "")
        answer(batch)
        found = class_folders(path, [Path(name).relative_to(path).as_posix() for name in batch.names], labels)
        texts = table.cells[TEXT].to_numpy(object)
        return Labelled([*batch.names], found, None, [], lambda index: (None, [(TEXT, mask_contacts(texts[index]))]))

    def _table(self, path: Path, overlong: dict[int, str] | None = None) -> Table:
        if not (path.is_dir() or path.suffix.lower() == ".txt"):
            return super()._table(path, overlong)
        folder, names = (
            (path, sorted(filter(is_text_file, walk(path, "")))) if path.is_dir() else (path.parent, [path.name])
        )
        if not names:
            raise UserError(f"{path} holds no .txt file.")
        return _table_of(folder, names, self.encoding, "" if folder == Path() else f"{folder.as_posix()}/")
