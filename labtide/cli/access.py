"""Commands on who may reach the lab."""

import os
import socket
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labtide.cli.reach import PORT, answer, client_command, home_option
from labtide_campaign.errors import InvalidInput
from labtide_campaign.home import Home

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from labtide.client import Client

_FILE = click.Path(dir_okay=False, path_type=Path)


@client_command(may_found_lab=True)
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(["viewer", "scientist", "operator", "instrument"]))
@click.option(
    "--address",
    "addresses",
    multiple=True,
    metavar="HOST:PORT",
    help="Where the holder finds a scheduler; one for each. Default: this computer.",
)
@click.option("--out", type=_FILE, help="Default: NAME.credentials.json.")
@click.option("--bare", is_flag=True, help="Write the token alone, as Prometheus wants it.")
def credentials(
    client: "Client", name: str, role: str, addresses: tuple[str, ...], out: Path | None, bare: bool
) -> Any:
    """Write a file with a new token for NAME, the lab's certificate and its addresses.

    An instrument's NAME is the one that it registers under. A scientist's is the `owner` of their campaigns.
    """
    from urllib.parse import quote

    import msgspec

    from labtide_protos.route import Credentials, split_addresses
    from labtide_protos.v1.access_pb2 import Holder

    where = split_addresses(addresses) or _addresses(client)
    path = out or Path(f"{quote(name, safe='')}.{'token' if bare else 'credentials.json'}")
    try:
        file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    with file:
        try:
            issued = _call(client, "IssueToken", Holder(name=name, role=role))
        except BaseException:
            path.unlink()
            raise
        whole = msgspec.json.encode(Credentials(issued["token"], issued["certificate"], where))
        file.write(issued["token"].encode() if bare else msgspec.json.format(whole))
    use = "" if bare else f" at {' or '.join(where)}, to be given as --credentials"
    line = f"Wrote {path}, for the {role} {name}{use}. Keep it secret."
    return answer({"name": name, "role": role, "file": str(path), "addresses": where}, line)


@client_command(needs_scheduler=True)
def page(client: "Client") -> Any:
    """Print the web page's address, with a key that signs you in."""
    return answer({"url": (url := client.page())}, url)


@click.command()
@home_option
def keys(home: Path | None) -> None:
    """Make a lab's certificate and its owner's token ahead of its first start, to share them with a standby."""
    from labtide_scheduler.access.keys import keys_of

    keys_of(Home.at(home))
    click.echo(f"The keys are in {Home.at(home).token_file.parent}")


@client_command()
def tokens(client: "Client") -> Any:
    """List who has a token."""
    from labtide_protos.v1.access_pb2 import ListTokensRequest

    holders = _call(client, "ListTokens", ListTokensRequest())["holders"]
    lines = [
        f"{holder['name']}: {holder['role']}, issued by {holder['issued_by']} on "
        + time.strftime("%Y-%m-%d", time.localtime(holder["issued_at"]))
        for holder in holders
    ]
    return answer(holders, *lines or ["No one has a token."])


@client_command()
@click.argument("name")
def revoke(client: "Client", name: str) -> Any:
    """End NAME's token, at once."""
    from labtide_protos.v1.access_pb2 import Holder

    return answer(_call(client, "RevokeToken", Holder(name=name))["holders"], f"Revoked the token of {name}.")


def _addresses(client: "Client") -> tuple[str, ...]:
    """Those that this command was given, or else this computer's name, and loopback for a holder who is on it."""
    route = client.line.route
    if route.fixed and not click.get_current_context().meta["offline"]:
        return route.fixed
    if (running := route.home.address()) is None:
        return (f"{socket.gethostname()}:{PORT}", f"127.0.0.1:{PORT}")
    host, _, port = running.rpartition(":")
    return (f"{socket.gethostname()}:{port}", running) if host in ("127.0.0.1", "[::1]") else (running,)


def _call(client: "Client", method: str, request: "Message") -> Any:
    from labtide_protos.convert import plain
    from labtide_protos.v1.access_pb2_grpc import AccessServiceStub

    return plain(client.line.call(AccessServiceStub, method, request))
