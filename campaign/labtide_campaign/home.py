"""The folder that holds a lab's state, and through which local programs find its scheduler."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from labtide_campaign.errors import Denied, InvalidInput


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def at(cls, path: str | Path | None = None) -> Self:
        return cls(Path(path or os.environ.get("LABTIDE_HOME") or ".labtide").absolute())

    def folder(self, name: str = "") -> Path:
        """The home or a folder in it, made if need be, and private to its owner."""
        try:
            for folder in (self.path, self.path / name):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                found = folder.stat()
                if sys.platform != "win32" and (found.st_mode & 0o002 or found.st_uid not in (0, os.getuid())):
                    raise InvalidInput(f"{folder} can't be a lab's home: another user could change what it holds")
        except OSError as error:
            raise InvalidInput(f"{self.path} can't be a lab's home: {error.strerror}") from None
        return self.path / name

    @property
    def journal_file(self) -> Path:
        return self.path / "journal.sqlite"

    @property
    def store_file(self) -> Path:
        """It names the Redis that holds the journal, if one does."""
        return self.path / "store"

    @property
    def address_file(self) -> Path:
        return self.path / "address"

    @property
    def token_file(self) -> Path:
        """Whoever can read it owns the lab."""
        return self.path / "access" / "token"

    @property
    def certificate_file(self) -> Path:
        return self.path / "access" / "certificate.pem"

    @property
    def key_file(self) -> Path:
        return self.path / "access" / "key.pem"

    def address(self) -> str | None:
        """Where the lab's scheduler listens, or None if it isn't running."""
        try:
            return self.address_file.read_text().strip()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            raise Denied(f"{self.path} belongs to another user; ask them for --credentials") from None
