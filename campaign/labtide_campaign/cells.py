"""Reads the cells of a table as numbers or as names, and refuses to guess."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class NumberStyle:
    """A table's decimal mark: a point, a comma, both, or empty if no cell shows which."""

    decimal: str

    @classmethod
    def of(cls, cells: Iterable[Any]) -> Self:
        written = [cell for cell in cells if isinstance(cell, str)]
        if not any("," in cell for cell in written):
            return cls(".")
        marks = set()
        for cell in written:
            number = cell.strip("% ")
            if not _EITHER.fullmatch(number) and (last := re.search(r"([.,])\d+(?:[eE][+-]?\d+)?$", number)):
                marks.add(last[1] if number.count(last[1]) == 1 else {".": ",", ",": "."}[last[1]])
        return cls("".join(sorted(marks)))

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
    try:
        for cell in cells:
            values.append(read(cell))
    except ValueError as error:
        raise InvalidInput(f"{place(len(values))}, column {name}: {str(cells[len(values)])[:80]!r} {error}") from None
    return values


def _number_reader(unit: str, style: NumberStyle) -> Callable[[Any], float | None]:
    def read(cell: Any) -> float | None:
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            return None
        try:
            number = float(cell if style.decimal == "." or not isinstance(cell, str) else "x")
        except (TypeError, ValueError, OverflowError):
            number = style.read(str(cell).strip(), unit)
        if not math.isfinite(number):
            raise ValueError("is not a finite number")
        return number

    return read


def _name_reader(choices: Sequence[str]) -> Callable[[Any], str | None]:
    listed = set(choices)
    loosely: dict[str, list[str]] = {}
    for choice in choices:
        loosely.setdefault(_loose(choice), []).append(choice)

    def read(cell: Any) -> str | None:
        text = "" if cell is None else f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()
        if text in listed or not text:
            return text or None
        if text.startswith("'") and text[1:].startswith(FORMULA_STARTS):
            text = text[1:]
        alike = loosely.get(_loose(text), [])
        return alike[0] if len(alike) == 1 else text

    return read


def _loose(name: str) -> str:
    if _RING.search(name):
        return name
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
