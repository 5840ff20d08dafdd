"""Prometheus metrics. No label holds an experiment, a campaign or free text, so the number of series is bounded."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from labtide_campaign.experiments import Origin, State
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.needs import Kind, stalled_since
from labtide_scheduler.core.waiting import Cause
from labtide_workers.advice.queries import Failure, Purpose

if TYPE_CHECKING:
    from labtide_scheduler.survey import Survey

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
_WAITS = (0.01, 0.1, 1, 10, 60, 600, 3600, 4 * 3600, 86_400, 7 * 86_400)
_INSTRUMENT_STATES = ("idle", "busy", "held", "draining", "drained", "silent")


class Metrics:
    """What is counted as it happens. Known labels start at 0, or `increase` would miss their first count."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, namespace="labtide", registry=registry)

        def histogram(name: str, text: str, buckets: Sequence[float] = _SECONDS) -> Histogram:
            return Histogram(name, text, namespace="labtide", registry=registry, buckets=buckets)

        experiments = counter("experiments", "Experiments that entered each state.", "state")
        self._entered = {state: experiments.labels(state) for state in State}
        self._waits = histogram("wait_seconds", "From an experiment's proposal to its first start.", _WAITS)
        self.batch_size = histogram("planner_batch_size", "Campaigns in a planner's call.", [2**n for n in range(11)])
        self.planner_seconds = histogram("planner_seconds", "Time for one call of a planner.")
        self._fallbacks = counter("planner_fallbacks", "Experiments chosen without the model, after the opening.")
        self.decisions = counter("planner_decisions", "Plans that each planner has made.", "planner")
        self.planner_failures = counter("planner_failures", "Calls on which a planner died or hung.")
        self._llm_queries = counter("llm_queries", "LLM queries.", "purpose", "outcome")
        self._llm_tokens = counter("llm_tokens", "Tokens, as the endpoint counts them or else estimated.")
        self._llm_seconds = histogram("llm_seconds", "Time for one LLM query.")
        self.llm_decisions = counter("llm_decisions", "Decisions of campaigns that use the LLM.")
        self.llm_fallbacks = counter("llm_fallbacks", "Those that went without its advice or selection.", "reason")
        self.commit_seconds = histogram("journal_commit_seconds", "Time for one durable append.")
        self.journal_failures = counter("journal_failures", "Appends that failed.")
        self.webhook_failures = counter("webhook_failures", "Messages that the webhook didn't take.")
        self._llm_queries.labels(Purpose.ADVICE, "answered")
        for reason in (*Failure, "late"):
            self.llm_fallbacks.labels(reason)

    def count(self, committed: Sequence[ev.Event], lab: Lab) -> None:
        for event in committed:
            match event:
                case ev.Moved() | ev.Advanced():
                    self._entered[event.state].inc()
                case ev.Started():
                    self._entered[State.RUNNING].inc(len(event.experiments))
                    if (first := lab.experiments[event.experiments[0]]).started_at == event.at and first.attempts < 2:
                        self._waits.observe(event.at - first.proposed_at)
                case ev.Planned() | ev.Queued():
                    self._entered[State.PROPOSED].inc(len(event.experiments))
                    self._fallbacks.inc(sum(e.origin is Origin.FALLBACK for e in event.experiments))
                case ev.Exchanged(exchange=exchange):
                    self._llm_queries.labels(exchange.purpose, exchange.failure or "answered").inc()
                    self._llm_seconds.observe(exchange.seconds)
                    self._llm_tokens.inc(exchange.tokens)

    def exposition(self, survey: "Survey", journal_works: bool) -> Iterator[bytes]:
        """One metric at a time."""
        for metric in chain(self._registry.collect(), _Present(survey, journal_works).collect()):
            yield generate_latest(_Single(metric))


@dataclass
class _Single(Collector):
    metric: Metric

    def collect(self) -> list[Metric]:
        return [self.metric]


class _Present:
    """How the lab stands."""

    def __init__(self, survey: "Survey", journal_works: bool) -> None:
        self._survey, self._journal_works = survey, journal_works

    def collect(self) -> Iterator[Metric]:
        survey, waits, instruments = self._survey, self._survey.waits, self._survey.instruments
        yield _tally("campaigns", "Campaigns by status.", "status", Status, [state.status for state in waits])
        causes = [wait.cause for wait in waits.values()]
        yield _tally("campaigns_waiting", "Campaigns by what they wait for.", "cause", Cause, causes)
        yield _tally("needs", "Matters that need a person.", "kind", Kind, [need.kind for need in survey.needs])
        states = [view.state for view in instruments]
        yield _tally("instruments", "Instruments by state.", "state", _INSTRUMENT_STATES, states)

        stalled = min(filter(None, map(stalled_since, waits, waits.values())), default=survey.at)
        yield _gauge("longest_stall_seconds", "How long a campaign has stood still.", max(0, survey.at - stalled))
        yield _gauge("journal_writable", "1 while appends succeed.", self._journal_works)

        def each(name: str, text: str, values: Mapping[str, float], kind: str = "gauge") -> Metric:
            metric = Metric(f"labtide_instrument_{name}", text, kind)
            for instrument, value in values.items():
                metric.add_sample(metric.name + "_total" * (kind == "counter"), {"instrument": instrument}, value)
            return metric

        busy = {view.name: view.busy_seconds / view.slots for view in instruments}
        yield each("busy_seconds", "Time in use, averaged over its slots.", busy, "counter")
        for state in ("silent", "held"):
            yield each(state, f"1 while it is {state}.", {view.name: view.state == state for view in instruments})
        idle = {view.name: view.name in survey.idle_with_work for view in instruments}
        yield each("idle_with_work", "1 while it is idle, and a campaign that it could serve waits.", idle)


def _gauge(name: str, text: str, value: float) -> Metric:
    (metric := Metric(f"labtide_{name}", text, "gauge")).add_sample(metric.name, {}, value)
    return metric


def _tally(name: str, text: str, label: str, kinds: Iterable[str], found: Sequence[str | None]) -> Metric:
    metric, counts = Metric(f"labtide_{name}", text, "gauge"), collections.Counter(found)
    for kind in kinds:
        metric.add_sample(metric.name, {label: kind}, counts[kind])
    return metric
