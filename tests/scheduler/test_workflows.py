"""Samples that go through several instruments."""

import hashlib
from collections import Counter
from pathlib import Path

import grpc
import pytest

from labtide import Refused
from labtide_campaign.attachments import MAX_FILE, MAX_FILES, Attachment
from labtide_campaign.equipment import Input
from labtide_campaign.experiments import State
from labtide_instruments import Instrument
from labtide_protos.v1 import instrument_pb2 as pb
from labtide_scheduler.core import campaigns, files, operating, runs
from labtide_scheduler.core import events as ev
from tests.support.campaigns import bowl, scheduled
from tests.support.labs import TestLab, labtide
from tests.support.world import World

INLINE = {"kind": "bench", "secure_next": True}


def flow(*steps, name="bowl", **keys):
    return scheduled(name, **{"instrument": None, "workflow": steps or ["bench", "hplc"]} | keys)


def with_hplc(*submitted, **keys):
    world = World(*submitted, **keys)
    world.register("hplc", kind="hplc")
    return world


def shares(world, seconds, until):
    done = world.simulate(lambda run: seconds[run.instrument], until)
    return Counter((world.campaign_of(run), run.instrument) for run in done)


def test_a_result_gathers_every_steps_outputs_and_the_later_step_wins():
    world = with_hplc(flow(budget=1))
    sample = world.finish(results={"mass": 2.0, "result": 0.1}, notes={"vial": "07"})
    assert (sample.state, sample.previous, world.view().front) == (
        "waiting",
        {"mass": 2, "result": 0.1, "vial": "07"},
        [],
    )
    assert (world.view().status, world.view().reason) == ("running", "waiting for a free hplc")
    world.finish("hplc", results={"result": 7.0})
    assert (sample.results, sample.notes) == ({"mass": 2, "result": 7}, {"vial": "07"})
    assert (sample.route, sample.instrument, world.view().status) == (("bench",), "hplc", "finished")


@pytest.mark.parametrize(("making", "measuring"), [(60, 300), (300, 60), (100, 110)])
@pytest.mark.parametrize("keys", [{}, {"max_waiting": 1}])
def test_steps_overlap_so_that_the_slower_instrument_is_always_busy(making, measuring, keys):
    world, seconds = with_hplc(flow("bench", {"kind": "hplc"} | keys, budget=40)), {"bench": making, "hplc": measuring}
    shares(world, seconds, 10**6)
    assert world.view().counts == {"completed": 40}
    assert world.instrument(max(seconds, key=seconds.get)).busy_seconds / world.now >= 0.95


def test_a_fast_step_pauses_at_the_limit_on_waiting_samples():
    world = with_hplc(flow("bench", {"kind": "hplc", "max_waiting": 2}, max_running=6), slots=4)
    grants = [world.grant() for _ in range(3)]
    assert grants[2] is None
    for grant in grants[:2]:
        world.report(world.begin(grant)[0])
    assert (world.start(), world.view().counts["waiting"]) == (None, 2)
    world.start("hplc")
    assert [bool(world.start()) for _ in range(2)] == [True, False]


def test_samples_under_way_go_first_even_in_a_paused_campaign():
    world = with_hplc(scheduled("other", instrument="hplc", priority=9), flow())
    sample = world.finish()
    world.do(campaigns.pause, "bowl")
    assert (world.start(), world.finish("hplc")) == (None, sample)


def test_a_stream_of_samples_under_way_does_not_starve_other_work():
    world = with_hplc(flow(budget=999, max_running=4), scheduled("other", instrument="hplc", budget=999))
    counts = shares(world, {"bench": 1, "hplc": 10}, 500)
    assert (counts["other", "hplc"], counts["bowl", "hplc"]) == (10, 40)


def test_a_secured_slot_is_kept_for_its_sample_across_a_restart():
    world = World(flow(INLINE, "hplc"))
    assert world.start() is None
    assert world.view().reason == "waiting for an instrument of kind hplc to connect"
    world.register("hplc", kind="hplc")
    run, sample = world.start()
    world.do(campaigns.submit, scheduled("other", instrument="hplc", priority=9), rng=True)
    world.restart()
    assert (world.start("hplc"), world.instrument("hplc").reason) == (None, f"secured for {sample.id}")
    world.report(run)
    assert world.start() is None
    assert world.start(world.register("second", kind="hplc", slots=9))[1].campaign == "other"
    assert world.start("second") is None
    assert world.start("hplc")[1].id == sample.id


def test_a_secured_slot_is_given_up_with_its_sample_and_a_held_one_is_replaced():
    world = with_hplc(flow(INLINE, "hplc"))
    world.finish(state=State.INFEASIBLE)
    sample = world.finish()
    world.do(operating.hold, "hplc", "leak", False)
    assert world.finish(world.register("second", kind="hplc")) is sample
    assert world.lab.instruments["hplc"].free_slots == 1


def test_work_that_needs_two_busy_instruments_at_once_gets_its_turn_and_so_do_the_others():
    own = [scheduled(kind, instrument=kind, budget=999, max_running=2) for kind in ("bench", "hplc")]
    counts = shares(with_hplc(flow(INLINE, "hplc", budget=999), *own), {"bench": 7.01, "hplc": 11.3}, 1000)
    assert min(counts["bowl", "hplc"], counts["bench", "bench"], counts["hplc", "hplc"]) >= 15


