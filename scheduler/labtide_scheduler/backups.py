"""Backups: a journal's entries as lines of JSON, compressed with gzip. They are the same for every back end."""

import contextlib
import gzip
import itertools
import os
import tempfile
import time
import zlib
from collections.abc import Generator, Iterable
from datetime import datetime
from pathlib import Path

from labtide_campaign.errors import InvalidInput, Refused
from labtide_campaign.files import write_whole
from labtide_campaign.home import Home
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.recovery import restored
from labtide_scheduler.core.step import advance
from labtide_scheduler.history import History, check_format, replay
from labtide_scheduler.journal import Journal, journal_at, open_journal

_FIRST_LINE = b'"Labtide backup"\n'


def back_up(home: Home, store: str | None, path: Path) -> Lab:
    """It only reads, so the scheduler can go on. Returns the lab as the backup, read back, has it."""
    if path.exists():
        with contextlib.closing(_entries(path)) as entries:
            next(entries, None)  # nothing but an earlier backup is overwritten
    with contextlib.closing(open_journal(home, store)) as journal:
        if _is_empty(journal):
            raise InvalidInput(f"{journal.name} holds no lab; give the lab's --home or --store")
        _write(journal.read(), path)
    return _read(path).lab


def restore(home: Home, store: str | None, path: Path, *, replace: bool = False) -> tuple[Lab, Path | None]:
    """Returns the lab, and where the journal that it replaced was saved. A running scheduler starts over with it."""
    lab = _read(path).lab
    with contextlib.closing(journal_at(home, store)) as journal:
        if not replace and not _is_empty(journal):
            raise Refused(f"{journal.name} holds a lab; with --replace, that one is saved as a backup and replaced")
        home.folder()
        journal.lead(by_force=replace)
        saved = None if _is_empty(journal) else _put_by(home, journal)
        journal.replace(itertools.chain(_entries(path), [_halted(lab)]))
        remember(home, journal)
    return lab, saved


def move(home: Home, store: str | None, new_store: str | None) -> Lab:
    """With no scheduler running, nothing can have happened since, so the lab carries on as it was."""
    with contextlib.closing(open_journal(home, store)) as old, contextlib.closing(journal_at(home, new_store)) as new:
        if _is_empty(old) or not _is_empty(new):
            raise Refused(f"{old.name} holds no lab" if _is_empty(old) else f"{new.name} holds a lab already")
        check_format(old.read(), old.name)
        home.folder()
        old.lead()
        new.lead()
        lab = _read(saved := _put_by(home, old)).lab
        new.replace(_entries(saved))
        remember(home, new)
        old.replace([ev.encode([])])  # or a scheduler that opened it would repeat the lab's work
    return lab


def remember(home: Home, journal: Journal) -> None:
    if journal.shared:
        write_whole(home.store_file, journal.name.encode())
    else:
        home.store_file.unlink(missing_ok=True)


def _put_by(home: Home, journal: Journal) -> Path:
    _write(journal.read(), path := home.folder("replaced") / f"{datetime.now():%Y%m%d-%H%M%S-%f}.backup")
    return path


def _halted(lab: Lab) -> bytes:
    return ev.encode(advance(lab, restored(lab, now := time.time()), now)[0])


def _is_empty(journal: Journal) -> bool:
    return all(entry == ev.encode([]) for entry in journal.read())


def _read(path: Path) -> History:
    check_format(_entries(path), str(path))
    if not (history := replay(_entries(path), str(path))).opened:
        raise InvalidInput(f"{path}: not a whole backup from `labtide backup`")
    return history


def _entries(path: Path) -> Generator[bytes, None, None]:
    """gzip's checksum finds a file that is damaged or cut short."""
    try:
        with gzip.open(path) as file:
            if file.read(len(_FIRST_LINE)) != _FIRST_LINE:
                raise gzip.BadGzipFile
            yield from (line.removesuffix(b"\n") for line in file)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InvalidInput(f"{path}: not a whole backup from `labtide backup`") from None
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None


def _write(entries: Iterable[bytes], path: Path) -> None:
    """In one step, and for its owner's eyes alone."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            (draft := Path(folder, path.name)).touch(0o600)
            with draft.open("wb") as file:
                with gzip.open(file, "wb", compresslevel=3) as compressed:
                    compressed.write(_FIRST_LINE)
                    compressed.writelines(entry + b"\n" for entry in entries)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise InvalidInput(f"{path}: can't be written: {error.strerror}") from None
