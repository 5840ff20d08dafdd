"""What ran on each instrument, on one axis of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from itertools import cycle
from urllib.parse import quote

from markupsafe import Markup

from labtide_campaign.experiments import State
from labtide_scheduler.core.instrument_state import RECENT, InstrumentState
from labtide_scheduler.core.lab import Lab

_COLOURS = [f"c{n}" for n in range(8)]
"""CSS classes, which campaigns get in the order of their submission."""
_WIDTH = 10_000
_TROUBLE = (State.FAULTED, State.UNKNOWN)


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
        ends = (run.ended_at or now for instrument in used for run in instrument.recent)
        end = now if any(instrument.runs for instrument in used) else max(ends, default=now)
        start = firsts[len(firsts) // 2 if cut_short else 0]
        return cls(start, max(end, start + 1), dict(zip(lab.campaigns, cycle(_COLOURS))))

    def strip(self, lab: Lab, instrument: InstrumentState) -> Markup:
        """Runs that overlap stand in lanes. It is put together by hand, since a lab's page has thousands of them."""
        lanes: list[float] = []
        bars, start, scale = [], self.start, _WIDTH / (self.end - self.start)
        for run in instrument.recent:
            began, ended = max(run.started_at, start), run.ended_at or self.end
            if ended < start:
                continue
            lane = 0
            while lane < len(lanes) and lanes[lane] > began:
                lane += 1
            lanes[lane : lane + 1] = [ended]
            first = lab.experiments[run.experiments[0]]
            state = first.state if run.has(first) else "passed on"
            before, after = _bar(first.id, first.campaign, state, self.colours.get(first.campaign, ""))
            x, width = int(scale * (began - start)), max(_WIDTH // 500, int(scale * (ended - began)))
            bars.append(f'{before} y="{lane}" x="{x}" width="{width}"{after}')
        box = f'class="strip" viewBox="0 0 {_WIDTH} {len(lanes) or 1}" preserveAspectRatio="none"'
        return Markup(f"<svg {box}>{''.join(bars)}</svg>")


@lru_cache(2**13)
def _bar(id: str, campaign: str, state: str, colour: str) -> tuple[str, str]:
    """The markup before a run's position, and after."""
    kind, title = "trouble" if state in _TROUBLE else colour, escape(f"{campaign}: {id}, {state}")
    before = f'<a href="/experiment?id={quote(id)}" tabindex="-1"><rect class="{kind}" height="1"'
    return before, f"><title>{title}</title></rect></a>"
