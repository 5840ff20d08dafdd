"""The `labtide` command. Commands import what they need when they run, so that `--help` is instant."""

import os
from types import ModuleType
from typing import Any

import click

from labtide.cli import access, backups, campaigns, guidance, knowledge, operating, results, serving, training
from labtide_campaign.errors import InvalidInput, LabtideError

_SECTIONS = {
    serving: "Start a lab",
    campaigns: "Campaigns",
    results: "Results",
    operating: "Instruments and proposals",
    access: "Access",
    backups: "Backups",
    guidance: "The LLM",
    knowledge: "Lab knowledge",
    training: "Post-training",
}


def _commands_of(module: ModuleType) -> list[click.Command]:
    """Without those that belong to one of its groups."""
    found = [value for value in vars(module).values() if isinstance(value, click.Command)]
    nested = [command for group in found if isinstance(group, click.Group) for command in group.commands.values()]
    return [command for command in found if command not in nested]


class _Group(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for module, title in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:11}", c.get_short_help_str(130)) for c in _commands_of(module)])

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


for _module in _SECTIONS:
    for _command in _commands_of(_module):
        main.add_command(_command)
