"""Where a lab's schedulers are, how to recognise them, and who the caller is."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import grpc
import msgspec

from labtide_campaign.errors import Denied, InvalidInput, Unavailable
from labtide_campaign.home import Home


@dataclass(frozen=True)
class Credentials:
    """What `labtide credentials` writes, as JSON."""

    token: str = field(repr=False)
    certificate: str = field(repr=False)
    """The lab's, in PEM."""
    addresses: tuple[str, ...] = ()

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            return msgspec.json.decode(Path(path).read_bytes(), type=cls)
        except OSError as error:
            raise InvalidInput(f"{path}: {error.strerror}") from None
        except msgspec.DecodeError as error:
            raise InvalidInput(f"{path}: not a file from `labtide credentials`: {error}") from None

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),)

    def for_channel(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.certificate.encode())


class Route:
    """What isn't given comes from `LABTIDE_CREDENTIALS`, then from the lab in `home`.

    `scheduler` is HOST:PORT, or several: in a list, or with commas between them.
    """

    def __init__(
        self,
        scheduler: str | Sequence[str] | None = None,
        credentials: Credentials | str | Path | None = None,
        home: str | Path | None = None,
    ) -> None:
        self.home = Home.at(home)
        given = credentials or os.environ.get("LABTIDE_CREDENTIALS") or None
        self.given = Credentials.load(given) if isinstance(given, str | Path) else given
        self.fixed = split_addresses(scheduler or (self.given.addresses if self.given else ()))
        """Empty if it follows the scheduler of the home folder."""

    def __str__(self) -> str:
        return f"at {' or '.join(self.fixed)}" if self.fixed else f"of {self.home.path}"

    def find(self) -> Credentials:
        """With at least one address. It is looked up each time, since a restarted scheduler may have another port."""
        if not (addresses := self.fixed or split_addresses(self.home.address() or ())):
            raise Unavailable(f"no scheduler is running in {self.home.path}; start one with `labtide serve`")
        if self.given:
            return Credentials(self.given.token, self.given.certificate, addresses)
        try:
            token = self.home.token_file.read_text().strip()
            return Credentials(token, self.home.certificate_file.read_text(), addresses)
        except FileNotFoundError:
            raise Unavailable(
                f"{self.home.path} holds no lab; give that lab's --home, or --credentials from `labtide credentials`"
            ) from None
        except OSError as error:
            raise Denied(f"{self.home.path}: {error.strerror}; ask the lab's operator for --credentials") from None


def split_addresses(given: str | Sequence[str]) -> tuple[str, ...]:
    addresses = tuple(
        part.strip() for text in ([given] if isinstance(given, str) else given) for part in text.split(",")
    )
    for address in addresses:
        if not re.fullmatch(r"([\w.-]+|\[[\w:.%]+\]):\d{1,5}", address):
            raise InvalidInput(f"{address!r} should read HOST:PORT")
    return addresses
