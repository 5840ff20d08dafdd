import csv
from pathlib import Path

import openpyxl
import pytest

from labtide import InvalidInput, Optimizer
from labtide_campaign.cells import Column
from labtide_campaign.tables import read_table
from tests.support.campaigns import campaign, drive

COLUMNS = {
    "solvent": Column(text=True, choices=["THF", "Öl"]),
    "temperature": Column(unit="°C"),
    "yield": Column(unit="%"),
}
CLEAN = [{"solvent": "THF", "temperature": 40.5, "yield": 1250}, {"solvent": "Öl", "temperature": -5, "yield": None}]


def read(text, encoding="utf-8", columns=COLUMNS):
    Path("t.csv").write_bytes(text.encode(encoding))
    return read_table(Path("t.csv"), columns).rows()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "solvent,temperature,yield\nTHF,40.5,1250\nÖl,-5,\n",
        "solvent;temperature;yield;\r\nTHF;40,5;1.250;\r\n;;;\r\nÖl;-5;;\r\n",
        "solvent\ttemperature\tyield\nTHF\t40.5\t1,250\nÖl\t-5\n",
        "Screen of 3 May, second try\n\n Solvent , TEMPERATURE [°C] ,Yield (%)\nthf , 40.5,1250 %\n\nöl,-5, \n",
        ',Expected yield,yield,temperature,notes,solvent\n0,9,1250,"40,5","a, b\nc",THF\n1,9,,-5,,Öl\n',
        "sep=;\nsolvent;temperature;yield\nTHF;4.05E+01;1 250\nsolvent;temperature;yield\nÖl;-5;\n",
    ],
)
def test_a_table_as_labs_save_it_gives_the_clean_result(text, encoding):
    assert read(text, encoding) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("solvent,temperature,yield\nTHF,40,-\n", "row 2, column yield: '-' is not a number"),
        ("solvent,temperature,yield\n\nTHF,40,≥90%\n", "row 3, column yield: '≥90%' is not a number"),
        ("solvent,temperature,yield\nTHF,40,nan\n", "row 2, column yield: 'nan' is not a finite number"),
        ("solvent;temperature;yield\nTHF;40;1,250\n", "row 2, column yield: '1,250' could be a fraction or thousands"),
        ("solvent,temperature,yield\nTHF,40,5,12\n", "row 2: it has more cells than the header"),
        ("solvent,temperature [K],yield\nTHF,300,5\n", "row 1: temperature is in K here, but in °C in the campaign"),
        ("solvent,temperature,yield,Yield\nTHF,40,5,6\n", "row 1: 2 columns could be 'yield'"),
        ("solvent,temprature,yield\nTHF,40,5\n", "row 1: there is no column 'temperature'; did you mean 'temprature'?"),
        ("", "row 1: there is no column 'solvent'"),
    ],
)
def test_an_unclear_table_is_refused_with_its_row_column_and_cause(text, message):
    with pytest.raises(InvalidInput) as error:
        read(text)
    assert str(error.value).startswith(f"t.csv: {message}")


def test_results_are_found_on_a_workbooks_third_sheet():
    book = openpyxl.Workbook()
    book.create_sheet("plan").append(["solvent", "supplier"])
    sheet = book.create_sheet("results")
    for row in (["Title"], [], list(CLEAN[0]), *(list(row.values()) for row in CLEAN)):
        sheet.append(row)
    book.save("t.xlsx")
    assert read_table(Path("t.xlsx"), COLUMNS).rows() == CLEAN


def test_letter_case_never_turns_one_molecule_into_another():
    assert read("s\nc1ccccc1\n", columns={"s": Column(text=True, choices=["C1CCCCC1"])}) == [{"s": "c1ccccc1"}]


def test_an_export_keeps_text_as_text_and_imports_again_unchanged():
    space = campaign(
        {"state": {"choices": ["None", "NA", "no", "01", "1", "=1+1", "-", 'a,"b"']}, "t": {"range": [-9, -1]}}
    )
    first, second = Optimizer(space), Optimizer(space)
    done = drive(first, lambda p: {"result": p["t"] / 3, "remark": "@cmd"}, 1, 16)
    first.export("out.csv")
    with Path("out.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["state"] for row in rows} == {"None", "NA", "no", "01", "1", "'=1+1", "'-", 'a,"b"'}
    assert {(row["labtide_state"], row["remark"], row["t"][0]) for row in rows} == {("completed", "'@cmd", "-")}
    second.import_results("out.csv")
    assert [(e.parameters, e.results) for e in second.experiments] == [(e.parameters, e.results) for e in done]
    assert {verdict.outcome for verdict in first.import_results("out.csv")} == {"skipped"}


def test_a_retracted_result_is_exported_as_a_remark_and_never_imported_again():
    first, second = Optimizer(campaign()), Optimizer(campaign())
    kept, wrong = drive(first, lambda p: {"result": 72}, 2)
    first.retract(wrong, "wrong vial")
    first.export("out.csv")
    assert Path("out.csv").read_text().endswith("wrong vial; reported result 72.0\n")
    second.import_results("out.csv")
    assert [e.parameters for e in second.experiments] == [kept.parameters]
