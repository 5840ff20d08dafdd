"""The tests that every driver should pass, for pytest. They need no scheduler, and they do run the instrument."""

import asyncio
import itertools
import json
import time
from collections.abc import Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from labtide_instruments.driving import Job
from labtide_instruments.instrument import Fault, Infeasible, Instrument, equipment_of
from labtide_instruments.loading import load_driver
from labtide_instruments.safety import Safety
from labtide_protos.convert import to_message
from labtide_protos.v1.common_pb2 import Outcome
from labtide_protos.v1.instrument_pb2 import Grant

T = TypeVar("T")

Expected = Mapping[str, tuple[float, float]] | type[Infeasible] | type[Fault]
Example = tuple[Mapping[str, Any], Expected]

_numbers = itertools.count(time.time_ns() // 10**6)


class DriverContract:
    """Subclass it under a name that begins with Test, and set `driver` and `examples`."""

    driver: ClassVar[str | Path]
    """An instrument file, or module:Class. Or write `make`."""
    examples: ClassVar[Sequence[Example]]
    """Parameters, each with the range of its results or the exception that it earns. The first has results."""
    settings: ClassVar[Mapping[str, Any]] = {}
    slow: ClassVar[Mapping[str, Any]] = {}
    """Parameters under which a run lasts until it is cancelled, if the first example's is too quick for that."""
    patience: ClassVar[float] = 60
    """Seconds in which a cancelled run must end."""
    plates: ClassVar[bool] = False
    """Whether it takes plates. The examples then fill the wells of one."""

    def make(self) -> Instrument:
        return load_driver(self.driver)

    def test_the_safe_state_can_be_reached_again_and_again(self) -> None:
        async def check(bench: _Bench) -> None:
            await bench.safety.reach()
            await bench.safety.reach()
            await bench.expect(self.examples[:1])

        self._on_bench(check)

    def test_each_example_gets_its_own_verdict_and_leaves_the_instrument_usable(self) -> None:
        async def check(bench: _Bench) -> None:
            for examples in [self.examples] if self.plates else [[example] for example in self.examples]:
                await bench.expect(examples)
            await bench.expect(self.examples[:1])

        self._on_bench(check)

    def test_all_slots_can_run_at_once(self) -> None:
        async def check(bench: _Bench) -> None:
            good = itertools.cycle(example for example in self.examples if isinstance(example[1], Mapping))
            await asyncio.gather(*(bench.expect([next(good)]) for _ in range(bench.equipment.slots)))

        self._on_bench(check)

    def test_a_cancelled_run_ends_is_not_retried_and_leaves_the_instrument_usable(self) -> None:
        async def check(bench: _Bench) -> None:
            job = bench.job([{**self.examples[0][0], **self.slow}])
            running = asyncio.create_task(bench.run(job))
            await asyncio.wait([running], timeout=0.3)
            job.cancel()
            await asyncio.wait([running], timeout=self.patience)
            assert running.done(), f"it went on for {self.patience:g} s after experiment.cancelled was set"
            (outcome,) = running.result()
            assert outcome.state != Outcome.INFEASIBLE and not outcome.retry, f"a cancelled run gave {outcome}"
            await bench.expect(self.examples[:1])

        self._on_bench(check)

    def test_after_a_crash_it_gives_the_true_result_or_none(self) -> None:
        """The controller dies just before it writes a result down. To ask for a retry now would dose twice."""

        async def check(bench: _Bench) -> None:
            job = await bench.expect(self.examples[:1])
            if report := await Job(job.grant, remembered=bench.remembered).recover(self.make()):
                _compare(report.outcomes[0], self.examples[0], bench.equipment.outputs)

        self._on_bench(check)

    def _on_bench(self, check: Any) -> None:
        async def main() -> None:
            bench = _Bench(self)
            await bench.safety.reach()
            try:
                await check(bench)
            finally:
                await bench.safety.leave()

        asyncio.run(main())


class _Bench:
    """Calls a driver as the agent does."""

    def __init__(self, contract: DriverContract) -> None:
        self.contract, self.instrument = contract, contract.make()
        self.equipment, self.safety = equipment_of(self.instrument), Safety(self.instrument)
        self.remembered: list[dict[str, Any]] = []

    def job(self, conditions: Sequence[Mapping[str, Any]]) -> Job:
        def save(remembered: list[dict[str, Any]]) -> None:
            self.remembered = json.loads(json.dumps(remembered))

        plates = self.contract.plates
        tasks = [
            {"id": _new_id(), "parameters": parameters, "well": f"A{number}" if plates else ""}
            for number, parameters in enumerate(conditions, 1)
        ]
        grant = {"run": _new_id(), "campaign": "contract", "tasks": tasks, "settings": self.contract.settings}
        return Job(to_message(Grant, grant | {"plate": _new_id() if plates else ""}), save)

    async def run(self, job: Job) -> Sequence[Outcome]:
        await self.safety.begin()
        report = await _with_heartbeat(job.run(self.instrument, self.equipment))
        await self.safety.end_run(job, report)
        return report.outcomes

    async def expect(self, examples: Sequence[Example]) -> Job:
        job = self.job([parameters for parameters, _ in examples])
        for outcome, example in zip(await self.run(job), examples, strict=True):
            _compare(outcome, example, self.equipment.outputs)
        return job


async def _with_heartbeat(work: Coroutine[Any, Any, T]) -> T:
    task, longest = asyncio.create_task(work), 0.0
    while not task.done():
        start = time.monotonic()
        await asyncio.wait([task], timeout=0.1)
        longest = max(longest, time.monotonic() - start)
    assert longest < 15, f"an async method blocked for {longest:.0f} s, which stops the heartbeat; make it a plain one"
    return task.result()


def _compare(outcome: Outcome, example: Example, outputs: Mapping[str, str]) -> None:
    parameters, expected = example
    said = f"{dict(parameters)} gave:\n{outcome}"
    if not isinstance(expected, Mapping):
        assert outcome.state == (Outcome.INFEASIBLE if expected is Infeasible else Outcome.FAULTED), said
        assert outcome.detail, f"it should say why; {said}"
        return
    assert outcome.state == Outcome.COMPLETED, said
    assert outputs.keys() <= {*outcome.results, *outcome.notes}, f"a declared output is missing; {said}"
    for name, (low, high) in expected.items():
        assert name in outcome.results and low <= outcome.results[name] <= high, f"{name} is out of range; {said}"


def _new_id() -> str:
    return f"T{next(_numbers) % 16**7:X}"
