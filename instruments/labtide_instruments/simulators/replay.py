"""Answers from a table of results."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput
from labtide_campaign.sheets import results_table
from labtide_campaign.tables import read_table, rows_of
from labtide_instruments.instrument import Experiment, Fault, Infeasible
from labtide_instruments.simulators.simulator import Simulator


class Replay(Simulator):
    """The campaign, or its file, says how the table is read. Rows with the same conditions are averaged."""

    kind = "replay"

    def __init__(self, table: str | Path, campaign: str | Path | Campaign, **options: Any) -> None:
        super().__init__(**options)
        campaign = campaign if isinstance(campaign, Campaign) else Campaign.load(campaign)
        sheet = read_table(Path(table), campaign.result_columns)
        whole = results_table(sheet, campaign.parameters, campaign.label, campaign.objectives, infeasible=True)
        inside = campaign.rows_inside(whole)
        self._names, results = list(campaign.space.axes), [name for name in campaign.goals.names if name in inside]
        repeats: dict[tuple[object, ...], list[dict[str, Any]]] = {}
        for row in rows_of(inside):
            repeats.setdefault(_key(row[name] for name in self._names), []).append(row)
        if not repeats:
            raise InvalidInput(f"{table}: no row with a result lies in the space of {campaign.name}")
        self.conditions = [{name: rows[0][name] for name in self._names} for rows in repeats.values()]
        """What it can answer."""
        self.left_out = len(whole[self._names[0]]) - len(inside[self._names[0]])
        """Rows that lie outside the campaign's space."""
        self._answers = {
            key: {
                name: fmean(known)
                for name in results
                if (known := [row[name] for row in rows if row[name] is not None])
            }
            for key, rows in repeats.items()
        }

    def measure(self, experiment: Experiment) -> dict[str, float]:
        if (answer := self._answers.get(_key(map(experiment.parameters.get, self._names)))) is None:
            raise Fault("the table has no row with these conditions")
        if not answer:
            raise Infeasible("the table marks these conditions infeasible")
        return answer


def _key(values: Iterable[object]) -> tuple[object, ...]:
    return tuple(f"{value + 0.0:.11g}" if isinstance(value, int | float) else value for value in values)
