"""Commands on campaigns."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labtide.cli.reach import campaign_argument, client_command, pairs

if TYPE_CHECKING:
    from labtide.client import Client
    from labtide_campaign.campaign import Campaign

files_argument = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))


def load_checked(path: Path, *, for_scheduler: bool = True) -> "Campaign":
    """Everything that submitting would check, with the file named in the error."""
    import random

    from labtide_campaign.campaign import Campaign
    from labtide_campaign.errors import InvalidInput
    from labtide_scheduler.core import campaigns
    from labtide_scheduler.core.lab import Lab
    from labtide_workers.planning.domain import check_plannable

    campaign = Campaign.load(path)
    try:
        if for_scheduler:
            campaign.check_schedulable()
        check_plannable(campaign)
        campaigns.submit(Lab(), campaign, time.time(), random.Random())
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {str(error).removeprefix(f'{campaign.name}: ')}") from None
    return campaign


@click.command()
@files_argument
def check(files: tuple[Path, ...]) -> None:
    """Check campaign files, and say what they hold."""
    from labtide.cli.show import summary

    for path in files:
        click.echo(f"{path}: {summary(load_checked(path, for_scheduler=False))}")


@click.command()
def schema() -> None:
    """Print the campaign file's JSON Schema, for editors."""
    from labtide_campaign.campaign import Campaign

    click.echo(json.dumps(Campaign.model_json_schema(), indent=1, ensure_ascii=False))


@client_command(needs_scheduler=True)
@files_argument
def submit(client: "Client", files: tuple[Path, ...]) -> Any:
    """Send campaigns to the scheduler. Sending one again changes nothing."""
    return [client.submit(campaign) for campaign in list(map(load_checked, files))]


@client_command()
@click.argument("file", type=click.Path(path_type=Path))
def update(client: "Client", file: Path) -> Any:
    """Apply an edited campaign file to the campaign of that name. Its results stay."""
    campaign = load_checked(file)
    before = client.campaign(campaign.name)
    if before.instrument and before.instrument.kind == "replay" and before.candidates:  # it stays on its table
        campaign = campaign.changed(instrument=before.instrument, candidates=campaign.rows_inside(before.candidates))
    return client.update(campaign)


@client_command()
@campaign_argument("names", nargs=-1)
def status(client: "Client", names: tuple[str, ...]) -> Any:
    """Show the lab, or some campaigns in detail."""
    from labtide.cli.show import Detailed

    view = client.status(*names)
    return Detailed(view) if names else view


@client_command(needs_scheduler=True)
@campaign_argument("names", nargs=-1)
def watch(client: "Client", names: tuple[str, ...]) -> Any:
    """Show live progress until these campaigns, or all, have ended."""
    from labtide.cli.show import Detailed, follow

    return Detailed(follow(client.watch(*names), quiet=click.get_current_context().meta["json"]))


@client_command()
@campaign_argument("name")
def pause(client: "Client", name: str) -> Any:
    """Start nothing more of a campaign. Samples that are under way go on."""
    return client.pause(name)


@client_command()
@campaign_argument("name", required=False)
@click.option("--all", "every", is_flag=True, help="Every paused campaign, as after a restore.")
def resume(client: "Client", name: str | None, every: bool) -> Any:
    """Let a paused campaign go on."""
    if every == bool(name):
        raise click.UsageError("give a campaign's name, or --all")
    if name:
        return client.resume(name)
    return [client.resume(campaign.name) for campaign in client.status().campaigns if campaign.status == "paused"]


@client_command()
@campaign_argument("name")
def cancel(client: "Client", name: str) -> Any:
    """End a campaign for good. Its results are kept."""
    return client.cancel(name)


@client_command()
@campaign_argument("name")
@click.argument("conditions", nargs=-1, required=True)
@click.option("--confidence", type=float, default=0.5, show_default=True, help="From 0 to 1. 0 takes the advice back.")
@click.option("--reason", default="")
@click.option("--by", default="expert", show_default=True, help="Who gives it.")
def advise(client: "Client", name: str, conditions: tuple[str, ...], confidence: float, reason: str, by: str) -> Any:
    """Say where you expect good results.

    For example: labtide advise arylation ligand=XPhos,BrettPhos temperature=100..120
    """
    parameters = client.campaign(name).parameters
    where: dict[str, Any] = {}
    for key, text in pairs(conditions).items():
        if key in parameters and (choices := parameters[key].choices):
            where[key] = text if text in choices else [choice.strip() for choice in text.split(",")]
        else:
            where[key] = {"range": text.split("..")} if ".." in text else text
    return client.advise(name, where, confidence, reason, by)
