"""SCPI over VISA, serial or TCP, on PyVISA."""

import asyncio
import contextlib
import re
import threading
from pathlib import Path
from typing import Annotated, Any, Self, cast

import pyvisa
from pydantic import BeforeValidator, Field, model_validator
from pyvisa.resources import MessageBasedResource

from labtide_campaign.errors import InvalidInput
from labtide_campaign.schema import Name, Section, seconds
from labtide_instruments.drivers import setup
from labtide_instruments.drivers.shared import Template, fill, ticks
from labtide_instruments.instrument import Cancelled, Experiment, Fault, Infeasible, Instrument, Results
from labtide_instruments.loading import typed

_NO_NUMBER = 9.9e37
"""SCPI's infinity. Its NaN is 9.91e37."""


class Step(Section):
    """A bare text stands for `write`."""

    write: Template | None = None
    query: Template | None = None
    wait: Template | None = None
    results: Annotated[tuple[Name, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = ()
    """The names of the reply's values, which commas separate."""
    attach: Name | None = None
    """The name under which the reply is kept as a file."""
    until: str | None = None
    """The query is repeated until this is the reply, for `timeout` at most."""
    timeout: setup.Timeout | None = None

    @classmethod
    def _from_shorthand(cls, data: Any) -> dict[str, Any]:
        return {"write": data}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.write, self.query, self.wait].count(None) != 2:
            raise ValueError("give one of write, query and wait")
        if self.write and re.search(r"\w\?(\s|;|$)", self.write):
            raise ValueError(f"the reply to {self.write!r} would be taken for the next one's; write it as a query")
        if not self.query and (self.results or self.attach or self.until):
            raise ValueError("results, attach and until go with a query")
        if self.until is not None and self.timeout is None:
            raise ValueError("until needs a timeout")
        return self


class Scpi(Instrument):
    class Setup(setup.Setup):
        slots: Annotated[int, Field(ge=1, le=1)] = 1
        resource: Name
        library: str = "@py"
        """PyVISA's back end: `@ivi` is the VISA library that a vendor has installed."""
        attributes: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies defaults
        """PyVISA's, such as `baud_rate` and `read_termination`."""
        identity: str = ""
        """Text that the reply to `*IDN?` must hold."""
        errors: str = "SYST:ERR?"
        """The query that reads the error queue, or empty if the device has none."""
        infeasible: tuple[int, ...] = ()
        """The error codes that blame the conditions."""
        timeout: setup.Timeout = 10
        """For each reply."""
        steps: Annotated[list[Step], Field(min_length=1)]
        safe_state: list[Step] = []  # noqa: RUF012

    def __init__(self, setup: Setup, folder: Path) -> None:
        self._setup, self._device = setup, _Device(setup, folder)

    async def run(self, experiment: Experiment) -> Results:
        texts = [self._text(step, experiment) for step in self._setup.steps]  # before anything is sent
        try:
            await self._prepare()
        except Fault as error:
            raise Fault(str(error), retry=True) from None
        results: dict[str, Any] = {}
        for step, text in zip(self._setup.steps, texts, strict=True):
            if experiment.cancelled and not results:  # once it has begun to measure, the rest is worth having
                raise Cancelled
            experiment.progress(f"waiting {text}" if step.wait else text)
            results |= await self._do(step, text, experiment)
        return results

    async def safe_state(self) -> None:
        """Each step is tried, whatever became of the others. Without steps, this checks the connection."""
        nobody, failures = Experiment("", {}), []
        try:
            await self._prepare()
        except Fault as error:
            failures.append(str(error))
        for step in self._setup.safe_state:
            try:
                await self._do(step, self._text(step, nobody), nobody)
            except (Fault, Infeasible) as error:
                failures.append(str(error))
        if failures:
            raise Fault("; ".join(failures))

    async def _prepare(self) -> None:
        """Errors from before aren't this run's."""
        await asyncio.to_thread(self._device.check)
        await self._errors()

    def _text(self, step: Step, experiment: Experiment) -> str:
        def one_word(name: str, value: Any) -> Any:
            listed = name in self.inputs and value in self.inputs[name].choices
            if isinstance(value, str) and not listed and not re.fullmatch(r"[A-Za-z0-9_.+-]+", value):
                raise Fault(f"{name} {value[:80]!r} could change the command; list it under the input's choices")
            return int(value) if isinstance(value, bool) else value

        text = fill(step.write or step.query or step.wait or "", experiment, one_word)
        if step.wait:
            seconds(text)
        return text

    async def _do(self, step: Step, text: str, experiment: Experiment) -> dict[str, Any]:
        reply = ""
        if step.wait or step.until is not None:
            async for _ in ticks(seconds(text) if step.wait else step.timeout or 0):
                if experiment.cancelled:
                    raise Cancelled
                if step.query and _same(reply := await self._send(text, True), step.until or ""):
                    break
            else:
                if step.query:
                    raise Fault(f"{text} still gave {reply[:80]!r} after {step.timeout:g} s, not {step.until!r}")
        else:
            reply = await self._send(text, step.query is not None, step.timeout)
        if step.attach:
            experiment.attach(step.attach, reply)
        if errors := await self._errors():
            blamed = Infeasible if errors.keys() <= set(self._setup.infeasible) else Fault
            raise blamed(f"after {text}: {'; '.join(errors.values())}")
        values = reply.split(",") if step.results else []
        if len(values) != len(step.results):
            raise Fault(f"{text} gave {len(values)} values, not {len(step.results)}: {reply[:80]!r}")
        return dict(zip(step.results, map(_value, values), strict=True))

    async def _errors(self) -> dict[int, str]:
        errors: dict[int, str] = {}
        for _ in range(50 if self._setup.errors else 0):
            reply = await self._send(self._setup.errors, True)
            if not (code := re.match(r"[+-]?\d+\s*(?=,|$)", reply)):
                await asyncio.to_thread(self._device.close)
                raise Fault(f"{self._setup.errors} gave {reply[:80]!r}, which is no error code")
            if not int(code[0]):
                break
            errors[int(code[0])] = reply[:200]
        return errors

    async def _send(self, text: str, answered: bool, timeout: float | None = None) -> str:
        return await asyncio.to_thread(self._device.send, text, answered, timeout)


class _Device:
    """The connection. It is opened anew after an error, so that a late reply can't pass for the next query's."""

    def __init__(self, setup: Scpi.Setup, folder: Path) -> None:
        file, at, back_end = setup.library.rpartition("@") if "@" in setup.library else (setup.library, "", "")
        try:
            self._manager = pyvisa.ResourceManager(f"{folder / file if file else ''}{at}{back_end}")
        except (OSError, ValueError) as error:
            raise InvalidInput(f"library: {setup.library} can't be loaded: {str(error)[:300]}") from None
        self._setup, self._lock = setup, threading.RLock()
        self._resource: MessageBasedResource | None = None

    def check(self) -> None:
        """A connection that has died while idle is opened again. Nothing that acts is ever sent twice."""
        with self._lock:
            if self._resource is not None and (harmless := self._setup.errors or (self._setup.identity and "*IDN?")):
                with contextlib.suppress(Fault):
                    self.send(harmless, True)
            self.send("", False)

    def send(self, text: str, answered: bool, timeout: float | None = None) -> str:
        with self._lock:
            try:
                resource = self._resource or self._open()
                resource.timeout = 1000 * (timeout or self._setup.timeout)
                if text:
                    resource.write(text)
                return resource.read().strip() if answered else ""
            except Exception as error:  # the back ends raise OSError, their own errors, and a bare Exception
                self.close()
                raise Fault(f"{self._setup.resource}: {text + ': ' if text else ''}{error}") from None

    def close(self) -> None:
        with self._lock, contextlib.suppress(Exception):
            resource, self._resource = self._resource, None
            if resource is not None:
                resource.close()

    def _open(self) -> MessageBasedResource:
        attributes: dict[str, Any] = {"read_termination": "\n", "write_termination": "\n", "encoding": "latin-1"}
        attributes |= {"timeout": 1000 * self._setup.timeout} | typed(self._setup.attributes)
        resource = self._manager.open_resource(
            self._setup.resource, open_timeout=int(1000 * self._setup.timeout), **attributes
        )
        self._resource = resource = cast(MessageBasedResource, resource)
        if self._setup.identity and self._setup.identity not in (identity := resource.query("*IDN?").strip()):
            raise Fault(f"it is {identity[:100]!r}, not {self._setup.identity!r}")
        return resource


def _same(reply: str, expected: str) -> bool:
    return _value(reply.casefold()) == _value(expected.casefold())


def _value(text: str) -> float | str:
    try:
        number = float(text)
    except ValueError:
        return text.strip().strip('"')
    return number if abs(number) < _NO_NUMBER else f"out of range ({text.strip()})"
