"""A scheduler, its Ray and its simulated instruments, for as long as one command runs."""

import contextlib
import itertools
import math
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from labtide.cli.show import Detailed, follow, say, show
from labtide.client import Client
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import LabtideError, Unavailable
from labtide_campaign.experiments import Experiment
from labtide_campaign.home import Home
from labtide_campaign.views import LabView
from labtide_instruments import Agent, Instrument
from labtide_instruments.simulators import Replay
from labtide_scheduler import logs
from labtide_scheduler.crew import Crew
from labtide_scheduler.host import Host, Settings, take_over
from labtide_scheduler.journal import Deposed, InUse
from labtide_scheduler.webhook import Webhook
from labtide_workers.advice.queries import Endpoint

_STUCK = 5.0
"""Seconds for which only an operator can help before `run` gives up: long enough for a controller to reconnect."""


@dataclass(frozen=True)
class LocalLab:
    endpoint: Endpoint | None
    home: Path | None
    store: str | None
    listen: IPv4Address | IPv6Address
    port: int
    http_port: int
    device: str
    planners: int | None
    ray_address: str | None
    lease: float
    webhook: str | None
    log: str
    shows_key: bool = False
    """Whether the page's key is printed even where the output may be a log that others read."""

    def serve(self) -> None:
        with contextlib.suppress(KeyboardInterrupt), self._crew() as crew:
            for term in itertools.count():
                try:
                    with self._hosted(crew, patient=bool(term or self.store)) as host, crew.working_for(host):
                        say("Ready. Stop with Ctrl-C.")
                        while True:
                            crew.wait(0.2)
                except Deposed as error:
                    say(f"No longer in charge: {error}.")
                    time.sleep(1)  # the other may be waiting for the lock

    @contextlib.contextmanager
    def ran(
        self, campaigns: Sequence[Campaign], simulators: Sequence[Instrument], keep: bool = False
    ) -> Iterator[list[Experiment]]:
        """Gives their experiments once they have ended or are stuck. With `keep`, the lab then stays open."""
        names = [campaign.name for campaign in campaigns]
        with (
            _resumable(),
            self._crew() as crew,
            self._hosted(crew) as host,
            Client(credentials=host.credentials) as client,
            contextlib.ExitStack() as work,
        ):
            if not all([client.submit(campaign).ended for campaign in campaigns]) or keep:  # noqa: C419 - send all
                for simulator in simulators:
                    host.spawn(Agent(simulator, home=host.settings.home.path, credentials=host.credentials).serve())
                work.enter_context(crew.working_for(host))
                follow(_until_ended_or_stuck(crew, client, names))
            show(Detailed(view := client.status(*names)))
            yield [experiment for name in dict.fromkeys(names) for experiment in client.experiments(name)]
            if keep:
                with contextlib.suppress(KeyboardInterrupt):
                    say("", f"The lab stays open until Ctrl-C: {host.owners_page}")
                    while True:
                        crew.wait(0.2)
        if stuck := [f"{campaign.name}: {campaign.reason}" for campaign in view.campaigns if not campaign.ended]:
            raise LabtideError("\n".join(["only an operator can help; afterwards, run this again", *stuck]))

    def _crew(self) -> contextlib.closing[Crew]:
        logs.set_up(self.log)
        crew = Crew(Home.at(self.home), self.ray_address, self.endpoint, self.device, self.planners, say)
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:  # as by nohup
                signal.signal(getattr(signal, name), crew.interrupt)
        return contextlib.closing(crew)

    @contextlib.contextmanager
    def _hosted(self, crew: Crew, patient: bool = False) -> Iterator[Host]:
        """A `patient` one also waits for a journal that is away."""
        endpoint, home = self.endpoint, Home.at(self.home)
        settings = Settings(home, self.store, self.port, self.http_port, self.lease, str(self.listen))
        with contextlib.ExitStack() as stack:
            try:
                host = stack.enter_context(Host(settings))
            except (InUse, Unavailable) as error:
                if not patient and not (self.store and isinstance(error, InUse)):
                    raise
                say(f"Standing by: {error}.")
                crew.warm_up()
                say("Ready to take over.")
                host = take_over(settings, stack)
            say(f"Lab:           {home.path}")
            beyond = "" if self.listen.is_loopback else f", listening on {self.listen}"
            say(f"Scheduler:     {host.address}{beyond}")
            private = self.shows_key or sys.stdout.isatty()
            say(f"Page:          {host.owners_page if private else f'{host.page_url} (sign in with `labtide page`)'}")
            say(f"Metrics:       {host.page_url}metrics")
            model = f"{endpoint.model} at {endpoint.url}" if endpoint else "none in use (name one with --llm-model)"
            say(f"LLM:           {model}")
            if webhook := self.webhook and Webhook(host.scheduler, self.webhook):
                host.spawn(webhook.run())
            yield host
            if webhook:
                host.call(webhook.announce(last=True))


@contextlib.contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise LabtideError("interrupted; nothing is lost, and running the same command again resumes") from None


def _until_ended_or_stuck(crew: Crew, client: Client, names: Sequence[str]) -> Iterator[LabView]:
    stuck_since = math.inf
    while time.monotonic() - stuck_since < _STUCK:
        with contextlib.suppress(Unavailable):  # the journal is away, and the scheduler is trying again
            yield (view := client.status(*names))
            unfinished = [campaign for campaign in view.campaigns if not campaign.ended]
            if not unfinished:
                return
            stuck = all(campaign.needs_operator for campaign in unfinished)
            stuck_since = min(stuck_since, time.monotonic()) if stuck else math.inf
        crew.wait(0.25)


def replayed(campaign: Campaign, table: Path) -> tuple[Campaign, Replay]:
    """The campaign held to a table's rows, and an instrument for it alone: no other campaign gets its answers."""
    replay = Replay(table, campaign)
    replay.name, replay.slots = f"replay of {campaign.name}", campaign.in_flight // (campaign.plate_size or 1)
    if replay.left_out:
        say(f"{table}: {replay.left_out} rows lie outside the space of {campaign.name}, and are left out")
    instrument = {"kind": replay.kind, "name": replay.name}
    return campaign.changed(
        candidates=replay.conditions, instrument=instrument, budget=campaign.budget or len(replay.conditions)
    ), replay
