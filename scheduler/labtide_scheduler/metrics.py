"""Prometheus metrics. No label holds an experiment, a campaign or free text."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from labtide_campaign.experiments import Origin
from labtide_campaign.views import InstrumentView, Status
from labtide_scheduler.core import events as ev

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, namespace="labtide", registry=registry)

        def gauge(name: str, text: str, label: str) -> Gauge:
            return Gauge(name, text, [label], namespace="labtide", registry=registry)

        def histogram(name: str, text: str, buckets: Sequence[float] = _SECONDS) -> Histogram:
            return Histogram(name, text, namespace="labtide", registry=registry, buckets=buckets)

        self.experiments = counter("experiments", "Experiments that entered each state.", "state")
        self.campaigns = gauge("campaigns", "Campaigns by status.", "status")
        self.instruments = gauge("instruments", "Instruments by state.", "state")
        self.busy_seconds = gauge("instrument_busy_seconds", "Time in use, summed over slots.", "instrument")
        self.batch_size = histogram(
            "planner_batch_size", "Campaigns in one call of a planner.", [2**n for n in range(11)]
        )
        self.planner_seconds = histogram("planner_seconds", "Time for one call of a planner.")
        self.planner_fallbacks = counter(
            "planner_fallbacks", "Experiments chosen without the model, after the opening."
        )
        self.decisions = counter("planner_decisions", "Plans that each planner has made.", "planner")
        self.planner_failures = counter("planner_failures", "Calls on which a planner died or hung.")
        self.llm_queries = counter("llm_queries", "LLM queries.", "purpose", "outcome")
        self.llm_tokens = counter("llm_tokens", "Tokens, as the endpoint counts them or else estimated.")
        self.llm_seconds = histogram("llm_seconds", "Time for one LLM query.")
        self.llm_fallbacks = counter("llm_fallbacks", "Decisions made by plain BO for want of LLM advice.", "reason")
        self.commit_seconds = histogram("journal_commit_seconds", "Time for one durable append.")
        self.journal_failures = counter("journal_failures", "Appends that failed.")

    def count(self, committed: Sequence[ev.Event]) -> None:
        for event in committed:
            match event:
                case ev.Moved():
                    self.experiments.labels(event.state).inc()
                case ev.Started():
                    self.experiments.labels("running").inc(len(event.experiments))
                case ev.Planned():
                    self.experiments.labels("proposed").inc(len(event.experiments))
                    self.planner_fallbacks.inc(sum(e.origin is Origin.FALLBACK for e in event.experiments))
                case ev.Exchanged(exchange=exchange):
                    self.llm_queries.labels(exchange.purpose, exchange.failure or "answered").inc()
                    self.llm_seconds.observe(exchange.seconds)
                    self.llm_tokens.inc(exchange.tokens)

    def show(self, statuses: Sequence[Status], instruments: Sequence[InstrumentView]) -> None:
        for status in Status:
            self.campaigns.labels(status).set(statuses.count(status))
        for state in ("idle", "busy", "held", "draining", "drained", "silent"):
            self.instruments.labels(state).set(sum(instrument.state == state for instrument in instruments))
        for instrument in instruments:
            self.busy_seconds.labels(instrument.name).set(instrument.busy_seconds)
