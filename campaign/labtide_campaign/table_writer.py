"""The one writer of tables: CSV, TSV, Excel and JSON. Numbers keep every digit, and text never becomes a formula."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from labtide_campaign.cells import FORMULA_STARTS
from labtide_campaign.errors import InvalidInput
from labtide_campaign.files import check_suffix, write_whole
from labtide_campaign.text import printable

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".json")

Rows = Sequence[Mapping[str, Any]]
"""None is a blank cell."""


def write_table(path: Path, rows: Rows, names: Sequence[str] = ()) -> None:
    """In the format that the suffix names, and in one step. `names` heads a table that has no rows."""
    check_writable(path)
    match path.suffix.lower():
        case ".xlsx":
            content = _as_workbook(_lines(rows, names))
        case ".json":
            content = ("[" + ",\n ".join(json.dumps(row, ensure_ascii=False) for row in rows) + "]\n").encode()
        case suffix:
            text = as_csv(rows, names, "," if suffix == ".csv" else "\t")
            content = text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel knows UTF-8 only by its mark
    write_whole(path, content)


def check_writable(path: Path) -> None:
    """Refuse a name that `write_table` can't use, before the work that is to go there."""
    check_suffix(path, *SUFFIXES)
    if not path.parent.is_dir():
        raise InvalidInput(f"{path}: can't be written: there is no folder {path.parent}")


def as_csv(rows: Rows, names: Sequence[str] = (), separator: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell for cell in line]
        for line in _lines(rows, names)
    )
    return text.getvalue()


def _lines(rows: Rows, names: Sequence[str]) -> list[list[Any]]:
    """The header and the rows, each on one line and free of control characters."""
    header = list(dict.fromkeys(name for row in rows for name in row) or names)
    return [
        [printable(cell).strip() if isinstance(cell, str) and not cell.isprintable() else cell for cell in line]
        for line in (header, *(map(row.get, header) for row in rows))
    ]


def _as_workbook(lines: list[list[Any]]) -> bytes:
    from xlsxwriter import Workbook  # slow to import

    with Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet("experiments")
        sheet.freeze_panes(1, 0)
        sheet.set_row(0, None, book.add_format({"bold": True}))
        for at, column in enumerate(zip(*lines[:50], strict=True)):
            sheet.set_column(at, at, min(max(10, *(len(str(cell)) + 2 for cell in column)), 32))
        for row, line in enumerate(lines):
            for at, cell in enumerate(line):
                if isinstance(cell, str):
                    if cell:  # XlsxWriter takes <r>…</r> for its own markup; the reader drops the space
                        sheet.write_string(row, at, f"{cell} " if cell.endswith("</r>") else cell)
                elif isinstance(cell, float):
                    sheet.write_number(row, at, _EveryDigit(cell))
                elif cell is not None:
                    sheet.write(row, at, cell)
    return content.getvalue()


class _EveryDigit(float):
    """XlsxWriter formats a number with 16 digits, and a float can need 17."""

    def __format__(self, _: str) -> str:
        return repr(self)
