"""Commands on results, and on what the model makes of them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labtide.cli.reach import client_command, pairs

if TYPE_CHECKING:
    from labtide.client import Client

reason_option = click.option("--reason", default="", help="Kept in the journal.")


@client_command()
@click.argument("name")
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
def export(client: "Client", name: str, file: Path | None) -> Any:
    """Write a campaign's experiments as CSV, to FILE or to standard output."""
    from labtide_campaign.export import as_csv

    if click.get_current_context().meta["json"] and file is None:
        return client.experiments(name)
    return (
        click.echo(as_csv(client.experiments(name)).encode(), nl=False) if file is None else client.export(name, file)
    )


@client_command("import")
@click.argument("name")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def import_results(client: "Client", name: str, file: Path) -> Any:
    """Add earlier results from a table: all of its rows, or none."""
    return client.import_results(name, file)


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
    chosen again. After cancelled, it is charged and they never are.
    """
    return client.settle(experiment, state, _numbers(results), reason)


@client_command()
@click.argument("name")
@click.argument("conditions", nargs=-1, required=True)
def predict(client: "Client", name: str, conditions: tuple[str, ...]) -> Any:
    """Predict the results at conditions given as NAME=VALUE, with 95% intervals."""
    return client.predict(name, [pairs(conditions)])[0]


@client_command()
@click.argument("name")
def explain(client: "Client", name: str) -> Any:
    """Show which parameters matter, and how well the model predicts."""
    return client.explain(name)


def _numbers(assignments: tuple[str, ...]) -> dict[str, float]:
    from labtide_campaign.space import finite

    return {name: finite(name, value) for name, value in pairs(assignments).items()}
