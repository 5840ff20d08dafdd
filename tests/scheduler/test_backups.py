"""Backups, moves between back ends, and the stored format."""

import asyncio
import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from labtide_campaign.home import Home
from labtide_scheduler.backups import restore
from labtide_scheduler.journal import Deposed, open_journal
from tests.support.campaigns import scheduled
from tests.support.labs import Bench, TestLab, labtide, until

FIXTURES = Path(__file__).parent / "journals"


class Gated(Bench):
    """Each run waits to be let through."""

    allowed = 0

    async def run(self, experiment):
        self.waiting = experiment.id
        while len(self.done) >= self.allowed:
            await asyncio.sleep(0.01)
        return await super().run(experiment)

    def let(self, count):
        self.allowed += count
        until(lambda: len(self.done) == self.allowed and self.waiting != self.done[-1].id)


def at(store):
    return ["--store", store] if store else []


def states(lab):
    return [e.state for e in lab.client.experiments("bowl")]


def test_yesterdays_backup_starts_paused_and_keeps_todays_late_report(tmp_path, store):
    bench = Gated()
    with TestLab(tmp_path / ".labtide", store) as lab:
        lab.client.submit(scheduled())
        lab.connect(bench).let(1)
        assert "1 campaigns and 2 experiments" in labtide("backup", "yesterday", *at(store)).stdout
        bench.let(2)
        assert "--replace" in labtide("restore", "yesterday", *at(store), code=1).stderr
    said = labtide("restore", "yesterday", "--replace", *at(store)).stdout
    with TestLab(lab.home, store) as lab:
        assert (lab.view().status, states(lab)) == ("paused", ["completed", "unknown"])
        lab.connect(bench)  # it finishes the run that it had begun today
        until(lambda: states(lab) == ["completed", "unknown", "completed"])
        assert (lab.client.experiments("bowl")[-1].id, lab.view().status) == (bench.waiting, "paused")

    labtide("restore", said.partition("replaced is in ")[2].strip(".\n"), "--home", "today")
    with TestLab(tmp_path / "today") as today:
        assert states(today) == ["completed"] * 3 + ["unknown"]


def test_a_restore_deposes_the_scheduler_that_is_running(tmp_path, store):
    with ThreadPoolExecutor(1) as pool:
        with TestLab(tmp_path / ".labtide", store) as lab:
            lab.client.submit(scheduled())
            labtide("backup", "backup", *at(store))
            lab.client.submit(scheduled("later"))
            restoring = pool.submit(restore, Home(lab.home), store, Path("backup"), replace=True)
            with pytest.raises(Deposed):
                until(lambda: lab.host.wait(0))
        assert list(restoring.result()[0].campaigns) == ["bowl"]
    with TestLab(lab.home, store) as again:
        assert [(c.name, c.status) for c in again.client.status().campaigns] == [("bowl", "paused")]


def test_a_lab_moves_to_redis_and_carries_on_and_its_old_journal_isnt_opened_by_mistake(lab, redis_url):
    lab.client.submit(scheduled())
    (bench := lab.connect(Gated())).let(2)
    assert "another scheduler" in labtide("move", redis_url, code=1).stderr
    lab.close()
    labtide("move", redis_url)
    assert "give that as --store" in labtide("status", code=2).stderr
    with TestLab(lab.home, redis_url) as moved:
        moved.connect(bench).allowed = 99
        assert [e.id for e in moved.finish()] == [e.id for e in bench.done]
    labtide("move", "sqlite", "--store", redis_url)
    assert "6/6" in labtide("status").stdout
    assert "No campaigns" in labtide("status", "--store", redis_url).stdout


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda whole: whole[:-20], "not a whole backup"),
        (lambda whole: whole[:-8] + bytes(4) + whole[-4:], "not a whole backup"),
        (lambda whole: b"x,y\n", "not a whole backup"),
        (lambda whole: gzip.compress(b'"Labtide backup"\n'), "not a whole backup"),
        (lambda whole: gzip.compress(gzip.decompress(whole).replace(b'"format":1', b'"format":2')), "newer version"),
    ],
)
def test_a_spoilt_backup_replaces_nothing(lab, spoil, message):
    lab.client.submit(scheduled())
    labtide("backup", path := Path("backup"))
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_bytes(spoil(path.read_bytes()))
    assert message in labtide("restore", path, "--replace", code=2).stderr
    assert lab.client.pause("bowl").status == "paused"


def test_a_backup_overwrites_only_a_backup_and_needs_a_lab(lab):
    assert "holds no lab" in labtide("backup", "backup", "--home", "typo", code=2).stderr
    lab.client.submit(scheduled())
    assert "not a whole backup" in labtide("backup", Home(lab.home).journal_file, code=2).stderr
    labtide("backup", "backup")
    labtide("backup", "backup")


def test_a_journal_of_format_1_still_opens_and_means_the_same(tmp_path, store):
    """Never make these files again: they stand for the labs that exist."""
    home = Home(Home(tmp_path / ".labtide").folder())
    shutil.copy(FIXTURES / "format-1.sqlite", home.journal_file)
    expected = json.loads((FIXTURES / "format-1.json").read_text())
    with closing(open_journal(home)) as journal:
        assert sorted({e["type"] for entry in journal.read() for e in json.loads(entry)}) == expected["events"]
    if store:
        labtide("move", store)
    with TestLab(home.path, store) as lab:
        client = lab.client
        found = {
            c.name: {
                "status": c.status,
                "spent": c.spent,
                "experiments": [[e.id, e.state, e.parameters, e.results] for e in client.experiments(c.name)],
                "files": {file.name: client.fetch(file).decode() for file in client.files(c.name)},
            }
            for c in client.status().campaigns
        }
        assert found == expected["campaigns"]
        assert {note.text: note.standing for note in client.knowledge()} == expected["notes"]
        assert [holder["name"] for holder in json.loads(labtide("tokens", "--json").stdout)] == expected["tokens"]
        client.submit(scheduled("new", instrument={"kind": "bench", "name": "new"}))
        lab.connect(Bench("new"))
        assert len(lab.finish("new")) == 6
