"""What the command line prints. Text from users, instruments and LLMs is never taken for markup or terminal codes."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click
import msgspec
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from labtide_campaign.attachments import Attachment
from labtide_campaign.experiments import Experiment
from labtide_campaign.notes import Exchange, Note
from labtide_campaign.text import age, printable
from labtide_campaign.views import Action, CampaignView, InstrumentView, LabView, ModelReport, Prediction, Verdict

if TYPE_CHECKING:
    from labtide_campaign.campaign import Campaign

_MOST_LIVE_ROWS = 16


@dataclass(frozen=True)
class Detailed:
    view: LabView


def console() -> Console:
    """Where there is no terminal to set a width, nothing is wrapped."""
    return Console() if Console().is_terminal else Console(width=240)


def say(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line))


def show(answer: Any, as_json: bool = False) -> None:
    if answer is None:
        return
    if as_json:
        click.echo(msgspec.json.encode(_every_field(answer.view if isinstance(answer, Detailed) else answer)))
        return
    if isinstance(answer, LabView | Detailed):
        console().print(_lab(answer if isinstance(answer, LabView) else answer.view))
    say(*_lines(answer))


def follow(views: Iterable[LabView], quiet: bool = False) -> LabView:
    """Live progress on a terminal, and a line now and then in a log. Returns the last view."""
    output, printed, last = console(), -math.inf, ""
    with Live(console=output, auto_refresh=False, transient=True) as live:
        for view in views:
            if quiet:
                continue
            if output.is_terminal:
                live.update(_lab(view, _MOST_LIVE_ROWS), refresh=True)
            elif time.monotonic() - printed >= 2 and (line := _progress(view)) != last:
                say(line)
                printed, last = time.monotonic(), line
    return view


def summary(campaign: "Campaign") -> str:
    from labtide_workers.planning.domain import domain_of

    sampler = domain_of(campaign).sampler
    size = "a continuous space" if any(axis.values is None for axis in sampler.axes) else "a large grid"
    size = size if sampler.listed is None else f"{len(sampler.listed):,} possible experiments"
    goals = ", ".join(f"{objective.goal} {name}" for name, objective in campaign.objectives.items())
    missing = campaign.lacking
    return f"valid; {goals}; {size}" + (f"; a scheduler also needs {' and '.join(missing)}" if missing else "")


def _every_field(value: Any) -> Any:
    """The journal leaves out fields that have their default. A script shouldn't have to know those."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: _every_field(item) for key, item in value.items()}
    return list(map(_every_field, value)) if isinstance(value, list) else value


def _lines(answer: Any) -> Iterator[str]:
    match answer:
        case Detailed(view):
            for campaign in view.campaigns:
                yield from _details(campaign)
        case CampaignView():
            yield f"{answer.name}: {answer.status}, {answer.spent}/{answer.budget}" + _aside(answer.reason)
        case InstrumentView():
            yield f"{answer.name}: {answer.state}" + _aside(_instrument_note(answer))
        case Action():
            yield f"{_local(answer.at, '%Y-%m-%d %H:%M:%S')}  {answer.by or 'the scheduler'}: {answer.what}"
        case Attachment():
            yield f"{answer.experiment}: {answer.name}, {answer.size:,} bytes"
        case Experiment():
            yield _experiment(answer)
        case Prediction():
            for name, estimate in answer.results.items():
                yield f"{name}: {estimate.mean:.4g} (95% interval {estimate.low:.4g} to {estimate.high:.4g})"
            yield from [f"feasible with probability {answer.feasible:.2f}"] if answer.feasible < 1 else []
        case ModelReport():
            yield f"  left out: R² {answer.r2:.2f}, RMSE {answer.rmse:.3g}, interval coverage {answer.coverage:.0%}"
            for name, share in sorted(answer.importance.items(), key=lambda item: -item[1]):
                yield f"  {share:4.0%} {name}"
        case Note():
            yield f"{answer.id} {answer.standing} {answer.kind}, from {answer.source}: {answer.text[:300]}" + _aside(
                answer.evidence
            )
        case Exchange():
            failure = _aside(answer.failure and f"{answer.failure}: {answer.detail}")
            yield f"--- {answer.purpose} by {answer.model}, {answer.seconds:.1f} s, {answer.tokens} tokens{failure}"
            parts = [
                *((m["role"], m["content"]) for m in answer.prompt),
                ("thinking", answer.thinking),
                ("reply", answer.reply),
            ]
            yield from (line for role, text in parts if text for line in f"{role}: {text}".splitlines())
        case dict():
            for name, part in answer.items():
                yield from (name, *_lines(part))
        case [Verdict(), *_]:
            yield from Verdict.summary(answer)
        case list():
            for item in answer:
                yield from _lines(item)


