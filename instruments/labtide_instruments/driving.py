"""Calls a driver, and turns whatever it returns or raises into outcomes."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from labtide_campaign.equipment import Equipment
from labtide_campaign.experiments import split_results
from labtide_instruments.instrument import Cancelled, Experiment, Fault, Infeasible, Instrument
from labtide_protos.convert import plain, to_message
from labtide_protos.v1.common_pb2 import Outcome
from labtide_protos.v1.instrument_pb2 import Grant, ReportRequest

log = logging.getLogger("labtide.instrument")


class Job:
    """One grant, as the driver sees it."""

    def __init__(self, grant: Grant) -> None:
        self.grant, fields = grant, plain(grant)
        self.experiments = [
            Experiment(
                task["id"], task["parameters"], dict(fields["settings"]), grant.campaign, grant.plate, task["well"]
            )
            for task in fields["tasks"]
        ]

    async def run(self, instrument: Instrument, equipment: Equipment) -> ReportRequest:
        for experiment in self.experiments:
            if objection := equipment.objection(experiment.parameters, experiment.settings, self.grant.units):
                return self.report_all(Fault(f"refused by the controller: {objection}"))
        try:
            if self.grant.plate:
                return self._report(await _call(instrument.run_plate, self.experiments))
            return self._report([await _call(instrument.run, self.experiments[0])])
        except Exception as error:
            if not isinstance(error, Fault | Infeasible | Cancelled):
                log.exception("the driver failed")
            return self.report_all(error)

    async def recover(self, instrument: Instrument) -> ReportRequest | None:
        try:
            verdicts = await _call(instrument.recover, self.experiments)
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
            report.outcomes[0].notes["returned"] = repr(verdicts)
            return report
        outcomes = [to_message(Outcome, _fields(verdict)) for verdict in verdicts]
        for outcome, task in zip(outcomes, tasks, strict=True):
            outcome.MergeFrom(Outcome(experiment=task.id, parameters=task.parameters))
        return ReportRequest(run=self.grant.run, outcomes=outcomes)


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
            return {"state": "faulted", "detail": str(verdict), "retry": verdict.retry}
        case Exception():
            return {"state": "faulted", "detail": f"{type(verdict).__name__}: {verdict}"}
    return {"state": "completed", "notes": {"returned": repr(verdict)}}


async def _call(method: Callable[[Any], Any], argument: Any) -> Any:
    if inspect.iscoroutinefunction(method):
        return await method(argument)
    future: Future[Any] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(method(argument))
            except (SystemExit, StopIteration) as error:  # asyncio can't carry these
                future.set_exception(Fault(repr(error)))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()  # a pool's threads would keep a stuck driver's process alive
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result
