"""SiLA 2, on unitelabs-sila. The server is reached at its address, never by discovery."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator
from sila.client import Client, ClientConfig, CommandExecution
from sila.framework import CommandExecutionNotFinished, DefinedExecutionError, SiLAConnectionError, SiLAError

from labtide_campaign.errors import InvalidInput, suggest
from labtide_campaign.schema import Name, Section
from labtide_instruments.drivers import setup
from labtide_instruments.drivers.shared import blanks, fill, ticks, value_of
from labtide_instruments.instrument import Cancelled, Experiment, Fault, Infeasible, Instrument, Results, Verdict
from labtide_instruments.loading import typed

_CALL_MILLISECONDS = 15_000

Member = Annotated[str, Field(pattern=r"^\S+\.\w+$")]
"""Feature.Command or Feature.Property. The feature may be fully qualified."""


class Step(Section):
    """A bare text stands for `command`."""

    command: Member | None = None
    read: Member | None = None
    parameters: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies defaults
    results: dict[Name, str] = {}  # noqa: RUF012
    """For each result, the response that holds it, with dots for a structure's elements."""
    attach: dict[Name, str] = {}  # noqa: RUF012
    """Likewise, for each file."""

    @classmethod
    def _from_shorthand(cls, data: Any) -> dict[str, Any]:
        return {"command": data}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.command is None) == (self.read is None):
            raise ValueError("give either a command, or a property to read")
        return self

    def __str__(self) -> str:
        return self.command or self.read or ""


class Sila(Instrument):
    class Setup(setup.Setup):
        address: Annotated[str, Field(pattern=r"^\S+:\d{1,5}$")]
        certificate: Name | None = None
        """The server's, or its authority's. Without it, the public authorities are trusted."""
        tls: bool = True
        timeout: setup.Timeout
        """For each step."""
        steps: Annotated[list[Step], Field(min_length=1)]
        safe_state: list[Step] = []  # noqa: RUF012
        infeasible: tuple[str, ...] = ()
        """The defined execution errors that blame the conditions."""
        retry: tuple[str, ...] = ()
        """Those after which it is safe to begin again from the first step."""

    def __init__(self, setup: Setup, folder: Path) -> None:
        try:
            certificate = (folder / setup.certificate).read_bytes() if setup.certificate else None
        except OSError as error:
            raise InvalidInput(f"certificate: {error.filename}: {error.strerror}") from None
        host, _, port = setup.address.rpartition(":")
        self._setup = setup
        self._config = ClientConfig(host, port, setup.tls, certificate, options={"grpc.enable_http_proxy": False})

    async def run(self, experiment: Experiment) -> Results:
        async with self._connected() as client:
            calls = [await _checked(client, step, experiment) for step in self._setup.steps]  # before anything moves
            results: dict[str, Any] = {}
            for step, (member, parameters) in zip(self._setup.steps, calls, strict=True):
                if experiment.cancelled and not results:
                    raise Cancelled
                experiment.progress(str(step))
                answer = await self._begin(step, member, parameters)
                if isinstance(answer, CommandExecution):
                    if step is self._setup.steps[-1]:
                        experiment.remember(execution=answer.command_execution_uuid, results=results)
                    answer = await self._follow(step, answer, experiment)
                results |= _results(step, answer, experiment)
            return results

    async def recover(self, experiments: Sequence[Experiment]) -> Sequence[Verdict] | None:
        """If the last step was under way, the server may still know its execution."""
        experiment, step = experiments[0], self._setup.steps[-1]
        if not experiment.remembered:
            return None
        async with self._connected() as client:
            execution = CommandExecution(_member(client, step), experiment.remembered["execution"])
            answer = await self._follow(step, execution, experiment)
            return [experiment.remembered["results"] | _results(step, answer, experiment)]

    async def safe_state(self) -> None:
        """Each step is tried, whatever became of the others. It also checks that the server has what the file names."""
        nobody, failures = Experiment("", {}), []
        async with self._connected() as client:
            for step in self._setup.safe_state:
                try:
                    answer = await self._begin(step, *await _checked(client, step, nobody))
                    if isinstance(answer, CommandExecution):
                        await self._follow(step, answer, nobody)
                except (Fault, Infeasible) as error:
                    failures.append(str(error))
            if failures:
                raise Fault("; ".join(failures))
            for step in self._setup.steps:
                _member(client, step)

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        client = Client(self._config)
        try:
            await client.open(timeout=_CALL_MILLISECONDS)
        except SiLAError as error:
            hint = "check the address and the certificate" if self._setup.tls else "check the address"
            raise Fault(f"no SiLA server answers at {self._setup.address}; {hint} ({error})", retry=True) from None
        try:
            yield client
        finally:
            await client.close()

    async def _begin(self, step: Step, member: Any, parameters: dict[str, Any]) -> Any:
        """The responses, or the execution that will give them. A command is never sent twice."""
        timeout = max(1000 * self._setup.timeout, _CALL_MILLISECONDS)
        try:
            if step.read:
                return {member.identifier: await member.read(timeout=timeout)}
            return await member.execute(parameters, timeout=timeout)
        except SiLAError as error:
            raise self._verdict(step, error) from None

    async def _follow(self, step: Step, execution: CommandExecution, experiment: Experiment) -> Any:
        """The result is asked for now and then even without news, since the stream of news may have been lost."""
        asked = 0.0
        async for now in ticks(self._setup.timeout):
            if execution.done or now > asked + 2:
                asked = now
                try:
                    return await execution.get_responses(timeout=_CALL_MILLISECONDS)
                except (CommandExecutionNotFinished, SiLAConnectionError):
                    pass
                except SiLAError as error:
                    raise self._verdict(step, error) from None
            if experiment.cancelled and self._setup.safe_state and self.slots == 1:  # nothing else stops the hardware
                raise Cancelled
            experiment.progress(f"{step} {execution.progress.value:.0%}")
        raise Fault(f"{step} hadn't finished after {self._setup.timeout:g} s")

    def _verdict(self, step: Step, error: SiLAError) -> Exception:
        name = error.identifier if isinstance(error, DefinedExecutionError) else type(error).__name__
        reason, defined = f"{step}: {name}: {error.message}", isinstance(error, DefinedExecutionError)
        if defined and name in self._setup.infeasible:
            return Infeasible(reason)
        return Fault(reason, retry=defined and name in self._setup.retry)


