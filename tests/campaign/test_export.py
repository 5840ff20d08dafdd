import csv
import json
import random
from pathlib import Path

import openpyxl
import pytest

from labtide import InvalidInput, Optimizer
from labtide_campaign.cells import Column
from labtide_campaign.export import write_export
from labtide_campaign.table_writer import write_table
from labtide_campaign.tables import read_table
from tests.support.campaigns import campaign, drive, scheduled
from tests.support.labs import Bench

NAMES = ["None", "NA", "no", "01", "1", "=1+1", "-", 'a,"b"', "#N/A", "Öl; 5 µL", "@a", "TRUE", "1e3", "'t", "<r>a</r>"]
FILES = ["out.csv", "out.tsv", "out.xlsx", "out.json"]


def exported(file):
    """A campaign with awkward names, of which some experiments were infeasible."""
    space = campaign({"state": {"choices": NAMES}, "t": {"range": [-9, -1]}})
    optimizer = Optimizer(space)
    drive(optimizer, lambda p: None if p["t"] > -3 else {"result": p["t"] / 3, "remark": "=cmd"}, 1, 30)
    optimizer.export(file)
    return optimizer


@pytest.mark.parametrize("file", FILES)
def test_whatever_is_written_is_read_back_exactly(file):
    rng = random.Random(0)
    rows = [
        {
            "=name": name,
            "x": rng.choice([None, 1.125, rng.randint(-9, 9), rng.gauss(0, 1) * 10 ** rng.randint(-30, 30)]),
        }
        for name in NAMES * 20
    ]
    write_table(Path(file), rows)
    assert read_table(Path(file), {"=name": Column(text=True, choices=NAMES), "x": Column()}).rows() == rows


def test_a_formula_stays_text_in_a_csv_file():
    exported("out.csv")
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {"'=1+1", "'-", "'@a", "01", "NA"} <= {row["state"] for row in rows}
    assert {(row["labtide_state"], row["remark"], row["t"][0]) for row in rows} == {
        ("completed", "'=cmd", "-"),
        ("infeasible", "", "-"),
    }


def test_a_formula_stays_text_in_a_workbook():
    write_table(Path("out.xlsx"), [{"=a": "=1+1", "b": "#N/A", "c": 0.5, "d": "bell\a"}])
    cells = [(cell.value, cell.data_type) for row in openpyxl.load_workbook("out.xlsx").active for cell in row]
    assert [cells[0], *cells[4:]] == [("=a", "s"), ("=1+1", "s"), ("#N/A", "s"), (0.5, "n"), ("bell", "s")]


def test_an_export_says_how_each_experiment_was_chosen_on_what_and_when(lab):
    lab.client.submit(scheduled(budget=4))
    lab.connect(Bench(name="b1"))
    lab.finish()
    lab.client.export("bowl", "out.json")
    rows = json.loads(Path("out.json").read_text())
    assert [(row["chosen_by"], row["instrument"]) for row in rows[::3]] == [("opening", "b1"), ("model", "b1")]
    assert all("2020" < row["proposed"] <= row["started"] <= row["finished"] for row in rows)


@pytest.mark.parametrize("file", FILES)
def test_an_export_imports_again_unchanged(file):
    first = exported(file)
    second = Optimizer(first.campaign)
    second.import_results(file)
    assert {e.state for e in first.experiments} == {"completed", "infeasible"}
    assert [(e.parameters, e.state, e.results) for e in second.experiments] == [
        (e.parameters, e.state, e.results) for e in first.experiments
    ]
    assert {verdict.outcome for optimizer in (first, second) for verdict in optimizer.import_results(file)} == {
        "skipped"
    }


def test_an_export_without_any_result_imports_too():
    first, second = Optimizer(campaign()), Optimizer(campaign())
    first.infeasible(first.ask()[0], "clogged")
    write_export(first.experiments, Path("out.csv"), ["result"])
    second.import_results("out.csv")
    assert [(e.state, e.detail) for e in second.experiments] == [("infeasible", "clogged")]


def test_a_retracted_result_is_exported_as_a_remark_and_never_imported_again():
    first, second = Optimizer(campaign()), Optimizer(campaign())
    kept, wrong = drive(first, lambda p: {"result": 72}, 2)
    first.retract(wrong, "wrong vial")
    first.export("out.csv")
    assert Path("out.csv").read_text().endswith("wrong vial; reported result 72.0\n")
    second.import_results("out.csv")
    assert [e.parameters for e in second.experiments] == [kept.parameters]


@pytest.mark.parametrize(("file", "cause"), [("out.xls", "must end in .csv or"), ("no/out.csv", "no folder no")])
def test_a_name_that_cannot_be_written_is_refused(file, cause):
    with pytest.raises(InvalidInput, match=cause):
        write_table(Path(file), [])
