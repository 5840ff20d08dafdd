"""The metrics and the webhook."""

import time
from types import SimpleNamespace

import pytest

from labtide import Unavailable
from labtide_protos.v1 import instrument_pb2 as pb
from labtide_scheduler import survey, webhook
from labtide_scheduler.core import needs
from tests.support.browser import lose_one
from tests.support.campaigns import scheduled
from tests.support.labs import Bench, TestLab, scrape, until
from tests.support.servers import Receiver


def metrics(lab):
    return scrape(lab.host.page_url + "metrics", lab.home)


def listen(receiver, lab):
    lab.host.spawn((hook := webhook.Webhook(lab.host.scheduler, receiver.url)).run())
    return hook


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(webhook, "EVERY", 0.1)
    with Receiver() as server:
        yield server


def test_the_number_of_series_does_not_grow_with_the_campaigns(lab):
    lab.connect(Bench())
    lab.client.submit(scheduled())
    lab.finish()
    before = metrics(lab)
    for number in range(40):
        lab.client.submit(scheduled(f"c{number}", budget=1, instrument="bench" if number % 2 else f"kind-{number}"))
    until(lambda: metrics(lab)["labtide_campaigns", "finished"] == 21)
    after = metrics(lab)
    assert after.keys() == before.keys()
    assert after["labtide_campaigns_waiting", "no_instrument"] == after["labtide_needs", "no_instrument"] == 20
    assert after["labtide_wait_seconds_count"] == after["labtide_experiments_total", "completed"] == 26


def test_a_large_labs_survey_is_shared_and_renewed_behind_its_readers_backs(lab, monkeypatch):
    def paused():
        return sum(wait.cause is None for wait in lab.host.call(surveyor.look()).waits.values())

    surveyor, skipped = lab.host.scheduler.surveyor, []
    monkeypatch.setattr(survey, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped)))
    monkeypatch.setattr(survey, "_FEW", -(10**6))
    monkeypatch.setattr(survey, "_LONGEST_LIFE", 1000)
    lab.client.submit(scheduled())
    assert paused() == 0
    lab.client.pause("bowl")
    assert paused() == 0
    surveyor.forget()
    assert paused() == 1

    lab.client.resume("bowl")
    skipped.append(600)
    assert paused() == 1
    until(lambda: paused() == 0)

    lab.client.pause("bowl")
    skipped.append(1001)
    assert paused() == 1


def test_a_blip_stays_quiet_in_a_lab_whose_survey_is_shared(lab, receiver, monkeypatch):
    monkeypatch.setattr(survey, "_FEW", -(10**6))
    monkeypatch.setattr(survey, "_LONGEST_LIFE", 1000)
    hook = webhook.Webhook(lab.host.scheduler, receiver.url)
    lab.client.submit(scheduled())
    lab.host.call(hook.announce())
    lab.client.pause("bowl")
    lab.host.call(hook.announce())
    assert not lab.host.scheduler.engine.lab.announced

    lab.client.resume("bowl")
    lab.host.call(hook.announce())
    lab.host.call(hook.announce())
    assert lab.host.scheduler.engine.lab.announced == {"no_instrument bowl"}


def test_an_instrument_is_idle_with_work_only_if_it_could_serve_a_campaign_that_waits(lab):
    for name in ("bench", "oven"):
        lab.stub.Register(pb.RegisterRequest(name=name, kind=name))
    lab.client.submit(scheduled())
    lab.client.submit(scheduled("unapproved", instrument="oven", approval="required"))
    until(lambda: lab.view("unapproved").unapproved)
    assert [metrics(lab)["labtide_instrument_idle_with_work", name] for name in ("bench", "oven")] == [1, 0]
    lab.client.hold("bench")
    assert [metrics(lab)[f"labtide_instrument_{name}", "bench"] for name in ("idle_with_work", "held")] == [0, 1]


def test_a_campaign_stalls_when_it_is_blocked_or_a_run_is_overdue_and_not_while_it_awaits_its_turn(lab, monkeypatch):
    monkeypatch.setattr(needs, "_OVERDUE", 0.5)
    lab.client.submit(scheduled("by hand", instrument="person"))
    assert metrics(lab)["labtide_longest_stall_seconds"] == 0
    lab.client.submit(scheduled(budget=1000))
    assert metrics(lab)["labtide_longest_stall_seconds"] > 0
    bench = lab.connect(Bench())
    until(lambda: len(bench.done) > 3)
    bench.duration = 60
    lab.client.submit(scheduled("next in line"))
    until(lambda: metrics(lab)["labtide_longest_stall_seconds"] == 0)
    until(lambda: metrics(lab)["labtide_longest_stall_seconds"] > 0.3)


def test_the_webhook_hears_each_need_and_each_finish_once_even_across_a_restart(receiver, tmp_path):
    with TestLab(tmp_path / "lab") as lab:
        lab.client.submit(scheduled("coat", instrument="coater", budget=1))
        lose_one(lab, kind="coater")
        lab.client.hold("lost", "<!channel> @all [here](there)")
        lab.client.submit(scheduled("ask", approval="required"))
        lab.connect(Bench())
        lab.client.submit(scheduled())
        lab.finish()
        hook = listen(receiver, lab)
        until(lambda: receiver.kinds() == ["approval", "finished", "held", "unknown"])
        lab.host.call(hook.announce())
    assert "&lt;!channel&gt; @\u200ball [here]\u200b(there)" in "".join(m["text"] for m in receiver.messages)
    with TestLab(tmp_path / "lab", lease=0.5) as lab:
        listen(receiver, lab)
        time.sleep(0.6)
        lab.client.release("lost")
        until(lambda: "silent" in receiver.kinds())
        lab.client.hold("lost")
        until(lambda: receiver.kinds().count("held") == 2)
    assert receiver.kinds() == ["approval", "finished", "held", "held", "silent", "unknown"]


def test_a_webhook_that_was_down_misses_nothing_and_its_address_is_not_logged(receiver, lab, caplog):
    receiver.status = 503
    listen(receiver, lab)
    lab.client.submit(scheduled(instrument="person"))
    until(lambda: metrics(lab)["labtide_webhook_failures_total"])
    receiver.status = 200
    assert until(receiver.kinds) == ["worksheet"]
    assert ("it answered 503" in caplog.text, "s3cret" in caplog.text) == (True, False)


def test_the_webhook_and_the_metrics_tell_of_a_failing_journal(receiver, lab, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    listen(receiver, lab)
    monkeypatch.setattr(lab.host.scheduler.engine._journal, "append", full)
    with pytest.raises(Unavailable):
        lab.client.submit(scheduled())
    assert until(receiver.kinds) == ["journal"]
    time.sleep(0.5)
    assert (receiver.kinds(), metrics(lab)["labtide_journal_writable"]) == (["journal"], 0)
