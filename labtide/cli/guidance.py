"""Commands around the LLM."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labtide.cli.reach import campaign_argument, client_command
from labtide_campaign.errors import InvalidInput, LabtideError

if TYPE_CHECKING:
    from labtide.client import Client
    from labtide_workers.advice.chat import Chat
    from labtide_workers.advice.queries import Endpoint

_timeout_option = click.option(
    "--timeout", type=click.FloatRange(min=0.1), default=120, show_default=True, help="Seconds for one query."
)


def endpoint_options(function: Callable[..., None]) -> Callable[..., None]:
    for name, default, text in (
        ("embedding-model", None, "Embed notes at the endpoint, with this model. Default: a small local one."),
        ("notes-model", None, "A cheaper model, for taking and checking notes."),
        ("concurrency", 8, "The most queries at once."),
        ("url", None, "Its OpenAI-compatible endpoint. Default: OpenAI's."),
        ("model", None, "Ask this model. Without it, no LLM is used."),
    ):
        variable, kind = (
            f"LABTIDE_LLM_{name.upper().replace('-', '_')}",
            click.IntRange(min=1) if default else click.STRING,
        )
        function = click.option(f"--llm-{name}", envvar=variable, type=kind, default=default, help=text)(function)
    return function


def endpoint_of(options: dict[str, Any]) -> "Endpoint | None":
    """Takes the options that `endpoint_options` adds out of `options`."""
    from labtide_workers.advice.queries import Endpoint

    given = {
        name.removeprefix("llm_"): value
        for name in list(options)
        if name.startswith("llm_") and (value := options.pop(name))
    }
    if "model" not in given and len(given) > 1:
        raise InvalidInput(f"--llm-{min(given.keys() - {'concurrency'}).replace('_', '-')} needs --llm-model")
    return Endpoint(**given) if "model" in given else None


def _chat(options: dict[str, Any]) -> "Chat":
    from labtide_workers.advice.chat import Chat

    if (endpoint := endpoint_of(options)) is None:
        raise InvalidInput("name a model with --llm-model or LABTIDE_LLM_MODEL")
    return Chat(endpoint)


@click.command()
@click.argument("description")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Default: a new file, named for the campaign.",
)
@_timeout_option
@endpoint_options
def draft(description: str, output: Path | None, timeout: float, **options: Any) -> None:
    """Have the LLM write a campaign file from a description in words, for you to review."""
    import asyncio

    import yaml

    from labtide_campaign.files import file_name, write_whole
    from labtide_workers.advice.draft import draft as write

    if output and output.exists():
        raise InvalidInput(f"{output} exists; name another file with --output")
    campaign = asyncio.run(write(_chat(options), description, timeout))
    stem = file_name(campaign.name, "")
    path = output or next(
        path for n in range(1, 10_000) if not (path := Path(f"{stem}{f'-{n}' * (n > 1)}.yaml")).exists()
    )
    document = campaign.document()
    for parameter in document["parameters"].values():
        if "choices" in parameter and not any(parameter["choices"].values()):
            parameter["choices"] = list(parameter["choices"])
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    write_whole(path, f"# Drafted by an LLM. Check every range, unit and limit before you run it.\n{text}".encode())
    click.echo(f"Wrote {path}. Review it before you run it.")


@click.command()
@_timeout_option
@endpoint_options
def doctor(timeout: float, **options: Any) -> None:
    """Try the LLM endpoint with a sample campaign, and say what is wrong."""
    import asyncio

    from labtide.cli.show import say
    from labtide_workers.advice.doctor import examine

    async def examined(chat: "Chat") -> bool:
        say(f"Endpoint {chat.endpoint.url}")
        healthy = True
        async for good, finding in examine(chat, timeout):
            say(f"{'ok' if good else 'PROBLEM'}: {finding}")
            healthy &= good
        return healthy

    if not asyncio.run(examined(_chat(options))):
        raise LabtideError("campaigns would run without some of the LLM's help")


@client_command()
@campaign_argument("name")
def transcript(client: "Client", name: str) -> Any:
    """Show every prompt that was sent about a campaign, with its reply."""
    return client.transcript(name)
