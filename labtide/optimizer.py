"""One campaign in your own process: the scheduler's core and its planner, without Ray or a server."""

import copy
import random
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from labtide_campaign.advice import Advice
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput, LabtideError, NotFound
from labtide_campaign.experiments import Experiment, State, split_results
from labtide_campaign.export import as_rows, write_export
from labtide_campaign.files import check_suffix, write_whole
from labtide_campaign.schema import validated
from labtide_campaign.sheets import result_rows
from labtide_campaign.views import ModelReport, Prediction, Verdict
from labtide_scheduler.core import campaigns, decisions, imports, records, stopping
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.beliefs import Beliefs, overview
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.dossier import Dossier, dossier
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.step import advance
from labtide_scheduler.core.waiting import Live
from labtide_workers.planning.domain import check_plannable
from labtide_workers.planning.insight import explain, shifted_model
from labtide_workers.planning.planner import plan
from labtide_workers.planning.requests import Question

if TYPE_CHECKING:
    import pandas

    from labtide_scheduler.pages.svg import Svg
    from labtide_workers.surrogate.botorch_model import ShiftedGP


class Optimizer:
    """Ask for experiments, and tell it their results. Experiments that it returns are copies."""

    def __init__(self, campaign: Campaign, *, device: str = "cpu") -> None:
        check_plannable(campaign)
        self._restore([ev.Opened(at=time.time(), format=ev.FORMAT)], device)
        self._record(campaigns.submit(self._lab, campaign, time.time(), self._rng))

    @property
    def campaign(self) -> Campaign:
        return self._state.campaign

    @property
    def experiments(self) -> list[Experiment]:
        return _copies(list(self._state.experiments.values()))

    @property
    def stop_reason(self) -> str | None:
        """Why `ask` gives nothing more, or None while it does."""
        return stopping.stop_reason(self._state, time.time())

    def ask(self, count: int | None = None) -> list[Experiment]:
        """The next experiments: one, or one plate, by default. Fewer once the space or the budget runs out."""
        return ask_together([self], count)[0]

    def tell(self, experiment: Experiment | str, results: Mapping[str, Any]) -> Experiment:
        """A missing or non-finite result is recorded as a fault, with a warning. A valid one may still follow."""
        numbers, notes = split_results(results)
        return _warn_if_invalid(self._end(experiment, State.COMPLETED, results=numbers, notes=notes))

    def infeasible(self, experiment: Experiment | str, reason: str = "") -> Experiment:
        """The conditions don't work. The model learns to avoid their area."""
        return self._end(experiment, State.INFEASIBLE, detail=reason)

    def fault(self, experiment: Experiment | str, reason: str = "") -> Experiment:
        """The equipment went wrong. The model learns nothing, and the budget isn't charged."""
        return self._end(experiment, State.FAULTED, detail=reason)

    def cancel(self, experiment: Experiment | str, reason: str = "") -> Experiment:
        """It won't be run. The budget isn't charged."""
        return self._end(experiment, State.CANCELLED, detail=reason)

    def add(self, parameters: Mapping[str, Any], results: Mapping[str, Any] | None) -> Experiment:
        """An earlier result, which may lie outside today's ranges. None marks conditions that didn't work."""
        (id,) = self._lab.new_ids(1, self._rng)
        self._record([imports.add(self.campaign, id, parameters, results, time.time())])
        return _warn_if_invalid(self._copy(id))

    def import_results(
        self, table: str | Path | Sequence[Mapping[str, Any]], *, dry_run: bool = False
    ) -> Sequence[Verdict]:
        """Earlier results from a file or a list of rows: all of them, or none if any row is refused."""
        rows, lines = result_rows(table, self.campaign.result_columns)
        events, verdicts = imports.record(
            self._lab, self.campaign, imports.read(self.campaign, rows), time.time(), self._rng, dry_run
        )
        self._record(events)
        return Verdict.placed(verdicts, lines)

    def correct(self, experiment: Experiment | str, results: Mapping[str, Any], reason: str = "") -> Experiment:
        self._record(records.correct(self._lab, _id(experiment), results, reason, time.time()))
        return self._copy(_id(experiment))

    def retract(self, experiment: Experiment | str, reason: str = "") -> Experiment:
        self._record(records.retract(self._lab, _id(experiment), reason, time.time()))
        return self._copy(_id(experiment))

    def advise(self, where: Mapping[str, Any], confidence: float = 0.5, reason: str = "", by: str = "expert") -> None:
        """Expect good results in a region, written as in the campaign file. A confidence of 0 takes it back."""
        advice = validated(Advice, {"where": dict(where), "confidence": confidence, "reason": reason})
        self._record(campaigns.advise(self._lab, self.campaign.name, by, advice, time.time()))

    @property
    def trust(self) -> dict[str, float]:
        """For each adviser, from 0 to 1: how well its advice has predicted the results."""
        return {counsel.adviser: 1.0 for counsel in self._state.advice()} | self._state.trust()

    def update(self, campaign: Campaign | None = None, /, **changes: Any) -> None:
        """Go on with another version of the campaign, or with these keys replaced: `update(budget=80)`."""
        changed = (campaign or self.campaign).changed(**changes | {"name": self.campaign.name})
        check_plannable(changed)
        self._record(campaigns.change(self._lab, changed, time.time(), self._rng))

    def best(self) -> Experiment | None:
        """None if no result is feasible. On a Pareto front, the member that is best in the first objective."""
        return next(iter(self.front()), None)

    def front(self) -> list[Experiment]:
        return _copies(self._state.front())

    def predict(self, conditions: Sequence[Mapping[str, Any]]) -> list[Prediction]:
        read = [self.campaign.space.read(row) for row in conditions]
        return explain(decisions.decide(self._state, 0).request, Question(read), self._device).predictions

    def explain(self) -> dict[str, ModelReport]:
        """For each result: which parameters matter, and how well the model predicts results that it hasn't seen."""
        return explain(decisions.decide(self._state, 0).request, Question(reports=True), self._device).models

    def botorch_model(self) -> "ShiftedGP":
        """The first objective's mean-shifted GP. `docs/python.md` describes its inputs and outputs."""
        return shifted_model(decisions.decide(self._state, 0).request, self._device)

    def dataframe(self) -> "pandas.DataFrame":
        """A row for each experiment, with the columns of an export."""
        import pandas

        return pandas.DataFrame(as_rows(self.experiments, self.campaign.goals.names))

    def plots(self) -> dict[str, "Svg"]:
        """The web page's plots, by title. Each is the text of an SVG picture, which a notebook shows."""
        from labtide_scheduler.pages.figures import figures

        return figures(*self._shown())

    def report(self, path: str | Path) -> None:
        """Writes the campaign as one HTML file."""
        from labtide_scheduler.pages.report import report

        check_suffix(Path(path), ".html", ".htm")
        write_whole(Path(path), report(*self._shown()).encode())

    def _repr_html_(self) -> str:
        from labtide_scheduler.pages.report import for_notebook

        return for_notebook(*self._shown())

    def _shown(self) -> tuple[Dossier, Beliefs | None]:
        asked = overview(self._state)
        facts = dossier(self._lab, self._state, Live(time.time()))
        facts.view.reason = self.stop_reason or ""
        return facts, Beliefs.of(self.campaign, explain(*asked, self._device)) if asked else None

    def export(self, path: str | Path) -> None:
        write_export(self.experiments, Path(path), self.campaign.goals.names)

    def save(self, path: str | Path) -> None:
        """The whole history. Experiments that are running can be told after `load`."""
        write_whole(Path(path), ev.encode(self._events))

    @classmethod
    def load(cls, path: str | Path, *, device: str = "cpu") -> Self:
        try:
            events = ev.decode(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise InvalidInput(f"{path}: {error.strerror}") from None
        optimizer = cls.__new__(cls)
        optimizer._restore(events, device)
        if len(optimizer._lab.campaigns) != 1:
            raise InvalidInput(f"{path} is not a saved Optimizer")
        return optimizer

    def _restore(self, events: list[ev.Event], device: str) -> None:
        self._events, self._lab, self._device, self._rng = events, Lab(events), device, random.Random()

    @property
    def _state(self) -> CampaignState:
        return next(iter(self._lab.campaigns.values()))

    def _record(self, events: Sequence[ev.Event]) -> None:
        self._events += advance(self._lab, events, time.time())[0]

    def _end(self, experiment: Experiment | str, state: State, **details: Any) -> Experiment:
        outcome = ev.Outcome(experiment=_id(experiment), state=state, **details)
        self._record(records.tell(self._lab, outcome, time.time()))
        return self._copy(outcome.experiment)

    def _copy(self, id: str) -> Experiment:
        return _copies([self._lab.experiment(id)])[0]

    def _hand_out(self, most: int) -> list[Experiment]:
        ids = list(self._state.proposed)[:most] if self.stop_reason is None else []
        if ids:
            self._record([ev.Started(at=time.time(), experiments=ids)])
        return [self._copy(id) for id in ids]


def ask_together(optimizers: Sequence[Optimizer], count: int | None = None) -> list[list[Experiment]]:
    """`ask` on each optimizer, as one batch on the first one's device. With many, this is far faster than a loop."""
    if count is not None and count < 0:
        raise InvalidInput(f"can't ask for {count} experiments")
    if len(set(optimizers)) < len(optimizers):
        raise InvalidInput("an optimizer is listed twice")
    asked: dict[Optimizer, list[Experiment]] = {optimizer: [] for optimizer in optimizers}
    while True:
        waiting = {}
        for optimizer, given in asked.items():
            total = (optimizer.campaign.plate_size or 1) if count is None else count
            given += optimizer._hand_out(total - len(given))
            if wanted := decisions.wanted(optimizer._state, time.time(), room=total - len(given)):
                waiting[optimizer] = decisions.decide(optimizer._state, wanted)
        if not waiting:
            return list(asked.values())
        plans = plan([decision.request for decision in waiting.values()], optimizers[0]._device)
        for (optimizer, decision), answer in zip(waiting.items(), plans, strict=True):
            if answer.error:
                raise LabtideError(f"{optimizer.campaign.name}: planning failed: {answer.error}")
            optimizer._record(decisions.commit(optimizer._lab, decision, answer, time.time(), optimizer._rng))


def _id(experiment: Experiment | str) -> str:
    if not isinstance(experiment, Experiment | str):
        raise NotFound("expected an experiment from ask, or its id; a result from elsewhere goes to add")
    return experiment if isinstance(experiment, str) else experiment.id


def _copies(experiments: Sequence[Experiment]) -> list[Experiment]:
    copies = [copy.copy(experiment) for experiment in experiments]
    for own in copies:
        own.parameters, own.results, own.notes = dict(own.parameters), dict(own.results), dict(own.notes)
    return copies


def _warn_if_invalid(experiment: Experiment) -> Experiment:
    if experiment.state is State.FAULTED:
        warnings.warn(f"experiment {experiment.id}: {experiment.detail}", stacklevel=3)
    return experiment
