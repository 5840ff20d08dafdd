"""The templates, and the words and number formats that they share."""

import base64
import hashlib
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from labtide_campaign.experiments import Experiment, Origin
from labtide_campaign.text import age
from labtide_scheduler.pages import figures

STYLE, SCRIPT = (Markup((files(__package__) / name).read_text("utf-8")) for name in ("page.css", "page.js"))

_CHOSEN = {
    Origin.OPENING: "It is part of the opening design, which spreads experiments out until there is a model.",
    Origin.ADVICE: "It opens the campaign in a region that an adviser named.",
    Origin.MODEL: "The model expected it to improve most on the best result, given what else was running.",
    Origin.SELECTED: "The LLM selected it from the model's shortlist.",
    Origin.FALLBACK: "The model couldn't be used, so it was placed far from the experiments so far.",
    Origin.IMPORTED: "It was done elsewhere, and imported.",
    Origin.OPERATOR: "An operator queued or edited it.",
    Origin.CONTROL: "It repeats reference conditions, to check the instrument. The model doesn't learn from it.",
    Origin.RECOVERED: "It began after the backup from which this lab was restored. Only its report is known.",
}


def policy(*, live: bool) -> str:
    """The Content-Security-Policy: our own style and script, and nothing from anywhere else."""

    def digest(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    rules = f"default-src 'none'; style-src {digest(STYLE)}; img-src data:; base-uri 'none'; form-action 'none'"
    return rules + f"; script-src {digest(SCRIPT)}; connect-src 'self'; frame-ancestors 'none'" * live


def compile_templates() -> None:
    """Or the first reader of each page would halt dispatch while that is done."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(template: str, **context: Any) -> str:
    return "".join(pieces(template, **context))


def pieces(template: str, **context: Any) -> Iterator[str]:
    (stream := _templates.get_template(f"{template}.html").stream(context)).enable_buffering(20)
    return stream


def _value(value: object) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _how_chosen(experiments: Sequence[Experiment]) -> Counter[str]:
    return Counter(e.origin + (f" ({e.fallback})" if e.fallback else "") for e in experiments)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    value=_value,
    rough=lambda number: f"{float(f'{number:.4g}'):g}",
    age=age,
    clock=lambda stamp: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(stamp)) if stamp else "",
    sentence=lambda text: re.sub(r"; see `labtide [^`]*`", "", text),
    how_chosen=_how_chosen,
)
_templates.globals.update(
    style=STYLE,
    script=SCRIPT,
    figures=figures,
    chosen=_CHOSEN,
    zone=lambda: time.strftime("%Z"),
    url=lambda path, **query: f"{path}?{urlencode({key: value for key, value in query.items() if value})}",
)
