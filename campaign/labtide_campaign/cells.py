"""Reads the cells of a table as numbers or as names, and refuses to guess."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, Self

from labtide_campaign.errors import InvalidInput

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet takes text that starts so for a formula, unless an apostrophe stands before it."""

_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a fraction or a thousand
_RING = re.compile(r"^\S*[CcNn](\d)\S*[CcNn]\1\S*$")  # in SMILES, case tells benzene from cyclohexane
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:[,'’\s]\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[.'’\s]\d{3})+(?:,\d*)?"),
}


@dataclass(frozen=True)
class Column:
    """What a campaign expects of a column."""

    text: bool = False
    choices: Sequence[str] = ()
    unit: str = ""
    optional: bool = False
    alias: str = ""
    """Its heading in a table that has none of its own name."""
    lenient: bool = False
    """Whether a cell that can't be read gives the reason, as text, instead of an error for the whole table."""


class Percentage(float):
    """A workbook's cell that holds 0.71 and shows 71%. Its value is what it shows."""

    @classmethod
    def of(cls, fraction: float) -> Self:
        return cls(Decimal(repr(fraction)) * 100)

    @staticmethod
    @cache
    def is_format(number_format: str) -> bool:
        """A per cent sign that is quoted or escaped is only a label."""
        return "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format)

    def __str__(self) -> str:
        return f"{self:.15g}%"


def decimal_marks(cells: Iterable[Any], comma_likely: bool) -> str:
    """A point, a comma, both, or empty if no cell shows which."""
    written = [cell for cell in cells if isinstance(cell, str)]
    if not comma_likely and not any("," in cell for cell in written):
        return "."
    marks = set()
    for cell in written:
        number = re.sub(r"\D+$", "", cell.strip()[:60]).replace("−", "-")
        if not _EITHER.fullmatch(number) and (last := re.search(r"([.,])\d+(?:[eE][+-]?\d+)?$", number)):
            marks.add(last[1] if number.count(last[1]) == 1 else {".": ",", ",": "."}[last[1]])
    return "".join(sorted(marks))


@dataclass(frozen=True)
class NumberStyle:
    """How a table writes its numbers."""

    decimal: str
    hides_percentages: bool = False

    def read(self, cell: str, unit: str) -> float:
        text = cell.replace("−", "-").removesuffix(unit).strip()
        mark = self.decimal
        if len(mark) != 1:
            if _EITHER.fullmatch(text):
                raise ValueError("could be a fraction or thousands; use one decimal mark and no thousands separator")
            mark = "," if text.rfind(",") > text.rfind(".") else "."
        if _GROUPED[mark].fullmatch(text):
            text = re.sub(rf"[^\d{mark}+-]", "", text)
        try:
            return float("x" if "_" in text else text.replace(mark, "."))
        except ValueError:
            raise ValueError("is not a number") from None


def read_cells(
    cells: Sequence[Any], name: str, column: Column, style: NumberStyle, place: Callable[[int], str]
) -> list[Any]:
    """A column's values, with None for a blank. An unknown choice is left for the caller to judge."""
    read = _name_reader(column.choices) if column.text else _number_reader(column.unit, style)
    values: list[Any] = []
    for cell in cells:
        try:
            values.append(read(cell))
        except ValueError as error:
            values.append(f"{str(cell)[:80]!r} {error}")
            if not column.lenient:
                raise InvalidInput(f"{place(len(values) - 1)}, column {name}: {values[-1]}") from None
    return values


def _number_reader(unit: str, style: NumberStyle) -> Callable[[Any], float | None]:
    def read(cell: Any) -> float | None:
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            return None
        if isinstance(cell, Percentage) and "%" not in unit:
            raise ValueError("is a percentage, and the campaign's unit isn't %; format the cell as a number")
        try:
            plain = style.decimal == "." and "_" not in cell if isinstance(cell, str) else not isinstance(cell, bool)
            number = float(cell if plain else "x")
        except (TypeError, ValueError, OverflowError):
            number = style.read(str(cell).strip(), unit)
        if not math.isfinite(number):
            raise ValueError("is not a finite number")
        if style.hides_percentages and "%" in unit and not isinstance(cell, str) and 0 < abs(number) <= 1:
            raise ValueError(f"may be shown as {number:.0%}, which this format doesn't tell; save it as .xlsx or CSV")
        return number

    return read


def _name_reader(choices: Sequence[str]) -> Callable[[Any], str | None]:
    listed = set(choices)
    alike: dict[str | float, list[str]] = {}
    for choice in choices:  # by loose spelling, and by the number that a spreadsheet would make of it
        alike.setdefault(_loose(choice), []).append(choice)
        with contextlib.suppress(ValueError):
            alike.setdefault(float(choice), []).append(choice)

    def read(cell: Any) -> str | None:
        if isinstance(cell, date | time | timedelta):
            raise ValueError("is a date or a time; format the column as text, and type it again")
        if type(cell) in (int, float):
            if len(same := alike.get(cell, [])) > 1:
                raise ValueError(f"is a number, and could be {' or '.join(map(repr, same))}; give it as text")
            return same[0] if same else f"{cell:.15g}" if isinstance(cell, float) else str(cell)
        text = "" if cell is None else str(cell).strip()
        if text in listed or not text:
            return text or None
        if text.startswith("'") and text[1:].startswith(FORMULA_STARTS):
            text = text[1:]
        same = alike.get(_loose(text), [])
        return same[0] if len(same) == 1 else text

    return read


def _loose(name: str) -> str:
    if len(name) > 500 or _RING.search(name):
        return name
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
