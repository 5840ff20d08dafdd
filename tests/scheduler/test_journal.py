"""One contract, for both back ends."""

from contextlib import closing, contextmanager

import pytest
import redis

from labtide import InvalidInput, Refused, Unavailable
from labtide_campaign.home import Home
from labtide_scheduler.host import Host, Settings
from labtide_scheduler.journal import Conflict, Deposed, InUse, open_journal
from tests.support.labs import free_port


@pytest.fixture
def reopen(tmp_path, store):
    @contextmanager
    def leading(**how):
        with closing(open_journal(Home(Home(tmp_path / "home").folder()), store)) as journal:
            journal.lead(**how)
            yield journal

    return leading


def test_entries_come_back_whole_and_in_order(reopen):
    entries = [b"first", bytes(range(256)), *(b"%d" % n for n in range(240))]
    with reopen() as journal:
        for position, entry in enumerate(entries):
            journal.append(position, entry)
    with reopen() as journal:
        assert list(journal.read()) == entries
        assert list(journal.read(130)) == entries[130:]


def test_a_resend_changes_nothing_and_a_wrong_position_is_refused(reopen):
    with reopen() as journal:
        journal.append(0, b"a")
        journal.append(0, b"a")
        for position in (0, 2):
            with pytest.raises(Conflict):
                journal.append(position, b"b")
        journal.append(1, b"b")
        assert list(journal.read()) == [b"a", b"b"]


def test_a_second_writer_is_refused(reopen):
    with reopen() as journal:
        with pytest.raises(InUse), reopen():
            pass
        journal.append(0, b"still the writer")


def test_a_writer_that_has_lost_its_lock_can_not_append(reopen, store):
    with reopen() as old:
        old._closing.set() if store else None
        old._redis.delete("labtide:lease") if store else old._lock.release()
        with reopen() as new:
            with pytest.raises(Deposed):
                old.append(0, b"old")
            with pytest.raises(Deposed):
                old.replace([b"old"])
            new.append(0, b"new")
            assert list(new.read()) == [b"new"]


def test_a_replacement_that_fails_half_way_changes_nothing(reopen):
    def breaking():
        yield from [b"new"] * 150
        raise InvalidInput("cut short")

    with reopen() as journal:
        journal.append(0, b"old")
        with pytest.raises(InvalidInput):
            journal.replace(breaking())
        assert list(journal.read()) == [b"old"]
        journal.replace([b"a", b"b"])
        journal.append(2, b"c")
        assert list(journal.read()) == [b"a", b"b", b"c"]


@pytest.mark.parametrize(
    ("entry", "whole"),
    [(b'[{"type": "Opened", "at": 0, "format": 99}, {"type": "New"}]', True), (b'[{"type": "New"}]', False)],
)
def test_a_newer_journal_is_refused_and_left_as_it_is(reopen, tmp_path, store, entry, whole):
    def stored():
        if not store:
            return Home(tmp_path / "home").journal_file.read_bytes()
        with redis.Redis.from_url(store) as server:
            return {key: server.dump(key) for key in server.keys()}  # noqa: SIM118 - it is no dict

    with reopen() as journal:
        journal.append(0, entry)
    before = stored()
    with pytest.raises(InvalidInput, match="newer version"), Host(Settings(Home(tmp_path / "home"), store)):
        pass
    assert not whole or stored() == before
    with reopen() as journal:
        assert list(journal.read()) == [entry]


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("appendfsync", "everysec", "always"),
        ("no-appendfsync-on-rewrite", "yes", "no"),
        ("maxmemory-policy", "allkeys-lru", "noeviction"),
    ],
)
def test_a_redis_that_would_lose_writes_is_refused(tmp_path, redis_url, name, wrong, right):
    with redis.Redis.from_url(redis_url) as server:
        server.config_set(name, wrong)
        try:
            with pytest.raises(Refused, match=f"{name} {right}"), Host(Settings(Home(tmp_path / "home"), redis_url)):
                pass
        finally:
            server.config_set(name, right)


def test_an_unreachable_redis_is_named_without_its_password(tmp_path):
    with pytest.raises(Unavailable, match=r"^redis://127\.0\.0\.1") as error:
        open_journal(Home(tmp_path), f"redis://:hunter2@127.0.0.1:{free_port()}/0").lead()
    assert "hunter2" not in str(error.value)
