"""Plots as SVG. A page needs dozens within milliseconds, in the scheduler's process, which rules out matplotlib."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from markupsafe import Markup, escape

ACCENT, MUTED, WARM, INK, RULE = "#0b7285", "#97a3ad", "#d9480f", "#52606b", "#e4e9ed"
WIDTH = 400


class Svg(Markup):
    """A notebook shows it as a picture."""

    def _repr_svg_(self) -> str:
        return str(self)


def tag(name: str, *content: str, **attributes: object) -> Markup:
    """Everything that isn't `Markup` is escaped."""
    listed = "".join(
        ' {}="{}"'.format(key.replace("_", "-"), round(value, 1) if isinstance(value, float) else escape(value))
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{listed}>{''.join(map(escape, content))}</{name}>")


def picture(title: str, height: float, parts: Sequence[Markup]) -> Svg:
    style = {"font_family": "system-ui, sans-serif", "font_size": 13, "fill": INK, "role": "img", "aria_label": title}
    box = {"viewBox": f"0 0 {WIDTH} {height:.0f}", "width": WIDTH, "height": round(height)}
    return Svg(tag("svg", *parts, xmlns="http://www.w3.org/2000/svg", **box, **style))


def label(text: str, x: float, y: float, anchor: str = "middle", most: int = 56, **attributes: object) -> Markup:
    shown = [text] if len(text) <= most else [text[: most - 1] + "…", tag("title", text)]
    return tag("text", *shown, x=x, y=y, text_anchor=anchor, **attributes)


@dataclass(frozen=True)
class Scale:
    title: str
    low: float
    high: float
    log: bool = False
    whole: bool = False

    @classmethod
    def around(cls, title: str, values: Sequence[float]) -> Self:
        low, high = (max(-1e300, min(values)), min(1e300, max(values))) if values else (0, 1)
        margin = 0.06 * max(high - low, 1e-9 * abs(high)) or 1
        return cls(title, low - margin, high + margin)

    def share(self, value: float) -> float:
        low, high, value = map(math.log if self.log else float, (self.low, self.high, value))
        return min(1.0, max(0.0, (value - low) / ((high - low) or 1)))

    def ticks(self) -> list[float]:
        if self.log and self.high >= 100 * self.low:
            powers = range(math.ceil(math.log10(self.low) - 1e-9), math.floor(math.log10(self.high) + 1e-9) + 1)
            return [10.0**power for power in powers[:: len(powers) // 6 + 1]]
        rough = max((self.high - self.low) / 5.5, 1 if self.whole else 1e-300)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        return [n * step for n in range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)]


class Plot:
    """Without a scale on `y`, it has a row for each name, and a mark's y is its row's number."""

    def __init__(self, x: Scale, y: Scale | Sequence[str]) -> None:
        self._x, self._y, self._parts = x, y, list[Markup]()
        self._left, self._bottom = (70.0, 196.0) if isinstance(y, Scale) else (136.0, 8.0 + 22 * len(y))
        for tick in x.ticks():
            at = self._across(tick)
            self._parts.append(tag("line", x1=at, x2=at, y1=8, y2=self._bottom, stroke=RULE))
            self._parts.append(label(_tick(tick), at, self._bottom + 17))
        self._parts.append(label(x.title, (self._left + WIDTH - 18) / 2, self._bottom + 37, most=40))
        if not isinstance(y, Scale):
            self._parts += [label(name, self._left - 8, self._down(n) + 4, "end", 18) for n, name in enumerate(y)]
            return
        for tick in y.ticks():
            at = self._down(tick)
            self._parts.append(tag("line", x1=self._left, x2=WIDTH - 18, y1=at, y2=at, stroke=RULE))
            self._parts.append(label(_tick(tick), self._left - 6, at + 4, "end"))
        self._parts.append(label(y.title, -self._bottom / 2 - 8, 13, most=30, transform="rotate(-90)"))

    def line(self, points: Sequence[tuple[float, float]], colour: str = ACCENT, width: int = 2) -> None:
        self._parts.append(tag("polyline", points=self._path(points), fill="none", stroke=colour, stroke_width=width))

    def area(self, points: Sequence[tuple[float, float]]) -> None:
        self._parts.append(tag("polygon", points=self._path(points), fill=ACCENT, opacity="0.15"))

    def dots(self, points: Sequence[tuple[float, float]], colour: str = ACCENT, size: int = 7) -> None:
        """One path, with one dot for all that fall on a pixel, so that thousands stay small."""
        spots = dict.fromkeys(f"M{self._across(x):.0f} {self._down(y):.0f}h0" for x, y in points)
        self._parts.append(tag("path", d="".join(spots), stroke=colour, stroke_width=size, stroke_linecap="round"))

    def done(self, title: str) -> Svg:
        return picture(title, self._bottom + 44, self._parts)

    def _across(self, x: float) -> float:
        return self._left + self._x.share(x) * (WIDTH - 18 - self._left)

    def _down(self, y: float) -> float:
        return self._bottom - self._y.share(y) * (self._bottom - 8) if isinstance(self._y, Scale) else 19.0 + 22 * y

    def _path(self, points: Sequence[tuple[float, float]]) -> str:
        return " ".join(f"{self._across(x):.1f},{self._down(y):.1f}" for x, y in points)


def _tick(value: float) -> str:
    return f"{value + 0.0:.7g}"
