"""Commands that copy or move a lab's journal."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from labtide.cli.reach import home_option, store_option
from labtide_campaign.home import Home

if TYPE_CHECKING:
    from labtide_scheduler.core.lab import Lab

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("file", type=_FILE)
@home_option
@store_option
def backup(file: Path, home: Path | None, store: str | None) -> None:
    """Copy the journal to FILE, and check the copy. The scheduler can go on meanwhile."""
    from labtide.cli.show import say
    from labtide_scheduler.backups import back_up

    say(f"Wrote {file}: {_size(back_up(Home.at(home), store, file))}.")


@click.command()
@click.argument("file", type=_FILE)
@home_option
@store_option
@click.option("--replace", is_flag=True, help="Replace the lab that is there, even while it runs. It is saved first.")
def restore(file: Path, home: Path | None, store: str | None, replace: bool) -> None:
    """Make a backup the lab's journal. Its campaigns start paused, with unfinished experiments unknown."""
    from labtide.cli.show import say
    from labtide_scheduler import backups

    lab, saved = backups.restore(Home.at(home), store, file, replace=replace)
    say(f"Restored {_size(lab)}. Campaigns are paused: see `labtide status`, settle what is unknown, then resume them.")
    if saved:
        say(f"The journal that it replaced is in {saved}.")
    if names := ", ".join(token.name for token in lab.tokens.values()):
        say(f"These tokens are in force, as they were when the backup was made: {names}.")


@click.command()
@click.argument("to", metavar="URL|sqlite")
@home_option
@store_option
def move(to: str, home: Path | None, store: str | None) -> None:
    """Move the journal of a stopped lab to Redis, or back to SQLite. The lab then carries on as it was."""
    from labtide.cli.show import say
    from labtide_scheduler import backups

    lab = backups.move(Home.at(home), store, None if to == "sqlite" else to)
    say(
        f"Moved {_size(lab)}. From now on, " + ("leave out --store." if to == "sqlite" else "give that URL as --store.")
    )


def _size(lab: "Lab") -> str:
    return f"{len(lab.campaigns):,} campaigns and {len(lab.experiments):,} experiments"
