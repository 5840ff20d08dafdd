"""A file as rows of cells, before anything is known of its header or its types."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from labtide_campaign.cells import Percentage
from labtide_campaign.errors import InvalidInput
from labtide_campaign.files import read_text

MAX_BYTES = 200 * 2**20

Row = Sequence[Any]


@dataclass(frozen=True)
class Grid:
    """One way to see a file: a sheet of a workbook, or a text split by one separator."""

    source: str
    rows: Callable[[], Iterator[Row]]
    separator: str = ""
    hides_percentages: bool = False
    """Whether a cell that shows 71% may come as a plain 0.71."""
    first_line: int = 1


def grids_of(path: Path) -> list[Grid]:
    """A workbook is known by its content, since instruments write text into files called `.xls`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InvalidInput(f"{path}: it is larger than {MAX_BYTES // 2**20} MiB")
        content = path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    zipped = content.startswith(b"PK\3\4")
    if zipped or content.startswith(b"\xd0\xcf\x11\xe0"):
        try:
            percentages = _has_percentages(content) if zipped else None
            sheets = (_formatted_sheets if percentages else _plain_sheets)(io.BytesIO(content))
        except Exception as error:  # a damaged workbook raises whatever its zip and XML layers do
            raise InvalidInput(f"{path}: not a readable workbook: {error}") from None
        return [
            Grid(f"{path} (sheet {name})", rows.__iter__, hides_percentages=percentages is None)
            for name, rows in sheets.items()
        ]
    text = read_text(path)
    if path.suffix.lower() == ".json":
        return [Grid(str(path), _json_rows(text, path).__iter__, first_line=0)]
    return [Grid(str(path), partial(_split, text, separator), separator) for separator in ",;\t|"]


def _split(text: str, separator: str) -> Iterator[Row]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _has_percentages(content: bytes) -> bool | None:
    """Whether an `.xlsx` workbook may have a cell formatted so. None for other kinds of workbook."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > 5 * MAX_BYTES:
            raise ValueError(f"it unpacks to more than {5 * MAX_BYTES // 2**20} MiB")
        if "xl/workbook.xml" not in archive.namelist():
            return None
        styles = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("styles.xml"))
    return bool(re.search(rb"numFmtId=.(?:9|10)\D|%", styles))


def _formatted_sheets(content: io.BytesIO) -> dict[str, list[Row]]:
    """Only openpyxl tells a cell's format, and it is ten times slower than calamine."""
    import openpyxl  # slow to import

    def value(cell: Any) -> Any:
        shown_as_percent = type(cell.value) in (int, float) and Percentage.is_format(cell.number_format)
        return Percentage.of(cell.value) if shown_as_percent else cell.value

    sheets: dict[str, list[Row]] = {}
    with warnings.catch_warnings(action="ignore"):  # about features that it couldn't save again
        for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs state a wrong size
            sheets[sheet.title] = [[value(cell) for cell in row] for row in sheet.iter_rows()]
    return sheets


def _plain_sheets(content: io.BytesIO) -> dict[str, list[Row]]:
    from python_calamine import CalamineWorkbook, CellError

    book = CalamineWorkbook.from_filelike(content)
    return {
        name: [
            [cell.value if isinstance(cell, CellError) else cell for cell in row]
            for row in book.get_sheet_by_name(name, load_merged_cells=False).to_python(False, preserve_errors=True)
        ]
        for name in book.sheet_names
    }


def _json_rows(text: str, path: Path) -> list[Row]:
    try:
        rows = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path}: not valid JSON: {error}") from None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InvalidInput(f"{path}: expected a list of rows, each an object")
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [names, *([row.get(name) for name in names] for row in rows)]
