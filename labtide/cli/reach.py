"""How a client command reaches its lab."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labtide_campaign.errors import InvalidInput, Unavailable
from labtide_campaign.files import is_yaml

if TYPE_CHECKING:
    from labtide.client import Client
    from labtide_protos.route import Route

home_option = click.option(
    "--home", type=click.Path(path_type=Path), help="The lab's folder. Default: $LABTIDE_HOME or ./.labtide."
)
store_option = click.option(
    "--store", envvar="LABTIDE_STORE", metavar="URL", help="Keep the journal in Redis, not in SQLite."
)


def _campaign_name(_: click.Context, __: click.Parameter, given: Any) -> Any:
    """A campaign's file stands for the campaign."""
    if isinstance(given, tuple):
        return tuple(_campaign_name(_, __, each) for each in given)
    if not (given and is_yaml(given) and Path(given).is_file()):
        return given
    from labtide_campaign.yaml_file import read_campaign_keys

    return str(read_campaign_keys(Path(given))["name"])


campaign_argument = functools.partial(click.argument, callback=_campaign_name)

PORT = 7464
_STARTING = 4.0
"""Seconds to wait for a scheduler that may have just been started."""


def client_command(
    name: str | None = None, *, needs_scheduler: bool = False, may_found_lab: bool = False
) -> Callable[[Callable[..., Any]], click.Command]:
    """The function gets a `Client` first. What it returns is printed: as JSON, or for people."""

    def decorate(function: Callable[..., Any]) -> click.Command:
        @click.command(name)
        @home_option
        @store_option
        @click.option(
            "--scheduler", envvar="LABTIDE_SCHEDULER", metavar="HOST:PORT[,…]", help="Default: the home folder's."
        )
        @click.option(
            "--credentials",
            envvar="LABTIDE_CREDENTIALS",
            type=click.Path(dir_okay=False, path_type=Path),
            help="A file from `labtide credentials`, for a lab that isn't your own.",
        )
        @click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
        @functools.wraps(function)
        def command(
            home: Path | None,
            store: str | None,
            scheduler: str | None,
            credentials: Path | None,
            as_json: bool,
            **arguments: Any,
        ) -> None:
            from labtide.cli.show import show
            from labtide_protos.route import Route

            click.get_current_context().meta.update(json=as_json, offline=False)
            with _reached(Route(scheduler, credentials, home), store, needs_scheduler, may_found_lab) as client:
                show(function(client, **arguments), as_json)

        return command

    return decorate


@contextlib.contextmanager
def _reached(route: "Route", store: str | None, needs_scheduler: bool, may_found_lab: bool) -> Iterator["Client"]:
    """If no scheduler is running, the journal is opened for this one command, and nothing is planned.

    No instrument can reach it, so with a lease of 0 they all show as silent.
    """
    from labtide.client import Client

    home, deadline = route.home, time.monotonic() + _STARTING
    while not (route.fixed or _listening(home.address())):
        if not needs_scheduler and (store or may_found_lab or home.journal_file.exists() or home.store_file.exists()):
            from labtide_scheduler.host import Host, Settings
            from labtide_scheduler.journal import InUse

            with contextlib.ExitStack() as stack:
                try:
                    host = stack.enter_context(Host(Settings(home, store, http_port=None, lease=0, listed=False)))
                except InUse:
                    if time.monotonic() > deadline + 15:
                        raise
                else:
                    click.echo(f"Lab {home.path}; its scheduler isn't running.", err=True)
                    click.get_current_context().meta["offline"] = True
                    yield stack.enter_context(Client(host.address, home=home.path, credentials=route.given))
                    return
        elif time.monotonic() > deadline or not needs_scheduler:
            raise Unavailable(f"no scheduler is running in {home.path}; start one with `labtide serve`, or give --home")
        time.sleep(0.1)
    with Client(route.fixed, home=home.path, credentials=route.given) as client:
        click.echo(f"Lab {route}" if route.fixed else f"Lab {home.path}, at {client.address}", err=True)
        yield client


def _listening(address: str | None) -> bool:
    """A scheduler that was killed leaves its address behind."""
    import socket

    host, _, port = (address or "").rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
    except (OSError, ValueError):
        return False
    return True


def answer(for_scripts: Any, *for_people: str) -> Any:
    """What a client command returns, if it has no view to show."""
    from labtide.cli.show import say

    if click.get_current_context().meta["json"]:
        return for_scripts
    return say(*for_people)


def pairs(assignments: tuple[str, ...]) -> dict[str, str]:
    """NAME=VALUE arguments. The first = divides them, because SMILES hold more."""
    for assignment in assignments:
        if "=" not in assignment:
            raise InvalidInput(f"{assignment!r} should read NAME=VALUE")
    return {name.strip(): value.strip() for name, _, value in (assignment.partition("=") for assignment in assignments)}
