"""A campaign's report, in Markdown. The facts come from the journal, so they are there whatever became of the LLM."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from labtide_campaign.experiments import Experiment, State
from labtide_campaign.text import printable
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.lab import Lab
from labtide_workers.advice.queries import Purpose

_MOST_ROUNDS = 10


def report(lab: Lab, state: CampaignState) -> str:
    ending = f"{state.status}: {state.reason}" if state.reason else state.status
    counts = ", ".join(f"{len(members)} {kind}" for kind, members in state.by_state.items() if members) or "none"
    chosen = Counter(e.origin + (f" ({e.fallback})" if e.fallback else "") for e in state.experiments.values())
    facts = [
        f"Status: {ending}",
        f"Experiments: {counts}",
        f"Chosen by: {', '.join(f'{n} {how}' for how, n in chosen.items()) or 'none'}",
    ]
    facts += [f"Trust in {adviser}: {trust:.2f}" for adviser, trust in state.trust().items()]
    facts += [f"LLM tokens: {state.dialogue.tokens}"] if state.dialogue.tokens else []
    notes = [[note.text, note.standing, note.evidence] for id in state.notes if (note := lab.notes.get(id))]
    sections = {
        "Overview": _written(state, Purpose.OVERVIEW),
        "Best": _experiments(state, state.front()) or ["No feasible result."],
        "Milestones": _experiments(state, list(_milestones(state))),
        "Hypotheses": _hypotheses(state),
        "Notes": _table(["Note", "Standing", "Evidence"], notes),
        "Conclusion": _written(state, Purpose.CONCLUSION),
    }
    lines = [
        f"# {_text(state.name)}",
        "",
        *([_text(state.campaign.description), ""] if state.campaign.description else []),
    ]
    lines += [f"- {_text(fact)}" for fact in facts]
    for heading, body in sections.items():
        lines += ["", f"## {heading}", "", *body] if body else []
    return "\n".join(lines) + "\n"


def _written(state: CampaignState, part: Purpose) -> list[str]:
    if (written := state.dialogue.written.get(part)) is None:
        return []
    if written.failure:
        return [f"The LLM wrote none ({_text(written.failure)})."]
    return ["Written by the LLM, and not checked:", "", *(f"> {_text(line)}" for line in written.text.splitlines())]


def _milestones(state: CampaignState) -> Iterator[Experiment]:
    """Each result that was the best so far, in the first objective."""
    goals, evidence, best = state.campaign.goals, state.arrays(), -np.inf
    usable = state.campaign.space.allows(evidence.points) & goals.within_limits(evidence.values)
    for experiment, score, counts in zip(
        state.evidence.values(), goals.scores(evidence.values)[:, 0], usable, strict=True
    ):
        if counts and experiment.state is State.COMPLETED and score > best:
            best = score
            yield experiment


def _experiments(state: CampaignState, experiments: Sequence[Experiment]) -> list[str]:
    names, order = (
        [*state.campaign.space.axes, *state.campaign.goals.names],
        {id: n for n, id in enumerate(state.evidence, 1)},
    )
    rows = [[order[e.id], e.id, *((e.results | e.parameters).get(name, "") for name in names)] for e in experiments]
    return _table(["Result", "Experiment", *names], rows)


def _hypotheses(state: CampaignState) -> list[str]:
    """Confidence by the number of results. A blank means that the hypothesis wasn't held then."""
    rounds = state.dialogue.hypotheses
    if not rounds:
        return []
    times = list(rounds)
    shown = [times[n] for n in dict.fromkeys(np.linspace(0, len(times) - 1, _MOST_ROUNDS).round().astype(int).tolist())]
    held: Mapping[int, Mapping[str, float]] = {time: {h.name: h.confidence for h in rounds[time]} for time in shown}
    rows = []
    for name, last in {h.name: h for time in times for h in rounds[time]}.items():
        fate = (
            f"contradicted: {last.contradicted}"
            if last.contradicted
            else "held"
            if name in held[times[-1]]
            else "dropped"
        )
        rows.append([name, last.where, *(held[time].get(name, "") for time in shown), fate])
    return _table(["Hypothesis", "Region", *(f"At {time}" for time in shown), "In the end"], rows)


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    def line(cells: Iterable[object]) -> str:
        return (
            "| " + " | ".join(_text(f"{cell:.6g}" if isinstance(cell, float) else str(cell)) for cell in cells) + " |"
        )

    return [line(headings), "|" + "---|" * len(headings), *map(line, rows)] if rows else []


def _text(text: str) -> str:
    """Text from elsewhere can't become a link, an image, HTML, a cell or a terminal code."""
    return re.sub(r"([\\`*<>\[\]|&#])", r"\\\1", printable(text))
