"""What a campaign asks of its tables of candidates and of results."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from labtide_campaign.axis import Axis
from labtide_campaign.cells import Column
from labtide_campaign.errors import InvalidInput, suggest
from labtide_campaign.goals import Objective
from labtide_campaign.parameters import Parameter
from labtide_campaign.tables import Sheet, Table, from_memory, read_table


def columns_of(
    parameters: Mapping[str, Parameter], label: str | None, objectives: Mapping[str, Objective]
) -> dict[str, Column]:
    columns = {
        name: Column(text=parameter.choices is not None, choices=list(parameter.choices or ()), unit=parameter.unit)
        for name, parameter in parameters.items()
    }
    if label:
        columns[label] = Column(text=True)
    return columns | {name: Column(unit=objective.unit) for name, objective in objectives.items()}


def candidate_table(sheet: Sheet, parameters: Mapping[str, Parameter], label: str | None) -> Table:
    """Every candidate has a declared value for each parameter, and a label of its own."""
    if not sheet.lines:
        raise InvalidInput(f"{sheet.source or 'the list'} has no rows")
    refuse_blanks(sheet, sheet.table)
    for name, parameter in parameters.items():
        axis = Axis.of(parameter)
        for row in np.flatnonzero(~axis.allows(axis.encode(sheet.table[name])))[:1].tolist():
            value = sheet.table[name][row]
            hint = suggest(value, axis.labels) if axis.labels else f"they are {axis.describe()}"
            raise InvalidInput(f"{sheet.place(row)}, column {name}: {value!r} is not among its values; {hint}")
    first: dict[str, int] = {}
    for row, name in enumerate(sheet.table[label] if label else ()):
        if first.setdefault(name, row) != row:
            raise InvalidInput(f"{sheet.place(row)}: the label {name!r} is also in row {sheet.lines[first[name]]}")
    return sheet.table


def results_table(
    sheet: Sheet, parameters: Mapping[str, Parameter], label: str | None, objectives: Mapping[str, Objective]
) -> Table:
    """The rows that have been run. They may lie outside today's ranges and choices."""
    sheet = measured(sheet, objectives)
    refuse_blanks(sheet, [*parameters, *filter(None, [label]), *objectives])
    return sheet.table


def result_rows(source: Any, columns: Mapping[str, Column]) -> tuple[list[dict[str, Any]], Sequence[int]]:
    """The rows of a file or of a list, and the line on which each stands."""
    sheet = read_table(Path(source), columns) if isinstance(source, str | Path) else from_memory(source, columns)
    return sheet.rows(), sheet.lines


def measured(sheet: Sheet, results: Iterable[str]) -> Sheet:
    """Without the rows whose results are all blank."""
    columns = [sheet.table[name] for name in results]
    rows = [row for row in range(len(sheet.lines)) if any(column[row] is not None for column in columns)]
    table = {name: [column[row] for row in rows] for name, column in sheet.table.items()}
    return Sheet(table, sheet.source, [sheet.lines[row] for row in rows])


def refuse_blanks(sheet: Sheet, names: Iterable[str]) -> None:
    for name in names:
        if None in sheet.table[name]:
            raise InvalidInput(f"{sheet.place(sheet.table[name].index(None))}, column {name}: it has no value")
