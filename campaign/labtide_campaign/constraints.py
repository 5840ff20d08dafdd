"""Reads constraints such as `a + 2 * b <= 10`. The text is parsed, and never run."""

import ast
import math
import re
from collections.abc import Collection
from dataclasses import dataclass

from labtide_campaign.errors import InvalidInput, suggest

MAX_LENGTH = 4000

_Terms = dict[str, float]
"""A linear expression: a coefficient for each name, and the constant under the empty name."""


@dataclass(frozen=True)
class Linear:
    """Σ coefficient × value is at most `bound`, or equals it."""

    text: str
    coefficients: dict[str, float]
    bound: float
    equality: bool = False
    strict: bool = False


@dataclass(frozen=True)
class IngredientLimit:
    """At most `most` of these parameters differ from 0."""

    text: str
    names: tuple[str, ...]
    most: int


def parse(text: str, names: Collection[str]) -> list[Linear | IngredientLimit]:
    """The constraints in `text`: more than one if it is a chain such as `1 <= a + b <= 2`."""
    try:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
        return _Parser(text, names).constraints()
    except (SyntaxError, RecursionError, MemoryError):
        raise InvalidInput(f"{text[:80]!r} is not a constraint such as 'a + 2 * b <= 10'") from None
    except (ValueError, OverflowError) as error:
        raise InvalidInput(f"{text[:80]!r}: {error}") from None


class _Parser:
    def __init__(self, text: str, names: Collection[str]) -> None:
        self.text = text
        # A name may be a Python keyword ("yield") or hold spaces, so each is swapped for a plain symbol.
        symbols = {name: f"_v{position}_" for position, name in enumerate(names)}
        self.names = {symbol: name for name, symbol in symbols.items()}
        any_name = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
        source = re.sub(rf"(?<![\w.])(?:{any_name})(?!\w)", lambda found: symbols[found[0]], text)
        source = re.sub(r"(?<![<>=!])=(?!=)", "==", source.replace("≤", "<=").replace("≥", ">="))
        self.tree = ast.parse(source.strip(), mode="eval").body

    def constraints(self) -> list[Linear | IngredientLimit]:
        match self.tree:
            case ast.Compare(ast.Call(ast.Name("ingredients"), arguments, []), [ast.LtE()], [ast.Constant(int(most))]):
                if most < 1 or not arguments:
                    raise ValueError("it must allow at least one ingredient")
                return [IngredientLimit(self.text, tuple(dict.fromkeys(map(self._name, arguments))), most)]
            case ast.Compare(first, operators, others):
                sides = [self._terms(side) for side in (first, *others)]
                return [self._compare(*link) for link in zip(sides, operators, sides[1:], strict=False)]
        raise ValueError("it compares nothing; use <=, >= or ==")

    def _compare(self, left: _Terms, operator: ast.cmpop, right: _Terms) -> Linear:
        if isinstance(operator, ast.Gt | ast.GtE):
            left, right = right, left
        elif not isinstance(operator, ast.Lt | ast.LtE | ast.Eq):
            raise ValueError("use <=, >=, <, > or ==; to rule out one value, use forbid")
        terms = _add(left, right, -1)
        if not all(map(math.isfinite, terms.values())):
            raise ValueError("its numbers must be finite")
        coefficients = {name: factor for name, factor in terms.items() if name and factor}
        if not coefficients:
            raise ValueError("it depends on no parameter and no result")
        equality, strict = isinstance(operator, ast.Eq), isinstance(operator, ast.Lt | ast.Gt)
        return Linear(self.text, coefficients, -terms.get("", 0.0), equality, strict)

    def _terms(self, node: ast.expr) -> _Terms:
        match node:
            case ast.Constant(int(number) | float(number)):
                return {"": float(number)}
            case ast.Name():
                return {self._name(node): 1.0}
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return _add({}, self._terms(operand), -1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                return _add(self._terms(left), self._terms(right), -1 if isinstance(sign, ast.Sub) else 1)
            case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
                terms, factor = self._terms(left), self._terms(right)
                if isinstance(operator, ast.Mult) and set(terms) == {""}:
                    terms, factor = factor, terms
                if set(factor) == {""} and isinstance(operator, ast.Mult):
                    return _add({}, terms, factor[""])
                if set(factor) == {""} and factor[""]:
                    return _add({}, terms, 1 / factor[""])
        raise ValueError("it must be linear, a sum of names times numbers, or read 'ingredients(a, b, c) <= 2'")

    def _name(self, node: ast.expr) -> str:
        word = ast.unparse(node)
        if word not in self.names:
            raise ValueError(f"unknown name {word!r}; {suggest(word, self.names.values())}")
        return self.names[word]


def _add(left: _Terms, right: _Terms, factor: float) -> _Terms:
    return {name: left.get(name, 0.0) + factor * right.get(name, 0.0) for name in left | right}
