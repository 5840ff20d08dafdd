"""Commands on the lab's notes and documents."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labtide.cli.reach import client_command
from labtide_campaign.errors import InvalidInput

if TYPE_CHECKING:
    from labtide.client import Client


@click.group()
def knowledge() -> None:
    """The notes and documents that the LLM is shown when they are relevant."""


@client_command("add", may_found_lab=True)
@click.argument("files", nargs=-1, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--text", help="A note, in place of a file.")
@click.option(
    "--triple",
    "triples",
    nargs=3,
    multiple=True,
    metavar="ENTITY RELATION ENTITY",
    help="What the note says, for the graph.",
)
def _add(client: "Client", files: tuple[Path, ...], text: str | None, triples: tuple[tuple[str, str, str], ...]) -> Any:
    """Add text, Markdown or PDF files, or one note."""
    from labtide_campaign.files import read_document

    documents = [(read_document(file), file.name) for file in files] + ([(text, "a person")] if text else [])
    if not documents:
        raise InvalidInput("name a file, or give --text")
    return [note for content, source in documents for note in client.add_knowledge(content, source, triples)]


@client_command("search")
@click.argument("words", nargs=-1, required=True)
def _search(client: "Client", words: tuple[str, ...]) -> Any:
    """Show the notes that a campaign with these keywords would be given."""
    return client.knowledge(" ".join(words))


@client_command("list")
def _list(client: "Client") -> Any:
    """Show every note, with its standing and its evidence."""
    return client.knowledge()


@client_command("remove")
@click.argument("which")
def _remove(client: "Client", which: str) -> Any:
    """Remove one note by its id, or all from one source."""
    return client.remove_knowledge(which)


for _command in (_add, _search, _list, _remove):
    knowledge.add_command(_command)
