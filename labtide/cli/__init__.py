"""The `labtide` command. Commands import what they need when they run, so that `--help` is instant."""

import os
from typing import Any

import click

from labtide.cli import access, backups, campaigns, guidance, knowledge, operating, results, serving, training
from labtide_campaign.errors import InvalidInput, LabtideError


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # Ray forks only to run other programs
        try:
            return super().invoke(ctx)
        except LabtideError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, InvalidInput) else 1)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="labtide")
def main() -> None:
    """Run optimisation campaigns on a lab's instruments. Try `labtide demo`.

    Exit codes: 0 done, 1 failed, 2 bad input.
    """


for _module in (serving, campaigns, results, operating, guidance, knowledge, training, access, backups):
    for _name, _command in vars(_module).items():
        if isinstance(_command, click.Command) and not _name.startswith("_"):  # those belong to groups
            main.add_command(_command)
