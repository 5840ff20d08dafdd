"""Commands on results, and on what the model makes of them."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labtide.cli.reach import answer, campaign_argument, client_command, pairs
from labtide_campaign.files import is_yaml

if TYPE_CHECKING:
    from labtide.client import Client

reason_option = click.option("--reason", default="", help="Kept in the journal.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Give the verdict on each row, and change nothing.")


@client_command()
@campaign_argument("name")
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
def export(client: "Client", name: str, file: Path | None) -> Any:
    """Write a campaign's experiments to FILE (.csv, .tsv, .xlsx or .json), or as CSV to standard output."""
    from labtide_campaign.export import as_csv

    if click.get_current_context().meta["json"] and file is None:
        return client.experiments(name)
    if file is None:
        return click.echo(as_csv(client.experiments(name), client.campaign(name).goals.names).encode(), nl=False)
    return client.export(name, file)


@client_command()
@campaign_argument("name")
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
def report(client: "Client", name: str, file: Path | None) -> Any:
    """Write a campaign as one HTML file, with its plots and its conclusion. FILE is NAME.html by default, or -."""
    from labtide_campaign.files import check_suffix, file_name, write_whole

    if str(file) == "-":
        return click.echo(client.report(name).encode(), nl=False)
    check_suffix(file := file or Path(file_name(name, ".html")), ".html", ".htm")
    write_whole(file, client.report(name).encode())
    return answer({"file": str(file)}, f"Wrote {file}")


@client_command("import")
@campaign_argument("name")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@dry_run_option
def import_results(client: "Client", name: str, file: Path, dry_run: bool) -> Any:
    """Add earlier results from a table: all of its rows, or none."""
    return client.import_results(name, file, dry_run=dry_run)


@client_command(may_found_lab=True)
@click.argument("campaign")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def worksheet(client: "Client", campaign: str, file: Path) -> Any:
    """Write the experiments that a person is to do next to a new FILE (.csv or .xlsx).

    CAMPAIGN is a name, or a campaign file, which is submitted first. No scheduler needs to be running.
    """
    from labtide.cli.campaigns import load_checked

    if is_yaml(campaign):
        campaign = client.submit(load_checked(Path(campaign))).name
    experiments = client.worksheet(campaign, file)
    click.echo(
        f"Wrote {file}. Fill it in, then run: {shlex.join(['labtide', 'hand-in', campaign, str(file)])}", err=True
    )
    return experiments


@client_command("hand-in")
@campaign_argument("name")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@dry_run_option
def hand_in(client: "Client", name: str, file: Path, dry_run: bool) -> Any:
    """Take the finished rows of a worksheet. Hand it in as often as you like."""
    return client.hand_in(name, file, dry_run=dry_run)


@client_command()
@campaign_argument("name")
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
def files(client: "Client", name: str, folder: Path | None) -> Any:
    """List the files that instruments attached to a campaign or, with FOLDER, save them there by experiment."""
    from labtide_campaign.attachments import places
    from labtide_campaign.errors import InvalidInput
    from labtide_campaign.files import write_whole

    attached = client.files(name)
    for file, path in places(attached, folder).items() if folder else ():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"{path.parent}: can't be made: {error.strerror}") from None
        write_whole(path, client.fetch(file))
    return attached


@client_command()
@click.argument("experiment")
@click.argument("results", nargs=-1, required=True)
@reason_option
def correct(client: "Client", experiment: str, results: tuple[str, ...], reason: str) -> Any:
    """Replace results of an experiment, given as NAME=VALUE. The journal keeps the old ones."""
    return client.correct(experiment, _numbers(results), reason)


@client_command()
@click.argument("experiment")
@reason_option
def retract(client: "Client", experiment: str, reason: str) -> Any:
    """Take an experiment's result away from the model."""
    return client.retract(experiment, reason)


@client_command()
@click.argument("experiment")
@click.argument("state", type=click.Choice(["completed", "infeasible", "faulted", "cancelled"]))
@click.argument("results", nargs=-1)
@reason_option
def settle(client: "Client", experiment: str, state: str, results: tuple[str, ...], reason: str) -> Any:
    """Say what became of an unknown experiment.

    With completed, give its results as NAME=VALUE. After faulted, the budget isn't charged and the conditions may be
    chosen again. After cancelled, it is charged and they never are. To run the same sample's step again, use retry.
    """
    return client.settle(experiment, state, _numbers(results), reason)


@client_command()
@campaign_argument("name")
@click.argument("conditions", nargs=-1, required=True)
def predict(client: "Client", name: str, conditions: tuple[str, ...]) -> Any:
    """Predict the results at conditions given as NAME=VALUE, with 95% intervals."""
    return client.predict(name, [pairs(conditions)])[0]


@client_command()
@campaign_argument("name")
def explain(client: "Client", name: str) -> Any:
    """Show which parameters matter, and how well the model predicts."""
    return client.explain(name)


def _numbers(assignments: tuple[str, ...]) -> dict[str, float]:
    from labtide_campaign.space import finite

    return {name: finite(name, value) for name, value in pairs(assignments).items()}
