"""The one reader of users' tables: CSV, TSV, workbooks and JSON, read by the campaign's declared types."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labtide_campaign.cells import Column, NumberStyle, decimal_marks, read_cells
from labtide_campaign.errors import InvalidInput, suggest
from labtide_campaign.grids import Grid, Row, grids_of

MAX_ROWS = 200_000
HEADER_WITHIN = 50
"""Rows of titles and notes that may stand above the header."""

Table = dict[str, list[Any]]
"""Columns of equal length. A blank cell is None."""

_SUMMARY = re.compile(r"\s*(?:(?:grand |sub ?)?totals?|sum|mean|average|avg|median|std\.? ?dev)[.:\s]*", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    """A table, and where in its file each row stands."""

    table: Table
    source: str
    lines: Sequence[int]

    def rows(self) -> list[dict[str, Any]]:
        return rows_of(self.table)

    def only(self, rows: Sequence[int]) -> "Sheet":
        table = {name: [column[row] for row in rows] for name, column in self.table.items()}
        return Sheet(table, self.source, [self.lines[row] for row in rows])

    def place(self, row: int) -> str:
        return f"{self.source}: row {self.lines[row]}" if self.source else f"row {self.lines[row]}"


def rows_of(table: Table) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def from_memory(data: Any, columns: Mapping[str, Column]) -> Sheet:
    """A list of rows, or a mapping of columns. What isn't asked for is left out."""
    if isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        names = [*(name for name in columns if not columns[name].optional), *(name for row in data for name in row)]
        data = {name: [row.get(name) for row in data] for name in dict.fromkeys(names)}
    if not isinstance(data, Mapping) or not all(isinstance(cells, list | tuple) for cells in data.values()):
        raise InvalidInput("expected the name of a file, or a list of rows")
    for name, column in columns.items():
        if name not in data and not column.optional:
            raise InvalidInput(f"there is no column {name!r}")
    keys = {name: name if name in data else column.alias for name, column in columns.items()}
    cells = {name: data[key] for name, key in keys.items() if key and key in data}
    if len(lengths := set(map(len, cells.values()))) > 1:
        raise InvalidInput("the columns differ in length")
    return _typed(cells, columns, "", range(1, lengths.pop() + 1), NumberStyle(decimal="."))


def read_table(path: Path, columns: Mapping[str, Column], decimal: str = "") -> Sheet:
    """The named columns of a file. Other columns, empty rows and rows above the header are skipped.

    Without `decimal`, the decimal mark is the one that the table's numbers show.
    """
    try:
        grid, start, header = _find_header(path, columns)
        positions = _positions(header, columns, f"{grid.source}: row {start + grid.first_line}")
        body = _body(grid, start, header, {at for name, at in positions.items() if not columns[name].text})
    except csv.Error as error:
        raise InvalidInput(f"{path}: not a readable table: {error}") from None
    cells = {name: [row[at] if at < len(row) else None for row in body.values()] for name, at in positions.items()}
    _refuse_summaries(grid, body, {choice for column in columns.values() for choice in column.choices})
    numbers = itertools.chain.from_iterable(cells[name] for name in cells if not columns[name].text)
    style = NumberStyle(decimal or decimal_marks(numbers, _comma_likely(grid, body)), grid.hides_percentages)
    return _typed(cells, columns, grid.source, list(body), style)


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


def _find_header(path: Path, columns: Mapping[str, Column]) -> tuple[Grid, int, Row]:
    wanted = {_fold(name) for name, column in columns.items() if not column.optional}
    units = {column.unit for column in columns.values()}
    found = []
    for grid in grids_of(path):
        top = list(itertools.islice(grid.rows(), HEADER_WITHIN)) or [[]]
        matches = [len(wanted & {name for cell in row for name, _ in _spellings(cell, units)}) for row in top]
        start = matches.index(max(matches))
        found.append((max(matches), len(top[start]), grid, start, top[start]))
    if len(complete := {grid.source for matches, _, grid, *_ in found if matches == len(wanted)}) > 1:
        raise InvalidInput(
            f"several sheets have these columns: {', '.join(sorted(complete))}; save one as its own file"
        )
    if not found:
        raise InvalidInput(f"{path}: it has no sheet")
    return max(found, key=lambda reading: reading[:2])[2:]