def _member(client: Client, step: Step) -> Any:
    feature, _, name = str(step).rpartition(".")
    try:
        member = getattr(client.feature(feature), name)
    except (AttributeError, ValueError) as error:
        raise Fault(f"{step}: {error}") from None
    if not hasattr(member, "read" if step.read else "execute"):
        raise Fault(f"{step} is no {'property that can be read' if step.read else 'command'}")
    responses = [name] if step.read else list(member.responses)
    asked = [path.partition(".")[0] for path in (*step.results.values(), *step.attach.values())]
    for what, names, known in (("response", asked, responses), ("parameter", step.parameters, _parameters(member))):
        if unknown := [name for name in names if name not in known]:
            raise Fault(f"{step} has no {what} {unknown[0]!r}; {suggest(unknown[0], known)}")
    return member


def _parameters(member: Any) -> list[str]:
    return list(getattr(member, "parameters", ()))


async def _checked(client: Client, step: Step, experiment: Experiment) -> tuple[Any, dict[str, Any]]:
    """Against the server's own definition, since the library would send a missing parameter as 0."""
    member, parameters = _member(client, step), _filled(typed(step.parameters), experiment)
    if step.command and not (check := await member.check_parameters(parameters)):
        raise Fault(f"{step}: {check.issues[0].path[0]}: {check.issues[0].message}")
    return member, parameters


def _filled(value: Any, experiment: Experiment) -> Any:
    """A text that is one blank alone keeps the type of what fills it."""
    if isinstance(value, dict):
        return {key: _filled(item, experiment) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, experiment) for item in value]
    if not isinstance(value, str):
        return value
    return value_of(value[1:-1], experiment) if blanks(value) == [value[1:-1]] else fill(value, experiment)


def _results(step: Step, responses: Any, experiment: Experiment) -> dict[str, Any]:
    def response(path: str) -> Any:
        value = responses
        for name in path.split("."):
            if not isinstance(value, dict) or name not in value:
                raise Fault(f"{step} gave no {path}, but {str(responses)[:300]}")
            value = value[name]
        return value

    for name, path in step.attach.items():
        experiment.attach(name, content if isinstance(content := response(path), bytes) else str(content))
    return {name: response(path) for name, path in step.results.items()}
