"""Calls a driver, and turns whatever it returns or raises into outcomes."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from itertools import zip_longest
from typing import Any, TypeVar, cast

from labtide_campaign.equipment import Equipment
from labtide_campaign.errors import LabtideError
from labtide_campaign.experiments import split_results
from labtide_instruments.instrument import Cancelled, Experiment, Fault, Infeasible, Instrument
from labtide_protos.convert import plain, to_message
from labtide_protos.v1.common_pb2 import Outcome
from labtide_protos.v1.instrument_pb2 import AttachRequest, Grant, ReportRequest

log = logging.getLogger("labtide.instrument")

T = TypeVar("T")


class Job:
    """One grant, as the driver sees it. `save` is given what the driver asks to have remembered."""

    def __init__(
        self,
        grant: Grant,
        save: Callable[[list[dict[str, Any]]], None] = lambda _: None,
        remembered: Sequence[dict[str, Any]] = (),
    ) -> None:
        self.grant, fields = grant, plain(grant)
        self.experiments: list[Experiment] = [
            Experiment(
                **task,
                settings=dict(fields["settings"]),
                campaign=grant.campaign,
                plate=grant.plate,
                remembered=facts or {},
                on_remember=lambda: save([experiment.remembered for experiment in self.experiments]),
            )
            for task, facts in zip_longest(fields["tasks"], remembered)
        ]

    def __str__(self) -> str:
        return f"plate {self.grant.plate}" if self.grant.plate else f"experiment {self.experiments[0].id}"

    @property
    def cancelled(self) -> bool:
        return self.experiments[0].cancelled

    @property
    def progress(self) -> str:
        return _sendable("; ".join(experiment.status for experiment in self.experiments[:3] if experiment.status))

    @property
    def files(self) -> list[AttachRequest]:
        return [
            AttachRequest(run=self.grant.run, experiment=experiment.id, name=name, content=content)
            for experiment in self.experiments
            for name, content in experiment.files.items()
        ]

    def cancel(self) -> None:
        for experiment in self.experiments:
            experiment.cancelled = True

    async def run(self, instrument: Instrument, equipment: Equipment) -> ReportRequest:
        for experiment in self.experiments:
            if objection := equipment.objection(experiment.parameters, experiment.values, self.grant.units):
                return self.report_all(Fault(f"refused by the controller: {objection}"))
        if self.cancelled:
            return self.report_all(Cancelled())
        try:
            if self.grant.plate:
                return self._report(await call(instrument.run_plate, self.experiments))
            return self._report([await call(instrument.run, self.experiments[0])])
        except Exception as error:
            if not isinstance(error, LabtideError):
                log.exception("the driver failed")
            return self.report_all(error)

    async def recover(self, instrument: Instrument) -> ReportRequest | None:
        try:
            verdicts = await call(instrument.recover, self.experiments)
        except (Infeasible, Cancelled) as verdict:
            return self.report_all(verdict)
        except Fault as fault:  # it may be the recovery's own, so it says nothing of the run
            log.warning("the driver couldn't recover: %s", fault)
            return None
        except Exception:
            log.exception("the driver couldn't recover")
            return None
        return None if verdicts is None else self._report(verdicts)

    def report_all(self, verdict: Exception) -> ReportRequest:
        return self._report([verdict] * len(self.experiments))

    def _report(self, verdicts: Any) -> ReportRequest:
        tasks = self.grant.tasks
        if not isinstance(verdicts, Sequence) or len(verdicts) != len(tasks):
            report = self.report_all(
                Fault(f"the driver must return a list of {len(tasks)} verdicts, one for each well")
            )
            report.outcomes[0].notes["returned"] = _sendable(repr(verdicts))
            return report
        outcomes = [to_message(Outcome, _sendable(_fields(verdict))) for verdict in verdicts]
        for outcome, task, experiment in zip(outcomes, tasks, self.experiments, strict=True):
            outcome.MergeFrom(Outcome(experiment=task.id, parameters=task.parameters))
            if experiment.unattached:
                outcome.notes["not attached"] = _sendable("; ".join(experiment.unattached))
        return ReportRequest(run=self.grant.run, campaign=self.grant.campaign, step=self.grant.step, outcomes=outcomes)


def _sendable(value: T) -> T:
    """Text that came from undecodable bytes would make protobuf refuse the whole report."""
    if isinstance(value, dict):
        return cast(T, {_sendable(name): _sendable(item) for name, item in value.items()})
    return cast(T, value.encode(errors="replace").decode()) if isinstance(value, str) else value


def _fields(verdict: object) -> dict[str, Any]:
    match verdict:
        case Mapping():
            results, notes = split_results(verdict)
            return {"state": "completed", "results": results, "notes": notes}
        case Infeasible():
            return {"state": "infeasible", "detail": str(verdict)}
        case Cancelled():
            return {"state": "cancelled", "detail": str(verdict)}
        case Fault():
            return {"state": "faulted", "detail": str(verdict), "retry": bool(verdict.retry)}
        case LabtideError():
            return {"state": "faulted", "detail": str(verdict)}
        case Exception():
            return {"state": "faulted", "detail": f"{type(verdict).__name__}: {verdict}"}
    return {"state": "completed", "notes": {"returned": repr(verdict)}}


async def call(method: Callable[..., Any], *arguments: Any) -> Any:
    """A driver's method, plain or async. Whatever goes wrong in it comes out as an `Exception`."""
    try:
        result = method(*arguments) if inspect.iscoroutinefunction(method) else await _in_thread(method, arguments)
        return await result if inspect.isawaitable(result) else result
    except (SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise Fault(repr(error)) from None


async def _in_thread(method: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    future: Future[Any] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(method(*arguments))
            except BaseException as error:
                carried = isinstance(error, Exception) and not isinstance(error, StopIteration)  # by asyncio
                future.set_exception(error if carried else Fault(repr(error)))

    threading.Thread(target=work, daemon=True).start()  # a pool's threads would keep a stuck driver's process alive
    return await asyncio.wrap_future(future)
