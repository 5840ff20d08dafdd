"""The `labtide-instrument` command."""

import asyncio
import logging
import signal
import sys
from pathlib import Path

import click

from labtide_campaign.errors import InvalidInput, LabtideError
from labtide_campaign.files import is_yaml
from labtide_campaign.yaml_file import Unquoted
from labtide_instruments.agent import Agent
from labtide_instruments.loading import load_driver


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("driver")
@click.option(
    "--scheduler", metavar="HOST:PORT[,…]", envvar="LABTIDE_SCHEDULER", help="Default: the lab in the home folder."
)
@click.option("--home", type=click.Path(path_type=Path), help="Default: $LABTIDE_HOME or ./.labtide.")
@click.option(
    "--credentials",
    type=click.Path(path_type=Path),
    envvar="LABTIDE_CREDENTIALS",
    help="A file from `labtide credentials`, for a lab on another computer.",
)
@click.option("--name", help="The instrument's name in the lab.")
@click.option("--kind", help="Its kind, if not the driver's own.")
@click.option("--slots", type=click.IntRange(min=1), help="How many runs it can do at once.")
@click.option(
    "--set", "arguments", multiple=True, metavar="KEY=VALUE", help="An argument for the class, or a key of the file."
)
def main(
    driver: str,
    scheduler: str | None,
    home: Path | None,
    credentials: Path | None,
    arguments: tuple[str, ...],
    **overrides: object,
) -> None:
    """Connect DRIVER, an instrument file or a module:Class, to a lab. It waits for a scheduler that is away."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    try:
        given = {key: value for key, value in overrides.items() if value is not None}
        if is_yaml(driver):  # whose checks they must pass
            instrument = load_driver(driver, **_keywords(arguments) | given)
        else:
            vars(instrument := load_driver(driver, **_keywords(arguments))).update(given)
        asyncio.run(_serve(Agent(instrument, scheduler, home, credentials)))
    except asyncio.CancelledError:
        sys.exit(1)
    except LabtideError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)


def _keywords(arguments: tuple[str, ...]) -> dict[str, Unquoted]:
    if not all("=" in argument for argument in arguments):
        raise InvalidInput("write each --set as KEY=VALUE")
    return {key: Unquoted(value) for key, _, value in (argument.partition("=") for argument in arguments)}


async def _serve(agent: Agent) -> None:
    serving, loop = asyncio.create_task(agent.serve()), asyncio.get_running_loop()
    stopping = False

    def interrupted() -> None:
        nonlocal stopping
        if stopping:
            serving.cancel()
        elif agent.busy:
            logging.info("finishing what is running; interrupt again to abandon it")
        stopping = True
        agent.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(interrupted))
    await serving
