"""Reads a sheet of an Excel file with Calamine, and looks into the XML for unsaved formulas and the size of texts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from steadfit.data.read.tables.layout import TOP_ROWS, names_all, table_from_rows
from steadfit.data.read.tables.opening import unpacked, unreadable
from steadfit.data.read.tables.table import UNSAVED_FORMULA, Table, cell_text, check_size, check_text_size
from steadfit.errors import UserError, suggest
from steadfit.inputs.table.names import canonical

FORMULA_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)><f\b(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*))?')
SHARED_TEXT, SHARED_CELL = re.compile(rb"(?s)<si\b[^>]*/>|<si\b.*?</si>"), re.compile(rb't="s"[^>]*><v>(\d+)')
LONG = 200  # bytes. Shorter texts cannot take many times the room that their cells take in the file.


def read_excel(path: Path, wanted: str | None, expected: Sequence[str], header: bool) -> Table:
    try:
        with unpacked(path) as plain:
            return _read_sheet(plain, path, wanted, expected, header)
    except CalamineError as error:
        raise unreadable(path, error) from error


def _read_sheet(plain: Path, path: Path, wanted: str | None, expected: Sequence[str], header: bool) -> Table:
    check_text_size(str(path), _long_text_size(plain))
    with CalamineWorkbook.from_path(plain) as book:
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if wanted is None:
            names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        else:
            names = [sheet.name for sheet in sheets if canonical(sheet.name) == canonical(wanted)]
        if not names:
            raise UserError(f'{path} has no `sheet` "{wanted or ""}". {suggest(wanted or "", book.sheet_names)}')
        sheet = _best_sheet((book.get_sheet_by_name(name, load_merged_cells=True) for name in names), expected)
        table_name = f'{path}, sheet "{sheet.name}"' if len(sheets) > 1 else str(path)
        check_size(table_name, sheet.total_height, sheet.total_width + 1)
        rows = _sheet_rows(sheet, unsaved=_unsaved_formulas(plain, sheet.name))
        table = table_from_rows(rows, table_name, "excel", expected, header)
    return replace(table, sheet=sheet.name if len(names) > 1 else None)


def _best_sheet(sheets: Iterable[CalamineSheet], expected: Sequence[str]) -> CalamineSheet:
    """Returns the first sheet with the expected columns, which passes over a cover sheet, or else the largest."""
    others = []
    for sheet in sheets:
        if names_all(list(_sheet_rows(sheet, TOP_ROWS)), expected):
            return sheet
        others.append(sheet)
    return max(others, key=lambda sheet: sheet.height * sheet.width)


def _sheet_rows(
    sheet: CalamineSheet, count: int | None = None, unsaved: Iterable[tuple[int, int]] = ()
) -> Iterator[list[str]]:
    rows = sheet.to_python(skip_empty_area=False, nrows=count)
    for row_index, column in unsaved:
        if row_index < len(rows) and column < len(rows[row_index]):
            rows[row_index][column] = UNSAVED_FORMULA
    # A cell that is merged downwards holds its value once, but means it for every row.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return ([cell_text(value) for value in row] for row in rows)


def _long_text_size(path: Path) -> int:
    """Adds up the long texts of all cells. A workbook stores each once, so the file's size does not show it."""
    if not is_zipfile(path):
        return 0
    with ZipFile(path) as archive:
        if "xl/sharedStrings.xml" not in archive.namelist():
            return 0
        sizes = (len(found[0]) for found in SHARED_TEXT.finditer(archive.read("xl/sharedStrings.xml")))
        long = {str(number).encode(): size for number, size in enumerate(sizes) if size > LONG}
        sheets = [name for name in archive.namelist() if long and name.startswith("xl/worksheets/")]
        return sum(long.get(cell[1], 0) for name in sheets for cell in SHARED_CELL.finditer(archive.read(name)))


def _unsaved_formulas(path: Path, sheet: str) -> list[tuple[int, int]]:
    """Returns the row and column, from 0, of each formula with no result. Calamine reads it as empty, or as 0."""
    if not is_zipfile(path):
        return []
    with ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entry = next(entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
        link_id = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
        content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    formulas = FORMULA_CELL.findall(content)
    # XlsxWriter saves 0 as every result, and asks the spreadsheet to recalculate.
    placeholders = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None and all(f[3] == b"0" for f in formulas)
    return [
        (int(row) - 1, sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1])) - 1)
        for letters, row, attributes, result in formulas
        if placeholders or not (result or b't="str"' in attributes)  # an empty text is a result
    ]
