"""Commands that post-train a small model as an adviser."""

import importlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labtide.cli.reach import client_command
from labtide_campaign.errors import InvalidInput

if TYPE_CHECKING:
    from labtide.client import Client


@click.group()
def train() -> None:
    """Tune a small model as an adviser. Needs the train extra."""


@client_command("export")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
def _export(client: "Client", file: Path, names: tuple[str, ...]) -> Any:
    """Write the valid recorded replies of these campaigns, or of all, with their reasoning, for `train lora`."""
    from labtide_campaign.files import write_whole

    lines = []
    for campaign in client.status(*names).campaigns:
        for exchange in client.transcript(campaign.name):
            if not exchange.failure:
                reply = f"<think>{exchange.thinking}</think>{exchange.reply}" if exchange.thinking else exchange.reply
                lines.append(
                    json.dumps({"prompt": exchange.prompt, "completion": [{"role": "assistant", "content": reply}]})
                )
    write_whole(file, "".join(f"{line}\n" for line in lines).encode())
    click.echo(f"Wrote {len(lines)} replies to {file}", err=True)


train.add_command(_export)


def _stage(name: str, function: str, first_seed: int, learning_rate: float, help: str) -> None:
    @train.command(name, help=help)
    @click.argument("model")
    @click.argument("out", type=click.Path(file_okay=False, path_type=Path))
    @click.argument("files", nargs=-1, type=click.Path(dir_okay=False, path_type=Path))
    @click.option(
        "--simulated", type=click.IntRange(0, 400_000), default=0, help="Also train on this many simulated campaigns."
    )
    @click.option("--steps", type=click.IntRange(min=1), help="Default: one for each example.")
    @click.option("--learning-rate", type=float, default=learning_rate, show_default=True)
    def command(
        model: str, out: Path, files: tuple[Path, ...], simulated: int, steps: int | None, learning_rate: float
    ) -> None:
        from labtide_workers.training import examples

        if out.exists() and any(out.iterdir()):
            raise InvalidInput(f"{out} isn't empty; name a new folder")
        rows = [*examples.read_examples(files), *examples.simulated(range(first_seed, first_seed + simulated))]
        if not rows:
            raise InvalidInput("there is nothing to train on; name a file, or give --simulated")
        getattr(_stages(), function)(model, rows, out, steps or len(rows), learning_rate)
        click.echo(f"Saved the model to {out}")


_stage("lora", "tune", 0, 1e-3, "Tune MODEL with LoRA on FILES of recorded replies, or of questions and answers.")
_stage(
    "grpo",
    "reinforce",
    500_000,
    5e-5,
    "Tune MODEL with GRPO, on simulated campaigns or FILES of questions and answers.",
)


@train.command()
@click.argument("model")
@click.option("--campaigns", type=click.IntRange(min=1), default=32, show_default=True)
def evaluate(model: str, campaigns: int) -> None:
    """Measure MODEL's advice on simulated campaigns that training never sees."""
    found = _stages().evaluate(model, campaigns)
    error = "" if found.error is None else f" ± {found.error:.2f}"
    quality = "" if found.quality is None else f"; quality {found.quality:.2f}{error} (chance is 0.50)"
    click.echo(f"{found.valid} of {found.campaigns} replies are valid{quality}")


def _stages() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module("labtide_workers.training.stages")
    except ImportError as error:
        raise InvalidInput(f"training needs {error.name}; install Labtide with its train extra") from None
