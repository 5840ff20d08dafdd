import csv
import datetime
import io
import random
import zipfile
from pathlib import Path

import openpyxl
import pytest

from labtide_campaign.cells import Column
from labtide_campaign.errors import InvalidInput
from labtide_campaign.tables import read_table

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
        "solvent|Temperature / °C|yield %\rTHF|40.5|1250\rÖl|-5|\r",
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
        ("solvent;temperature;yield\nTHF;40;1.250\n", "row 2, column yield: '1.250' could be a fraction or thousands"),
        ("solvent,temperature,yield,notes\nTHF,40,5,\nTHF,40,5,12,\n", "row 3: it has more cells than the header"),
        ('solvent,temperature,yield,notes\nTHF,40,5,"\nTHF,50,6,"\n', "row 2: a quote is left open"),
        ('solvent,temperature,yield,notes\nTHF,40,5,"old\nTHF,50,6,\n', "row 2: a quote is left open"),
        ("run,solvent,temperature,yield\n1,THF,40,5\nMean,THF,40,5\n", "row 3: 'Mean' looks like a summary"),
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


def workbook(*cells, columns=COLUMNS, number_format="General"):
    book = openpyxl.Workbook()
    book.active.append(list(columns))
    book.active.append(cells)
    book.active.cell(2, len(cells)).number_format = number_format
    book.save("t.xlsx")
    return list(read_table(Path("t.xlsx"), columns).rows()[0].values())


@pytest.mark.parametrize(("held", "number_format"), [(0.713, "0%"), (0.713, "0.0 %"), (71.3, '0.0"%"'), (71.3, r"0\%")])
def test_a_workbooks_percentage_is_read_as_it_is_shown(held, number_format):
    assert workbook("THF", 40, held, number_format=number_format) == ["THF", 40, 71.3]


@pytest.mark.parametrize(
    ("cell", "column", "number_format", "cause"),
    [
        (0.71, Column(), "0%", "'71%' is a percentage, and the campaign's unit isn't %"),
        ("#DIV/0!", Column(), "General", "'#DIV/0!' is not a number"),
        (True, Column(), "General", "'True' is not a number"),
        (datetime.date(2024, 5, 1), Column(), "d.m", "is not a number"),
        (datetime.date(2024, 1, 2), Column(text=True), "d-m", "is a date or a time"),
        (1, Column(text=True, choices=["01", "1"]), "General", "could be '01' or '1'"),
    ],
)
def test_a_cell_that_a_spreadsheet_has_changed_is_refused(cell, column, number_format, cause):
    with pytest.raises(InvalidInput, match=r"t.xlsx \(sheet Sheet\): row 2, column a: ") as error:
        workbook(cell, columns={"a": column}, number_format=number_format)
    assert cause in str(error.value)


def test_a_choice_that_a_spreadsheet_made_a_number_is_found_again():
    assert workbook(7, columns={"vial": Column(text=True, choices=["007", "008"])}) == ["007"]


def ods(fraction):
    cell = '<table:table-cell office:value-type="{}" office:{}="{}"/>'.format
    rows = [cell("string", "string-value", "yield"), cell("percentage" if fraction < 1 else "float", "value", fraction)]
    with zipfile.ZipFile("t.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        file.writestr("content.xml", f'<table:table table:name="s">{table}</table:table>')
    return read_table(Path("t.ods"), {"yield": COLUMNS["yield"]}).rows()


def test_a_workbook_whose_formats_are_unknown_is_refused_where_they_matter():
    assert ods(71) == [{"yield": 71}]
    with pytest.raises(InvalidInput, match="may be shown as 71%"):
        ods(0.71)


def test_a_file_is_known_by_its_content_and_a_damaged_one_is_named():
    Path("t.xls").write_text("solvent\ttemperature\tyield\nTHF\t40.5\t1250\n")
    assert read_table(Path("t.xls"), COLUMNS).rows() == CLEAN[:1]
    workbook("THF", 40, 5)
    Path("t.xlsx").write_bytes(Path("t.xlsx").read_bytes()[:900])
    with pytest.raises(InvalidInput, match="not a readable workbook"):
        read_table(Path("t.xlsx"), COLUMNS)


def saved_somehow(rows, rng):
    """The rows as a file, with a random pick of the ways in which labs save them."""
    separator, comma, grouped = rng.choice(",;\t"), rng.random() < 0.5, rng.random() < 0.3
    case, padding = rng.choice([str, str.upper, str.lower, str.title]), rng.choice(["", "", " ", "  "])
    names = rng.sample([*COLUMNS, "", "notes", "Expected yield"], 6)

    def shown(value):
        if not isinstance(value, float):
            return case(value or "")
        text = f"{value:{',' * grouped}.12g}"
        return text.translate(str.maketrans(".,", ",.")) if comma else text

    units = {name: f" [{column.unit}]" for name, column in COLUMNS.items() if column.unit and rng.random() < 0.3}
    lines = rng.choice([[], [["Yield screen, second try"]], [["solvent", "THF"], []]])
    lines.append([case(name) + units.get(name, "") for name in names])
    for number, row in enumerate(rows):
        others = {"": str(number), "notes": rng.choice(["", "cloudy; 2,5 h", 'a "long"\nnote']), "Expected yield": 9.5}
        lines.append([shown((others | row)[name]) for name in names])
        lines += rng.choice([[], [], [[]], [[""] * 6]])
    text, tail = io.StringIO(), rng.choice([[], [""]])
    csv.writer(text, delimiter=separator, lineterminator=rng.choice(["\n", "\r\n"])).writerows(
        [padding + cell + padding for cell in line] + tail for line in lines
    )
    return text.getvalue(), rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])


def test_however_a_table_is_saved_it_gives_the_clean_result_or_names_the_doubt():
    rng, doubted = random.Random(0), 0

    def number():
        return float(round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 7), rng.randint(0, 4)))

    for _ in range(600):
        rows = [
            {"solvent": rng.choice(["THF", "Öl"]), "temperature": number(), "yield": rng.choice([None, number()])}
            for _ in range(rng.randint(1, 5))
        ]
        text, encoding = saved_somehow(rows, rng)
        try:
            assert read(text, encoding) == rows, text
        except InvalidInput as error:
            assert "could be a fraction or thousands" in str(error), text
            doubted += 1
    assert doubted < 30
