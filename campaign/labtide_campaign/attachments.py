"""Raw files that belong to an experiment, such as a spectrum. Their content is kept in the journal alone."""

from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from msgspec import Struct

from labtide_campaign.errors import InvalidInput

MAX_FILE = 32 * 2**20
MAX_FILES = 100
"""For one experiment."""


class Attachment(Struct, frozen=True, kw_only=True):
    experiment: str
    name: str
    size: int
    digest: str
    """The SHA-256 of its content."""


def places(files: Iterable[Attachment], folder: Path) -> dict[Attachment, Path]:
    """A folder for each experiment. A later file of the same name, from another step or try, gets a prefix."""
    paths: dict[Attachment, Path] = {}
    taken: set[tuple[str, str]] = set()
    for file in files:
        for name in (file.experiment, file.name):
            check_attachment(name, 0)
        repeated = (key := (file.experiment, file.name.casefold())) in taken
        paths[file] = folder / file.experiment / (f"{file.digest[:8]} {file.name}" if repeated else file.name)
        taken.add(key)
    return paths


def check_attachment(name: str, size: int) -> None:
    """The name must be one that a file can have on any system, and that leads into no other folder."""
    plain = name.isprintable() and set(name).isdisjoint('<>:"/\\|?*') and name == name.strip().rstrip(".")
    if not plain or not 0 < len(name.encode()) <= 200 or PureWindowsPath(name).is_reserved():
        raise InvalidInput(f"{name[:200]!r} can't name an attached file; use a plain name such as spectrum.csv")
    if size > MAX_FILE:
        raise InvalidInput(f"{name} has {size:,} bytes, and an attached file may have {MAX_FILE // 2**20} MiB")