def _details(campaign: CampaignView) -> Iterator[str]:
    yield from (
        "",
        f"{campaign.name}: " + (", ".join(f"{n} {state}" for state, n in campaign.counts.items()) or "no experiments"),
    )
    for leader in campaign.front:
        mean = f" (mean of {leader.replicates})" if leader.replicates > 1 else ""
        kind = "best" if len(campaign.front) == 1 else "on the front"
        yield f"  {kind}: {_values(leader.results)}{mean} at {_values(leader.parameters)} [{leader.id}]"
    yield from (f"  to approve: {_experiment(proposal)}" for proposal in campaign.unapproved)
    yield from (f"  to review: {_experiment(doubted)}{_aside(doubted.review)}" for doubted in campaign.in_doubt)
    for advice in campaign.advice:
        weight = f"confidence {advice.confidence:g}, trust {advice.trust:.2f}"
        yield f"  advice from {advice.adviser}, {weight}: {advice.where}" + _aside(advice.reason)
    yield from [f"  LLM: {campaign.llm}"] if campaign.llm else []


def _lab(view: LabView, most: int | None = None) -> RenderableType:
    campaigns, instruments = (
        _table("Campaign", "Status", "", "Spent", "Best", "Note"),
        _table("Instrument", "State", "Note"),
    )
    for campaign in (sorted(view.campaigns, key=lambda campaign: campaign.ended) if most else view.campaigns)[:most]:
        bar = ProgressBar(campaign.budget, campaign.spent, width=12) if most else ""
        spent = f"{campaign.spent}/{campaign.budget}"
        campaigns.add_row(
            _text(campaign.name), campaign.status, bar, spent, _text(_best(campaign)), _text(campaign.reason)
        )
    for instrument in view.instruments[:most]:
        instruments.add_row(_text(instrument.name), instrument.state, _text(_instrument_note(instrument)))
    parts: list[RenderableType] = [campaigns if view.campaigns else "No campaigns."]
    parts += [_text(_progress(view))] if most and len(view.campaigns) > most else []
    parts += ["", instruments] if view.instruments else []
    for lost in view.unknown[:most]:
        when = f"started {age(lost.started_at)} ago" if lost.started_at else "perhaps never started"
        parts.append(_text(f"Unknown: experiment {lost.id} of {lost.campaign}, {when}: {lost.detail}"))
    for campaign in [campaign for campaign in view.campaigns if campaign.in_doubt][:most]:
        count = len(campaign.in_doubt)
        parts.append(_text(f"To review: {count} of {campaign.name}'s results; see `labtide accept` and `retract`"))
    return Group(*parts)


def _experiment(experiment: Experiment) -> str:
    where = f" (plate {experiment.plate}, {experiment.well})" if experiment.plate else ""
    state = "approved" if experiment.approved and experiment.state == "proposed" else experiment.state
    results = f", {_values(experiment.results)}" if experiment.results else ""
    return f"{experiment.id}{where}: {state}{results} at {_values(experiment.parameters)}"


def _instrument_note(instrument: InstrumentView) -> str:
    parts = [
        f"for {age(instrument.since)}: {instrument.reason}" if instrument.since else instrument.reason,
        " ".join([*instrument.running[:4], instrument.progress]).strip(),
        instrument.reserved_for
        and f"reserved for {instrument.reserved_for} until {_local(instrument.reserved_until, '%Y-%m-%d %H:%M')}",
    ]
    return "; ".join(filter(None, parts))


def _local(stamp: float, form: str) -> str:
    return time.strftime(form, time.localtime(stamp))


def _progress(view: LabView) -> str:
    if len(view.campaigns) <= 4:
        notes = {c.name: "" if c.reason[:1].isdigit() or c.reason == "planning" else c.reason for c in view.campaigns}
        return " | ".join(f"{c.name} {c.spent}/{c.budget}, {_best(c)}{_aside(notes[c.name])}" for c in view.campaigns)
    spent, budget = sum(c.spent for c in view.campaigns), sum(c.budget for c in view.campaigns)
    return (
        f"{spent}/{budget} experiments; {sum(c.ended for c in view.campaigns)} of {len(view.campaigns)} campaigns ended"
    )


def _best(campaign: CampaignView) -> str:
    if len(campaign.front) > 1:
        return f"{len(campaign.front)} on the front"
    if campaign.best is not None:
        return _values({name: campaign.best.results[name] for name in campaign.objectives})
    return "no feasible result" if {"completed", "infeasible"} & campaign.counts.keys() else "no result yet"


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def _values(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {value}" for name, value in values.items()
    )


def _aside(text: str) -> str:
    return f" ({text})" if text else ""


def _text(text: str) -> Text:
    return Text(printable(text))
