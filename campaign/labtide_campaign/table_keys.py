"""The keys of a campaign that hold tables: named as a file, or given as rows."""

from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo, WithJsonSchema

from labtide_campaign.cells import Column
from labtide_campaign.experiments import MAX_RESULTS
from labtide_campaign.sheets import candidate_table, columns_of, results_table
from labtide_campaign.tables import Table, from_memory, read_table

TABLES = ("candidates", "earlier", "related")
MAX_CELLS = 10_000_000
"""In one table."""


def _table(data: Any, info: ValidationInfo) -> Table | None:
    known = info.data
    if data is None or not {"parameters", "objectives", "measurements", "label"} <= known.keys():
        return None
    candidates = info.field_name == "candidates"
    columns = columns_of(known["parameters"], known["label"], {} if candidates else known["objectives"])
    if not candidates:
        columns |= {name: Column(optional=True) for name in known["measurements"]}
    if not isinstance(data, str | Path):
        parts = data.values() if isinstance(data, Mapping) else [data]
        _count_cells(max((len(part) for part in parts if isinstance(part, Sized)), default=0), columns)
        sheet = from_memory(data, columns)
    elif (folder := (info.context or {}).get("folder", Path())) is not None:
        sheet = read_table(folder / data, columns)
        _count_cells(len(sheet.lines), columns)
    else:
        raise ValueError("a campaign that is sent to a scheduler must carry its rows, not the name of a file")
    if candidates:
        return candidate_table(sheet, known["parameters"], known["label"])
    table = results_table(sheet, known["parameters"], known["label"], known["objectives"], info.field_name == "earlier")
    if len(next(iter(table.values()))) > MAX_RESULTS:
        raise ValueError(f"it has more than {MAX_RESULTS:,} results")
    return table


def _count_cells(rows: int, columns: Sized) -> None:
    if rows * len(columns) > MAX_CELLS:
        raise ValueError(f"it has more than {MAX_CELLS:,} cells")


TableKey = Annotated[Table | None, PlainValidator(_table), WithJsonSchema({"type": ["string", "array"]})]
