import asyncio
from pathlib import Path

import pytest

from labtide_campaign.table_writer import write_table
from labtide_instruments import Experiment, Fault, load_driver
from labtide_instruments.contract import DriverContract
from tests.support.devices import ENDLESS, EXAMPLES, GOOD, assert_runs_a_campaign, documented, vendor_software
from tests.support.labs import until

RESULT = Path("outbox/A.csv")


@pytest.fixture(autouse=True)
def _folders(tmp_path):
    (tmp_path / "inbox").mkdir()
    (tmp_path / "outbox").mkdir()


@pytest.fixture
def vendor(tmp_path):
    with vendor_software(tmp_path):
        yield


def driver(**keys):
    return load_driver(documented("folder.yaml", **{"settle": 0.02} | keys))


async def started(experiments, **keys):
    running = asyncio.create_task(driver(**keys).run_plate(experiments))
    await saying(experiments[0], "waiting for")
    return running


async def saying(experiment, words):
    await asyncio.to_thread(until, lambda: words in experiment.status)


def plate(*wells):
    return [Experiment(f"E{well}", GOOD, plate="A", well=well) for well in wells]


@pytest.mark.usefixtures("vendor")
class TestOneExperimentAtATime(DriverContract):
    examples, slow = EXAMPLES, ENDLESS

    def make(self):
        return driver(slots=2)


class TestPlates(TestOneExperimentAtATime):
    plates = True


@pytest.mark.parametrize("plate_size", [None, 3])
def test_the_documented_folder_runs_a_campaign(lab, vendor, plate_size):
    assert_runs_a_campaign(lab, documented("folder.yaml", settle=0.02), plate_size=plate_size)


async def test_the_worklist_is_written_as_the_software_wants_it_and_removed_afterwards():
    experiment = Experiment("A", {"group": "-OMe", "t": 0.5}, {"säule": 2}, previous={"mass": 1.5})
    running = await started([experiment], separator=";", decimal=",", encoding="cp1252")
    assert Path("inbox/A.csv").read_bytes() == b"Sample Name;mass;s\xe4ule;group;t\r\nA;1,5;2;-OMe;0,5\r\n"
    RESULT.write_text("Area;x\n1,250;0\n")
    assert (await running, list(Path("inbox").iterdir())) == ([{"yield": 1.25}], [])
    assert experiment.files == {"A.csv": RESULT.read_bytes()}


@pytest.mark.parametrize("text", ["=1+1", '+HYPERLINK("x")', "@sum(A1)", "-2+cmd|x!A0"])
async def test_a_formula_never_reaches_a_worklist(text):
    with pytest.raises(Fault, match="looks like a formula"):
        await driver().run(Experiment("A", {"name": text}))


async def test_a_number_that_is_half_written_is_waited_for(monkeypatch):
    monkeypatch.setattr("labtide_instruments.drivers.folder._UNFINISHED_LINE", 10**6)
    running = await started([experiment := Experiment("A", GOOD)])
    RESULT.write_text("Sample Name,Ar")
    await saying(experiment, "there is no column 'Area'")
    RESULT.write_text("Sample Name,Area\nA,7")
    await saying(experiment, "still being written")
    RESULT.write_text("Sample Name,Area\nA,71.5\n")
    assert await running == [{"yield": 71.5}]


async def test_a_last_line_without_an_end_is_taken_in_time():
    running = await started([Experiment("A", GOOD)])
    RESULT.write_text("Area\n7")
    assert await running == [{"yield": 7}]


async def test_a_workbook_that_is_half_written_or_locked_is_waited_for(monkeypatch):
    def locked(_):
        raise PermissionError(13, "Used by another process")  # as Windows does

    write_table(Path("whole.xlsx"), [{"Area": 71.5}])
    whole = Path("whole.xlsx").read_bytes()
    running = await started([experiment := Experiment("A", GOOD)], results="outbox/{id}.xlsx")
    Path("outbox/A.xlsx").write_bytes(whole[:900])
    await saying(experiment, "not a readable workbook")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", locked)
        Path("outbox/A.xlsx").write_bytes(whole)
        await saying(experiment, "Used by another process")
    assert await running == [{"yield": 71.5}]


@pytest.mark.parametrize(("pattern", "kept"), [("outbox/{id}.csv", ""), ("outbox/*.csv", "A,1\nB,2\n")])
async def test_an_earlier_attempts_result_is_never_taken(pattern, kept):
    RESULT.write_text("Sample Name,Area\nA,1\nB,2\n")
    running = await started([Experiment("A", GOOD)], results=pattern)
    assert not (await asyncio.wait([running], timeout=0.2))[0]
    RESULT.write_text(f"Sample Name,Area\n{kept}A,30\n")
    assert await running == [{"yield": 30}]


async def test_each_well_gets_its_own_verdict_and_a_cancel_keeps_the_finished_ones():
    running = await started(wells := plate("A1", "A2", "A3", "A4", "A5", "A10"))
    RESULT.write_text("Well,Area,Status\na01,5,\nA02,n.d.,\nA3,9,Failed\nA4,1,\nA4,2,\nA5,,\nA10,0,\n")
    await saying(wells[0], "5 of 6 wells")
    wells[0].cancelled = True
    assert [str(v) if isinstance(v, Fault) else v["yield"] for v in await running] == [
        5,
        "'n.d.' is not a number",
        "Failed",
        "the result file has 2 different rows for it",
        "cancelled; see that the vendor's software has stopped",
        0,
    ]


async def test_no_result_in_time_is_a_fault_that_says_what_was_awaited():
    with pytest.raises(Fault, match=r"no result in 0\.1 s \(waiting for outbox/A\*\.csv\)"):
        await driver(timeout=0.1).run(Experiment("A", GOOD))
    assert not list(Path("inbox").iterdir())


async def test_after_a_crash_it_goes_on_waiting_and_writes_no_second_worklist():
    (await started([experiment := Experiment("A", GOOD)])).cancel()
    Path("inbox/A.csv").unlink()
    recovering = asyncio.create_task(
        driver().recover([again := Experiment("A", GOOD, remembered=experiment.remembered)])
    )
    await saying(again, "waiting for")
    assert not list(Path("inbox").iterdir())
    RESULT.write_text("Area\n30\n")
    assert await recovering == [{"yield": 30}]