def _positions(header: Row, columns: Mapping[str, Column], place: str) -> dict[str, int]:
    positions = {}
    case_matters = len({_fold(name) for name in columns}) < len(columns)
    units = {column.unit for column in columns.values()}
    headings = [_text(cell).lstrip("'") for cell in header]
    spelt: dict[str, list[tuple[int, str]]] = {}
    for at, heading in enumerate(headings):
        for spelling, unit in _spellings(heading, units):
            spelt.setdefault(spelling, []).append((at, unit))
    for name, column in columns.items():
        matches = [
            (at, unit)
            for at, unit in spelt.get(_fold(name), ())
            if (headings[at] == name or headings[at] not in columns)
            and (not case_matters or headings[at].startswith(name))
        ]
        if not matches and column.alias:
            matches = spelt.get(_fold(column.alias), [])[:1]
        if len(matches) > 1:
            raise InvalidInput(f"{place}: {len(matches)} columns could be {name!r}; rename the others")
        if matches:
            positions[name], unit = matches[0]
            if unit and column.unit and _plain_unit(unit) != _plain_unit(column.unit):
                raise InvalidInput(f"{place}: {name} is in {unit} here, but in {column.unit} in the campaign")
        elif not column.optional:
            raise InvalidInput(f"{place}: there is no column {name!r}; {suggest(name, filter(None, headings))}")
    return positions


def _body(grid: Grid, start: int, header: Row, numeric: set[int]) -> dict[int, Row]:
    """The rows under the header, by line, without empty ones and repeats of the header."""
    body: dict[int, Row] = {}
    width = len(header)
    for line, row in itertools.islice(enumerate(grid.rows(), grid.first_line), start + 1, None):
        if row != header and any(map(_text, row)):
            body[line] = row
            if len(body) > MAX_ROWS:
                break
    if not grid.separator:
        return body
    some_fit = any(len(row) == width for row in body.values())
    for line, row in body.items():
        if len(row) > width and (any(map(_text, row[width:])) or (some_fit and _shifted(row, width, numeric))):
            raise InvalidInput(
                f"{grid.source}: row {line}: it has more cells than the header; is a separator unquoted?"
            )
        if any(_swallowed_a_row(cell, grid.separator, width) for cell in row if "\n" in cell or "\r" in cell):
            raise InvalidInput(f"{grid.source}: row {line}: a quote is left open, and takes in the next row")
    return body


def _shifted(row: Row, width: int, numeric: set[int]) -> bool:
    """Whether a stray separator, such as a decimal comma, may have pushed a number into a last column of notes."""
    return width - 1 not in numeric and row[width - 1].strip()[:1].isdigit()


def _swallowed_a_row(cell: str, separator: str, width: int) -> bool:
    return width > 1 and cell.count(separator) >= width - 1


def _comma_likely(grid: Grid, body: Mapping[int, Row]) -> bool:
    """Whether the file comes from where 1.250 is a thousand and a quarter, by its separator or its other columns."""
    cells = (cell for row in itertools.islice(body.values(), 1000) for cell in row if isinstance(cell, str))
    return grid.separator == ";" or any(re.fullmatch(r"\s*-?\d+,\d+\s*", cell) for cell in cells)


def _refuse_summaries(grid: Grid, body: Mapping[int, Row], choices: set[str]) -> None:
    """A row of totals or means at the foot would pass for a result."""
    for line, row in list(body.items())[-5:]:
        title = next(filter(None, map(_text, row)))
        if _SUMMARY.fullmatch(title) and title not in choices:
            raise InvalidInput(f"{grid.source}: row {line}: {title!r} looks like a summary of the others; remove it")


def _spellings(heading: Any, units: Iterable[str]) -> Iterable[tuple[str, str]]:
    """The names that a heading may stand for, each with the unit that it then states."""
    text = _text(heading).lstrip("'")
    yield _fold(text), ""
    if len(text) > 600:
        return
    if with_unit := re.fullmatch(r"(.+?)\s*[\[(]([^\[\]()]*)[\])]", text, re.DOTALL):
        yield _fold(with_unit[1]), with_unit[2].strip()
    elif (with_unit := re.fullmatch(r"(.+?)\s*[/,\s_]\s*(\S+)", text)) and with_unit[2] in units:
        yield _fold(with_unit[1]), with_unit[2]


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold())


def _plain_unit(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit.replace("º", "°")).replace(" ", "")
