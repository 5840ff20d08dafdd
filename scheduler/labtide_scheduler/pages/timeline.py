"""What ran on each instrument, on one axis of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from urllib.parse import quote

from markupsafe import Markup

from labtide_campaign.experiments import State
from labtide_scheduler.core.instrument_state import RECENT, InstrumentState
from labtide_scheduler.core.lab import Lab

_COLOURS = 8
_TROUBLE = (State.FAULTED, State.UNKNOWN)


def colour_of(lab_order: int) -> str:
    """The CSS class of the campaign that was submitted at this position."""
    return f"c{lab_order % _COLOURS}"


@dataclass(frozen=True)
class Timeline:
    start: float
    end: float
    colours: dict[str, str]

    @classmethod
    def of(cls, lab: Lab, instruments: Sequence[InstrumentState], now: float) -> "Timeline":
        """It begins where half of the instruments have no earlier run to show, and ends with the last run."""
        used = [instrument for instrument in instruments if instrument.recent]
        firsts = sorted(instrument.recent[0].started_at for instrument in used) or [now]
        cut_short = 2 * sum(len(instrument.recent) == RECENT for instrument in used) > len(used)
        end = max((run.ended_at or now for instrument in used for run in instrument.recent), default=now)
        start = firsts[len(firsts) // 2 if cut_short else 0]
        return cls(start, max(end, start + 1), {name: colour_of(n) for n, name in enumerate(lab.campaigns)})

    def strip(self, lab: Lab, instrument: InstrumentState) -> Markup:
        """Runs that overlap stand in lanes. It is put together by hand, since a lab's page has thousands of them."""
        lanes: list[float] = []
        bars, scale = [], 1000 / (self.end - self.start)
        for run in instrument.recent:
            began, ended = max(run.started_at, self.start), run.ended_at or self.end
            if ended < self.start:
                continue
            lane = next((n for n, free in enumerate(lanes) if free <= began), len(lanes))
            lanes[lane : lane + 1] = [ended]
            first = lab.experiments[run.experiments[0]]
            state = first.state if run.has(first) else "passed on"
            kind = "trouble" if state in _TROUBLE else self.colours.get(first.campaign, "")
            bars.append(
                f'<a href="/experiment?id={quote(first.id)}" tabindex="-1"><rect class="{kind}" y="{lane}" height="1" '
                f'x="{scale * (began - self.start):.1f}" width="{max(2, scale * (ended - began)):.1f}">'
                f"<title>{escape(f'{first.campaign}: {first.id}, {state}')}</title></rect></a>"
            )
        box = f'class="strip" viewBox="0 0 1000 {len(lanes) or 1}" preserveAspectRatio="none"'
        return Markup(f"<svg {box}>{''.join(bars)}</svg>")