def test_a_fault_or_a_lost_step_resumes_at_that_step():
    world = with_hplc(flow(budget=1))
    sample = world.finish(results={"mass": 2.0})
    world.finish("hplc", state=State.FAULTED, retry=True)
    world.restart()
    sample = world.finish("hplc", state=State.FAULTED, detail="no solvent")
    assert (sample.state, world.instrument("hplc").state, world.instrument().state) == ("faulted", "held", "idle")
    world.do(operating.retry, sample.id, "refilled")
    world.do(operating.release, "hplc")
    lost, _ = world.start("hplc")
    world.do(runs.lose, world.lab.runs[lost], "silent")
    world.do(operating.retry, sample.id, "")
    assert (world.start(), world.finish("hplc")) == (None, sample)
    assert [type(event) for event in world.report(lost, results={"result": 5.0})] == [ev.Closed, ev.Stray]
    assert (sample.results, world.view().counts) == ({"mass": 2, "result": 1}, {"completed": 1})


def test_a_plate_goes_on_whole_without_its_infeasible_wells():
    world = with_hplc(flow(plate_size=3, budget=3))
    run, _ = world.start()
    good, failed, repeated = world.lab.runs[run].experiments
    outcomes = [
        ev.Outcome(experiment=good),
        ev.Outcome(experiment=failed, state=State.INFEASIBLE),
        ev.Outcome(experiment=repeated, state=State.FAULTED, retry=True),
    ]
    world.do(runs.report, run, outcomes)
    assert world.start("hplc") is None
    assert world.finish().id == repeated
    assert world.lab.runs[world.start("hplc")[0]].experiments == [good, repeated]


def test_cancelling_stops_samples_between_steps_and_the_steps_can_not_change_under_them():
    world = with_hplc(flow())
    waiting, (run, running) = world.finish(), world.start()
    with pytest.raises(Refused, match="while samples are under way"):
        world.do(campaigns.change, flow("bench", "oven", "hplc"), rng=True)
    world.do(campaigns.cancel, "bowl")
    world.report(run, results={"mass": 2.0})
    assert (waiting.state, running.state, running.previous) == ("cancelled", "cancelled", {"mass": 2})
    assert (world.start("hplc"), world.view().spent) == (None, 2)


def test_a_sample_from_before_a_change_is_still_held_to_the_hardware_limits():
    world = World(flow(parameters={"x": {"range": [0, 1]}, "y": {"range": [0, 1]}}))
    world.finish()
    world.do(campaigns.change, flow(parameters={"x": {"range": [5, 6]}, "y": {"range": [0, 1]}}), rng=True)
    world.register("hplc", kind="hplc", inputs={"x": Input(minimum=5), "y": Input()})
    assert world.start("hplc") is None
    assert "under the hardware limit of 5" in world.view().reason


class Maker(Instrument):
    kind = "bench"

    def run(self, experiment):
        return {"made": bowl(experiment.parameters)["result"], "vial": "07"}


class Analyser(Instrument):
    kind = "hplc"
    inputs = {"y": Input()}  # noqa: RUF012

    def run(self, experiment):
        given = f"{experiment.previous['vial']} {list(experiment.parameters)} {experiment.settings}"
        return {"result": experiment.previous["made"], "given": given, "peaks": "007"}


def test_drivers_get_their_own_parameters_and_settings_and_the_earlier_outputs(lab):
    lab.client.submit(
        flow(INLINE, {"kind": "hplc", "parameters": ["y"], "settings": {"flow": 2}}, budget=4, measurements=["peaks"])
    )
    lab.connect(Maker())
    lab.connect(Analyser())
    for experiment in lab.finish():
        assert experiment.results["result"] == bowl(experiment.parameters)["result"]
        assert experiment.notes["given"] == "07 ['y'] {'flow': 2}"
        assert experiment.results["peaks"] == 7


def test_attached_files_are_kept_once_and_come_back_after_a_restart(lab):
    lab.client.submit(scheduled())
    connection = lab.stub.Register(pb.RegisterRequest(name="bench", kind="bench")).connection
    grant = lab.stub.Claim(pb.ClaimRequest(connection=connection)).grant
    lab.stub.Start(pb.StartRequest(connection=connection, run=grant.run))
    id = grant.tasks[0].id

    def attach(name, content):
        lab.stub.Attach(pb.AttachRequest(run=grant.run, experiment=id, name=name, content=content))

    for content in (b"\0first", b"\0first", b"second"):
        attach("trace.bin", content)
    for name, size in [("../up", 1), ("a\\b", 1), ("..", 1), ("", 1), ("NUL", 1), ("large", MAX_FILE + 1)]:
        with pytest.raises(grpc.RpcError) as error:
            attach(name, bytes(size))
        assert error.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    lab.close()
    with TestLab(lab.home):
        assert labtide("files", "bowl", "raw").stdout.count("trace.bin, 6 bytes") == 2
    assert {path.name: path.read_bytes() for path in Path("raw", id).iterdir()} == {
        "trace.bin": b"\0first",
        f"{hashlib.sha256(b'second').hexdigest()[:8]} trace.bin": b"second",
    }


def test_an_experiment_takes_a_limited_number_of_files():
    world = World(scheduled())
    run, experiment = world.start()
    with pytest.raises(ValueError, match=f"{MAX_FILES} files already"):
        for number in range(MAX_FILES + 1):
            world.do(files.attach, run, Attachment(experiment=experiment.id, name=f"{number}", size=0, digest=""), b"")
    assert len(world.lab.files[experiment.id]) == MAX_FILES
