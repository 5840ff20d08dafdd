"""The one reader of users' tables: CSV, TSV and workbooks, read by the campaign's declared types."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labtide_campaign.cells import Column, NumberStyle, read_cells
from labtide_campaign.errors import InvalidInput, suggest
from labtide_campaign.files import read_text

MAX_ROWS = 200_000
HEADER_WITHIN = 50
"""Rows of titles and notes that may stand above the header."""

Table = dict[str, list[Any]]
"""Columns of equal length. A blank cell is None."""

_Rows = Callable[[], Iterator[Sequence[Any]]]


@dataclass(frozen=True)
class Sheet:
    """A table, and where in its file each row stands."""

    table: Table
    source: str
    lines: Sequence[int]

    def rows(self) -> list[dict[str, Any]]:
        return rows_of(self.table)

    def place(self, row: int) -> str:
        return f"{self.source}: row {self.lines[row]}" if self.source else f"row {self.lines[row]}"


def rows_of(table: Table) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def from_memory(data: Any, columns: Mapping[str, Column]) -> Sheet:
    """A list of rows, or a mapping of columns. What isn't asked for is left out."""
    if isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        data = {name: [row.get(name) for row in data] for name in columns}
    if not isinstance(data, Mapping) or not all(isinstance(cells, list | tuple) for cells in data.values()):
        raise InvalidInput("expected the name of a file, or a list of rows")
    for name, column in columns.items():
        if name not in data and not column.optional:
            raise InvalidInput(f"there is no column {name!r}")
    cells = {name: data[name] for name in columns if name in data}
    if len(lengths := set(map(len, cells.values()))) > 1:
        raise InvalidInput("the columns differ in length")
    return _typed(cells, columns, "", range(1, lengths.pop() + 1), NumberStyle(decimal="."))


def read_table(path: Path, columns: Mapping[str, Column]) -> Sheet:
    """The named columns of a file. Other columns, empty rows and rows above the header are skipped."""
    try:
        source, rows, start, header = _find_header(path, columns)
        positions = _positions(header, columns, f"{source}: row {start + 1}")
        lines, body = [], []
        for line, row in itertools.islice(enumerate(rows(), 1), start + 1, None):
            if list(row) == list(header) or not any(str(cell).strip() for cell in row):
                continue
            if any(str(cell).strip() for cell in row[len(header) :]):
                raise InvalidInput(f"{source}: row {line}: it has more cells than the header; is a separator unquoted?")
            lines.append(line)
            body.append(row)
            if len(body) > MAX_ROWS:
                break
    except csv.Error as error:
        raise InvalidInput(f"{path}: not a readable table: {error}") from None
    cells = {name: [row[at] if at < len(row) else "" for row in body] for name, at in positions.items()}
    numeric = (cells[name] for name in cells if not columns[name].text)
    return _typed(cells, columns, source, lines, NumberStyle.of(itertools.chain.from_iterable(numeric)))


def _typed(
    cells: Mapping[str, Sequence[Any]],
    columns: Mapping[str, Column],
    source: str,
    lines: Sequence[int],
    style: NumberStyle,
) -> Sheet:
    if len(lines) > MAX_ROWS:
        raise InvalidInput(f"{source or 'the table'} has more than {MAX_ROWS:,} rows")
    sheet = Sheet({}, source, lines)
    for name, column in cells.items():
        sheet.table[name] = read_cells(column, name, columns[name], style, sheet.place)
    return sheet


def _readings(path: Path) -> dict[tuple[str, str], _Rows]:
    """The ways to see the file as rows: each sheet of a workbook, or each separator of a text."""
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            book = CalamineWorkbook.from_path(path)
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
        except (CalamineError, OSError) as error:
            raise InvalidInput(f"{path}: not a readable workbook: {error}") from None
        return {(f"{path} (sheet {name})", ""): rows.__iter__ for name, rows in sheets.items()}
    text = read_text(path)

    def split_by(separator: str) -> _Rows:
        return lambda: csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)

    return {(str(path), separator): split_by(separator) for separator in ",;\t|"}


def _find_header(path: Path, columns: Mapping[str, Column]) -> tuple[str, _Rows, int, Sequence[Any]]:
    wanted = {_fold(name) for name, column in columns.items() if not column.optional}
    found = []
    for (source, _), rows in _readings(path).items():
        top = list(itertools.islice(rows(), HEADER_WITHIN)) or [[]]
        matches = [len(wanted & {name for cell in row for name, _ in _spellings(cell)}) for row in top]
        start = matches.index(max(matches))
        found.append((max(matches), len(top[start]), source, rows, start, top[start]))
    complete = {source for matches, _, source, *_ in found if matches == len(wanted)}
    if len(complete) > 1:
        raise InvalidInput(
            f"several sheets have these columns: {', '.join(sorted(complete))}; save one as its own file"
        )
    return max(found, key=lambda reading: reading[:2])[2:]


def _positions(header: Sequence[Any], columns: Mapping[str, Column], place: str) -> dict[str, int]:
    positions = {}
    case_matters = len({_fold(name) for name in columns}) < len(columns)
    for name, column in columns.items():
        matches = [
            (at, unit)
            for at, cell in enumerate(header)
            for spelling, unit in _spellings(cell)
            if spelling == _fold(name) and (not case_matters or str(cell).strip().startswith(name))
        ]
        if len(matches) > 1 and not column.optional:
            raise InvalidInput(f"{place}: {len(matches)} columns could be {name!r}; rename the others")
        if matches:
            positions[name], unit = matches[-1]
            if unit and column.unit and unit.replace(" ", "") != column.unit.replace(" ", ""):
                raise InvalidInput(f"{place}: {name} is in {unit} here, but in {column.unit} in the campaign")
        elif not column.optional:
            headings = [str(cell).strip() for cell in header if str(cell).strip()]
            raise InvalidInput(f"{place}: there is no column {name!r}; {suggest(name, headings)}")
    return positions


def _spellings(heading: Any) -> Iterable[tuple[str, str]]:
    """The names that a heading may stand for, each with the unit that it then states."""
    text = str(heading).strip().lstrip("'")
    yield _fold(text), ""
    if with_unit := re.fullmatch(r"(.+?)\s*[\[(]([^\[\]()]*)[\])]", text):
        yield _fold(with_unit[1]), with_unit[2].strip()


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.casefold())
