"""The journal: an append-only log of entries, on SQLite or on Redis Streams."""

from labtide_campaign.errors import InvalidInput
from labtide_campaign.home import Home
from labtide_scheduler.journal.base import Conflict, Deposed, InUse, Journal

__all__ = ["Conflict", "Deposed", "InUse", "Journal", "journal_at", "open_journal"]


def open_journal(home: Home, store: str | None = None) -> Journal:
    """The lab's journal. A lab that has been on Redis isn't opened on SQLite, where it would repeat its work."""
    if not store and home.store_file.exists():
        raise InvalidInput(f"the journal of {home.path} is in {home.store_file.read_text()}; give that as --store")
    return journal_at(home, store)


def journal_at(home: Home, store: str | None) -> Journal:
    """`store` is a Redis URL, or None for SQLite in the home folder."""
    if not store:
        from labtide_scheduler.journal.sqlite import SqliteJournal

        return SqliteJournal(home.journal_file)
    if not store.startswith(("redis://", "rediss://", "unix://")):
        raise InvalidInput("--store takes a URL such as redis://127.0.0.1:6379/0; leave it out for SQLite")
    from labtide_scheduler.journal.redis import RedisJournal

    return RedisJournal(store)
