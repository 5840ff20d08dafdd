"""Commands that start a scheduler."""

import ipaddress
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from labtide.cli.campaigns import files_argument, load_checked
from labtide.cli.guidance import endpoint_of, endpoint_options
from labtide.cli.reach import PORT, home_option, store_option
from labtide_campaign.errors import InvalidInput

_PORT = click.IntRange(0, 65535)


def _web_address(_: click.Context, __: click.Parameter, url: str | None) -> str | None:
    if url and not re.match(r"https?://[\w\[]", url):
        raise click.BadParameter("it must begin with https:// or http://")
    return url


def _lab_options(port: int = 0, http_port: int = 0) -> Callable[[Callable[..., None]], Callable[..., None]]:
    options: list[Callable[..., Any]] = [
        home_option,
        store_option,
        click.option(
            "--listen",
            type=ipaddress.ip_address,
            default="127.0.0.1",
            show_default=True,
            metavar="IP",
            help="0.0.0.0 lets other computers connect, with TLS and `labtide credentials`.",
        ),
        click.option("--port", type=_PORT, default=port, show_default=True, help="For gRPC. 0: any free one."),
        click.option("--http-port", type=_PORT, default=http_port, show_default=True, help="For the page and metrics."),
        click.option(
            "--webhook",
            envvar="LABTIDE_WEBHOOK",
            callback=_web_address,
            metavar="URL",
            help="It is told of whatever needs a person, and of each finished campaign.",
        ),
        click.option(
            "--log",
            envvar="LABTIDE_LOG",
            type=click.Choice(["warnings", "text", "json"]),
            default="warnings",
            show_default=True,
            help="With text or json, every change is logged.",
        ),
        endpoint_options,
        click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True),
        click.option("--planners", type=click.IntRange(min=1), help="Default: one for each GPU, or up to 4 on CPUs."),
        click.option(
            "--ray", "ray_address", metavar="ADDRESS", help="Join this Ray cluster. Default: start a private one."
        ),
        click.option(
            "--lease",
            type=click.FloatRange(min=0.2),
            default=60,
            show_default=True,
            help="Seconds of silence after which a run is unknown.",
        ),
    ]

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


@click.command()
@_lab_options(port=PORT, http_port=PORT + 1)
def serve(**options: Any) -> None:
    """Run a scheduler until it is interrupted. On a Redis that has one already, stand by to take over."""
    from labtide.cli.local_lab import LocalLab

    LocalLab(endpoint_of(options), **options).serve()


@click.command()
@files_argument
@click.option(
    "--replay",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="TABLE",
    help="Simulate the instrument from this table of results.",
)
@click.option(
    "--export", type=click.Path(dir_okay=False, path_type=Path), metavar="OUT.csv", help="Write the experiments here."
)
@_lab_options()
def run(files: tuple[Path, ...], replay: Path | None, export: Path | None, **options: Any) -> None:
    """Run campaigns to their end, on the instruments that connect. Run again, it resumes."""
    from labtide.cli.local_lab import LocalLab, replayed
    from labtide.cli.show import say
    from labtide_campaign.export import write_export
    from labtide_campaign.table_writer import check_writable

    if export and export.resolve() in [path.resolve() for path in (*files, replay) if path]:
        raise InvalidInput(f"{export}: --export would overwrite an input")
    if export:
        check_writable(export)
    campaigns = [load_checked(path, for_scheduler=replay is None) for path in files]
    replays = [replayed(campaign, replay) for campaign in campaigns] if replay else []
    lab = LocalLab(endpoint_of(options), **options)
    with lab.ran([campaign for campaign, _ in replays] or campaigns, [replay for _, replay in replays]) as experiments:
        if export:
            write_export(experiments, export)
            say("", f"Wrote {len(experiments)} experiments to {export}")


@click.command()
@click.option("--keep", is_flag=True, help="Keep the lab and its web page open afterwards, until Ctrl-C.")
@_lab_options()
def demo(keep: bool, **options: Any) -> None:
    """Run four campaigns on shared simulated instruments. It needs no key, server or GPU."""
    from labtide import demo as scene
    from labtide.cli.local_lab import LocalLab
    from labtide.cli.show import say

    say(scene.INTRODUCTION, "")
    given = click.get_current_context().get_parameter_source("store") is click.core.ParameterSource.COMMANDLINE
    with tempfile.TemporaryDirectory(prefix="labtide-demo-") as scratch:  # simulated results stay out of a real lab
        options |= {"home": options["home"] or Path(scratch), "store": options["store"] if given else None}
        lab = LocalLab(endpoint_of(options), **options, shows_key=True)
        with lab.ran(scene.campaigns(), scene.instruments(), keep) as experiments:
            say(*scene.comparison(experiments))
