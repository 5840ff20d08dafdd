"""Reads a journal's entries as a lab."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from labtide_campaign.errors import InvalidInput
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab


@dataclass
class History:
    lab: Lab = field(default_factory=Lab)
    length: int = 0
    """In entries."""
    opened: bool = False
    """Whether any of them holds an event."""
    files: dict[str, int] = field(default_factory=dict)
    """The position of each attached file's entry, by the file's digest."""

    def count(self, entry: Sequence[ev.Event]) -> None:
        self.files.update((event.file.digest, self.length) for event in entry if isinstance(event, ev.Attached))
        self.opened |= bool(entry)
        self.length += 1


def replay(entries: Iterable[bytes], source: str) -> History:
    history = History()
    for entry in entries:
        for event in (events := ev.decode(entry, source)):
            history.lab.apply(event)
        history.count(events)
    return history


class _Header(msgspec.Struct):
    """What every format has in common."""

    format: int = 0


def check_format(entries: Iterable[bytes], source: str) -> None:
    """Looks at the first event alone, so that a newer journal is refused before anything is written to it."""
    try:
        first = next((event for entry in entries for event in msgspec.json.decode(entry, type=list[_Header])), None)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"{source} is damaged, or was written by a newer version of Labtide: {error}") from None
    if first and first.format > ev.FORMAT:
        raise InvalidInput(
            f"{source} was written by a newer version of Labtide, in format {first.format}; "
            f"this one reads up to format {ev.FORMAT}, so upgrade to open it"
        )
