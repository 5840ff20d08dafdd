"""What a campaign keeps of its dealings with an LLM. Whole prompts and replies stay in the journal alone."""

from dataclasses import dataclass, field

from labtide_campaign.advice import Advice
from labtide_campaign.notes import Hypothesis
from labtide_scheduler.core.events import Consulted, Written


@dataclass(eq=False)
class Dialogue:
    tokens: int = 0
    last_query: Consulted | None = None
    last_advice: Consulted | None = None
    """The last query that didn't fail."""
    advice: list[Advice] = field(default_factory=list)
    hypotheses: dict[int, list[Hypothesis]] = field(default_factory=dict)
    """By the number of results at the time."""
    written: dict[str, Written] = field(default_factory=dict)
    """The latest of each part."""

    def hear(self, event: Consulted) -> None:
        self.last_query = event
        if not event.failure:
            self.last_advice, self.advice = event, [Advice.model_validate(advice) for advice in event.advice]
            self.hypotheses[event.results] = list(event.hypotheses)

    def written_at(self, part: str) -> int | None:
        return self.written[part].results if part in self.written else None
