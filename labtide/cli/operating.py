"""An operator's commands on instruments and proposals."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from labtide.cli.reach import campaign_argument, client_command, pairs
from labtide.cli.results import reason_option
from labtide_campaign.errors import InvalidInput

if TYPE_CHECKING:
    from labtide.client import Client


@client_command()
@click.argument("instrument")
@reason_option
def hold(client: "Client", instrument: str, reason: str) -> Any:
    """Let an instrument finish its runs, and start no more."""
    return client.hold(instrument, reason)


@client_command()
@click.argument("instrument")
@reason_option
def drain(client: "Client", instrument: str, reason: str) -> Any:
    """Like hold, but it first serves the samples that are already under way."""
    return client.drain(instrument, reason)


@client_command()
@click.argument("instrument")
def release(client: "Client", instrument: str) -> Any:
    """Let a held or drained instrument work again, once you have seen to it."""
    return client.release(instrument)


@client_command()
@click.argument("instrument")
@campaign_argument("name")
@click.option("--until", required=True, metavar="TIME", help="Such as '2027-03-01 18:00', or 4h from now.")
def reserve(client: "Client", instrument: str, name: str, until: str) -> Any:
    """Keep an instrument for one campaign."""
    from labtide_campaign.schema import seconds

    try:
        end = (
            datetime.now() + timedelta(seconds=seconds(until))
            if until[-1:].isalpha() and ":" not in until
            else datetime.fromisoformat(until)
        )
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"--until: {until!r} is no time such as 2027-03-01 18:00, and no duration such as 4h"
        ) from None
    return client.reserve(instrument, name, end)


@client_command()
@click.argument("instrument")
def unreserve(client: "Client", instrument: str) -> Any:
    """End an instrument's reservation early."""
    return client.unreserve(instrument)


@client_command()
@click.argument("experiment")
@reason_option
def retry(client: "Client", experiment: str, reason: str) -> Any:
    """Run the step again at which an experiment faulted or became unknown. You vouch that this is safe."""
    return client.retry(experiment, reason)


@client_command()
@campaign_argument("name")
@click.argument("ids", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Everything that is waiting.")
def approve(client: "Client", name: str, ids: tuple[str, ...], every: bool) -> Any:
    """Let these proposals or plates run. `labtide status NAME` lists those that wait."""
    if every == bool(ids):
        raise click.UsageError("give the ids of experiments or plates, or --all")
    return client.approve(name, *ids or (e.id for e in client.status(name).campaigns[0].unapproved))


@client_command()
@campaign_argument("name")
@click.argument("ids", nargs=-1, required=True)
@reason_option
def reject(client: "Client", name: str, ids: tuple[str, ...], reason: str) -> Any:
    """Turn down proposals, wells or whole plates. Their conditions aren't proposed again."""
    return client.reject(name, *ids, reason=reason)


@client_command()
@click.argument("experiment")
@click.argument("conditions", nargs=-1, required=True)
def edit(client: "Client", experiment: str, conditions: tuple[str, ...]) -> Any:
    """Change a proposal's parameters, given as NAME=VALUE. That approves it, unless it is on a plate."""
    return client.edit(experiment, pairs(conditions))


@client_command()
@campaign_argument("name")
@click.argument("conditions", nargs=-1, required=True)
@click.option("--repeat", is_flag=True, help="Even if the campaign already has these conditions.")
def queue(client: "Client", name: str, conditions: tuple[str, ...], repeat: bool) -> Any:
    """Run an experiment of your own next, with its parameters given as NAME=VALUE."""
    return client.queue(name, pairs(conditions), repeat=repeat)[0]


@client_command()
@campaign_argument("name")
@click.argument("ids", nargs=-1)
def accept(client: "Client", name: str, ids: tuple[str, ...]) -> Any:
    """Give the model results that a failed control put in doubt: these, or all. `retract` drops the bad ones."""
    return client.accept(name, *ids)


@client_command()
@click.argument("about", default="")
@click.option("--last", type=click.IntRange(1, 10_000), default=100, show_default=True)
def history(client: "Client", about: str, last: int) -> Any:
    """Show who did what: in the lab, or about one campaign, experiment, instrument or person."""
    return client.history(about, last)
