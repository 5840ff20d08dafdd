"""Runs a program for each experiment: JSON on its standard input, JSON on its standard output, and no shell."""

import contextlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from labtide_campaign.errors import InvalidInput
from labtide_campaign.files import read_text
from labtide_campaign.schema import Duration
from labtide_instruments.drivers import setup
from labtide_instruments.drivers.child import Child
from labtide_instruments.drivers.shared import ticks
from labtide_instruments.instrument import Cancelled, Experiment, Fault, Infeasible, Instrument, Results, Verdict, only

MAX_OUTPUT = 16 * 2**20
_GIVEN = ("id", "parameters", "settings", "previous", "campaign", "plate", "well")


class Command(Instrument):
    class Setup(setup.Setup):
        run: Annotated[list[str], Field(min_length=1)]
        timeout: setup.Timeout
        safe_state: list[str] = []  # noqa: RUF012 - pydantic copies defaults
        grace: Duration = 10
        """Between asking the program to stop and killing it."""

    def __init__(self, setup: Setup, folder: Path) -> None:
        self._setup, self._folder = setup, folder
        self._run, self._safe = _located(setup.run, folder), _located(setup.safe_state, folder)

    @property
    def has_safe_state(self) -> bool:
        return bool(self._safe)

    async def run(self, experiment: Experiment) -> Results:
        return only(await self.run_plate([experiment]))

    async def run_plate(self, experiments: Sequence[Experiment]) -> Sequence[Verdict]:
        given = [{key: getattr(experiment, key) for key in _GIVEN} for experiment in experiments]
        child = Child.start(self._run, self._folder, given if experiments[0].plate else given[0])
        try:
            experiments[0].remember(**child.identity)
            return await self._follow(child, experiments)
        finally:
            await child.dispose(self._setup.grace)

    async def recover(self, experiments: Sequence[Experiment]) -> Sequence[Verdict] | None:
        """The program outlives a controller that is killed, and its answer is in a file."""
        facts = experiments[0].remembered
        if not facts or not Path(facts["files"]).is_dir():
            return None
        child = Child.find(**facts)
        try:
            return await self._follow(child, experiments)
        finally:
            await child.dispose(self._setup.grace)

    async def safe_state(self) -> None:
        child = Child.start(self._safe, self._folder, {})
        try:
            if stopped := await self._wait(child, Experiment("", {})) or child.failure():
                raise stopped
        finally:
            await child.dispose(self._setup.grace)

    async def _follow(self, child: Child, experiments: Sequence[Experiment]) -> Sequence[Verdict]:
        """Results count if the program ended well, even when asked to stop. Otherwise its output is attached."""
        stopped = await self._wait(child, experiments[0])
        try:
            answers = _answers(child.output, len(experiments))
        except Fault as unreadable:
            if child.output.stat().st_size:
                experiments[0].attach(child.output)
            raise stopped or child.failure() or unreadable from None
        verdicts = list(map(self._verdict, answers, experiments))
        if (failure := child.failure()) is None:
            return verdicts
        experiments[0].attach(child.output)
        return [stopped or (verdict if isinstance(verdict, Exception) else failure) for verdict in verdicts]

    async def _wait(self, child: Child, experiment: Experiment) -> Exception | None:
        """Why it had to be stopped, if it had."""
        async for _ in ticks(self._setup.timeout, 0.1):
            if not child.running():
                return None
            experiment.progress(child.last_words().rpartition("\n")[2])
            if experiment.cancelled:
                break
        await child.stop(self._setup.grace)
        return (
            Cancelled() if experiment.cancelled else Fault(f"it took over {self._setup.timeout:g} s, and was stopped")
        )

    def _verdict(self, answer: dict[str, Any], experiment: Experiment) -> Verdict:
        results = dict(answer)
        files = results.pop("attach", None) or []
        for file in files if isinstance(files, list) else [files]:
            experiment.attach(self._folder / str(file))
        fault, infeasible, retry = (results.pop(key, None) for key in ("fault", "infeasible", "retry"))
        if fault:
            return Fault(str(fault), retry=retry is True)
        return Infeasible(str(infeasible)) if infeasible else results


def _located(command: Sequence[str], folder: Path) -> list[str]:
    """With the program's full name, looked for beside the instrument file and then on the PATH."""
    if not command:
        return []
    if not (program := shutil.which(str(folder / command[0])) or shutil.which(command[0])):
        raise InvalidInput(f"there is no program {command[0]!r} in {folder} or on the PATH")
    return [str(Path(program).absolute()), *command[1:]]


def _answers(output: Path, count: int) -> list[dict[str, Any]]:
    """From the whole output or, if the program says other things too, from its last line."""
    if (size := output.stat().st_size) > MAX_OUTPUT:
        raise Fault(f"the program wrote more than {MAX_OUTPUT // 2**20} MiB; attach large data as a file")
    text = read_text(output).strip() if size else ""
    for candidate in (text, text.rpartition("\n")[2]):
        with contextlib.suppress(ValueError, RecursionError):
            answers = answer if isinstance(answer := json.loads(candidate), list) else [answer]
            if len(answers) == count and all(isinstance(answer, dict) for answer in answers):
                return answers
    expected = "a JSON object" if count == 1 else f"a JSON list of {count} objects"
    raise Fault(f"the program should print {expected}, but printed {repr(text[-100:]) if text else 'nothing'}")
