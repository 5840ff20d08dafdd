"""One contract, for both back ends."""

from contextlib import closing

import pytest
import redis

from labtide import InvalidInput, Refused, Unavailable
from labtide_campaign.home import Home
from labtide_scheduler.host import Host, Settings
from labtide_scheduler.journal import Conflict, Deposed, InUse, open_journal
from tests.support.labs import free_port, until


@pytest.fixture
def reopen(tmp_path, store):
    def attempt():
        try:
            return open_journal(Home(tmp_path / "home"), store)
        except InUse:  # Redis takes a moment to see that a connection has closed
            return None

    return lambda: closing(until(attempt, 5))


def test_entries_come_back_whole_and_in_order(reopen):
    entries = [b"first", bytes(range(256)), *(b"%d" % n for n in range(1200))]
    with reopen() as journal:
        for position, entry in enumerate(entries):
            journal.append(position, entry)
    with reopen() as journal:
        assert list(journal.read()) == entries


def test_a_resend_changes_nothing_and_a_wrong_position_is_refused(reopen):
    with reopen() as journal:
        journal.append(0, b"a")
        journal.append(0, b"a")
        for position in (0, 2):
            with pytest.raises(Conflict):
                journal.append(position, b"b")
        journal.append(1, b"b")
        assert list(journal.read()) == [b"a", b"b"]


def test_a_second_writer_is_refused(reopen, tmp_path, store):
    with reopen() as journal:
        with pytest.raises(InUse):
            open_journal(Home(tmp_path / "home"), store)
        journal.append(0, b"still the writer")


def test_a_writer_that_has_lost_its_lock_can_not_append(reopen, store):
    with reopen() as old:
        old._presence.close() if store else old._lock.release()
        with reopen() as new:
            with pytest.raises(Deposed):
                old.append(0, b"old")
            new.append(0, b"new")
            assert list(new.read()) == [b"new"]


@pytest.mark.parametrize("entry", [b'[{"type": "Opened", "at": 0, "format": 99}]', b'[{"type": "FromTheFuture"}]'])
def test_a_newer_journal_is_refused_and_left_as_it_is(reopen, tmp_path, store, entry):
    with reopen() as journal:
        journal.append(0, entry)
    with pytest.raises(InvalidInput, match="newer version"), Host(Settings(Home(tmp_path / "home"), store)):
        pass
    with reopen() as journal:
        assert list(journal.read()) == [entry]


def test_a_redis_that_would_lose_writes_is_refused(tmp_path, redis_url):
    with redis.Redis.from_url(redis_url) as server:
        server.config_set("appendfsync", "everysec")
        try:
            with pytest.raises(Refused, match="appendfsync always"):
                open_journal(Home(tmp_path), redis_url)
        finally:
            server.config_set("appendfsync", "always")


def test_an_unreachable_redis_is_named_without_its_password(tmp_path):
    with pytest.raises(Unavailable, match=r"^redis://127\.0\.0\.1") as error:
        open_journal(Home(tmp_path), f"redis://:hunter2@127.0.0.1:{free_port()}/0")
    assert "hunter2" not in str(error.value)
