"""The scheduler's log. At the level INFO, it tells of each change once that is committed."""

import json
import logging
from collections.abc import Sequence
from datetime import UTC, datetime

from labtide_campaign.text import printable
from labtide_scheduler.core import audit
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab

log = logging.getLogger("labtide")

_FIELDS = ("event", "by", "campaign", "experiments", "instrument")


def set_up(style: str) -> None:
    """`warnings`, `text` or `json`."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Json() if style == "json" else logging.Formatter("%(asctime)s " * (style == "text") + "%(message)s")
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    log.setLevel(logging.WARNING if style == "warnings" else logging.INFO)


def tell(committed: Sequence[ev.Event], lab: Lab) -> None:
    for event in committed if log.isEnabledFor(logging.INFO) else ():
        what, concerns = audit.told(event)
        if what:
            own = [lab.experiments[id] for id in concerns if id in lab.experiments]
            about = {
                "event": type(event).__name__.lower(),
                "by": event.by,
                "campaign": own[0].campaign if own else getattr(event, "campaign", ""),
                "experiments": [experiment.id for experiment in own],
                "instrument": next((name for name in concerns if name in lab.instruments), own and own[0].instrument),
            }
            log.info("%s", printable(what), extra=about)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        fields = line | {name: getattr(record, name, None) for name in _FIELDS}
        return json.dumps({name: value for name, value in fields.items() if value})
