"""What Calamine does not tell of an .xlsx file: which formulas have no result, and how much text it would unpack."""

import re
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

FORMULA_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)><f\b(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*))?')
SHARED_TEXT, SHARED_CELL = re.compile(rb"(?s)<si\b[^>]*/>|<si\b.*?</si>"), re.compile(rb't="s"[^>]*><v>(\d+)')
LONG = 200  # bytes. Shorter texts cannot take many times the room that their cells take in the file.


def long_text_size(path: Path) -> int:
    """Over all cells. A workbook stores a text once, however many have it."""
    if not is_zipfile(path):
        return 0
    with ZipFile(path) as archive:
        if "xl/sharedStrings.xml" not in archive.namelist():
            return 0
        sizes = (len(found[0]) for found in SHARED_TEXT.finditer(archive.read("xl/sharedStrings.xml")))
        long = {str(number).encode(): size for number, size in enumerate(sizes) if size > LONG}
        sheets = [name for name in archive.namelist() if long and name.startswith("xl/worksheets/")]
        return sum(long.get(cell[1], 0) for name in sheets for cell in SHARED_CELL.finditer(archive.read(name)))


def unsaved_formulas(path: Path, sheet: str) -> list[tuple[int, int]]:
    """The row and column of each, from 0. Calamine reads them as empty, or as 0."""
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
