"""What a campaign asks of its tables of candidates and of results."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from labtide_campaign.axis import Axis
from labtide_campaign.cells import Column
from labtide_campaign.errors import InvalidInput, suggest
from labtide_campaign.experiments import State
from labtide_campaign.goals import Objective
from labtide_campaign.parameters import Parameter
from labtide_campaign.tables import Sheet, Table, from_memory, read_table

_OWN = ("labtide_state", "labtide_detail", "labtide_experiment", "labtide_review", "labtide_chosen_by")
STATE, DETAIL, EXPERIMENT, REVIEW, CHOSEN_BY = _OWN
"""The columns of an export that an import reads besides the campaign's own."""


def columns_of(
    parameters: Mapping[str, Parameter], label: str | None, objectives: Mapping[str, Objective]
) -> dict[str, Column]:
    columns = {
        name: Column(text=parameter.choices is not None, choices=list(parameter.choices or ()), unit=parameter.unit)
        for name, parameter in parameters.items()
    }
    if label:
        columns[label] = Column(text=True)
    if not objectives:
        return columns
    columns |= {name: Column(unit=objective.unit) for name, objective in objectives.items()}
    taken = {name.casefold() for name in columns}
    aliases = {name: name.removeprefix("labtide_") for name in _OWN}
    return columns | {
        name: Column(text=True, optional=True, lenient=True, alias="" if alias in taken else alias)
        for name, alias in aliases.items()
    }


def is_infeasible(row: Mapping[str, Any]) -> bool:
    """Whether a row's state says that its conditions don't work."""
    return str(row.get(STATE)).casefold() == State.INFEASIBLE


def why_set_aside(row: Mapping[str, Any]) -> str:
    """Why a row of an export is no evidence although it has results, if so."""
    if row.get(CHOSEN_BY) is None:  # no export, so a column called review means something else
        return ""
    return "it is a control" if row[CHOSEN_BY] == "control" else "it is under review" if row.get(REVIEW) else ""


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
    sheet: Sheet,
    parameters: Mapping[str, Parameter],
    label: str | None,
    objectives: Mapping[str, Objective],
    infeasible: bool = False,
) -> Table:
    """The rows that have results and, if asked for, those marked infeasible. They may lie outside today's space."""
    rows = {at: row for at, row in enumerate(sheet.rows()) if not why_set_aside(row)}
    measured = {at for at, row in rows.items() if any(row[name] is not None for name in objectives)}
    failed = {at for at, row in rows.items() if infeasible and is_infeasible(row)}
    refuse_blanks(sheet.only(sorted(measured)), objectives)
    sheet = sheet.only(sorted(measured | failed))
    refuse_blanks(sheet, [*parameters, *filter(None, [label])])
    unused = (EXPERIMENT, REVIEW, CHOSEN_BY) if failed else _OWN
    return {name: column for name, column in sheet.table.items() if name not in unused}


def result_rows(source: Any, columns: Mapping[str, Column]) -> tuple[list[dict[str, Any]], Sequence[int]]:
    """The rows of a file or of a list, and the line on which each stands."""
    sheet = read_table(Path(source), columns) if isinstance(source, str | Path) else from_memory(source, columns)
    return sheet.rows(), sheet.lines


def refuse_blanks(sheet: Sheet, names: Iterable[str]) -> None:
    for name in names:
        if None in sheet.table[name]:
            raise InvalidInput(f"{sheet.place(sheet.table[name].index(None))}, column {name}: it has no value")
