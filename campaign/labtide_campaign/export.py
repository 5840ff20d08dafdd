"""Experiments as a table: one row each, with a column for every parameter and result."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from labtide_campaign import table_writer
from labtide_campaign.experiments import Experiment, State

_NO_EXPERIMENTS = ("campaign", "experiment", "state")


def as_rows(experiments: Sequence[Experiment], declared: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Labtide's own columns give way to a parameter or result of the same name: `state` becomes `labtide_state`.

    The `declared` results get a column even if none has been measured, since an import needs it.
    """
    parameters = dict.fromkeys(name for experiment in experiments for name in experiment.parameters)
    reported = (name for experiment in experiments for name in _valid(experiment))
    results = dict.fromkeys(name for name in (*declared, *reported) if name not in parameters)
    taken = {name.casefold() for name in (*parameters, *results)}

    def own(columns: dict[str, Any]) -> dict[str, Any]:
        return {f"labtide_{name}" if name in taken else name: value for name, value in columns.items()}

    return [
        own({"campaign": e.campaign, "experiment": e.id, "state": e.state.value})
        | parameters
        | results
        | _valid(e)
        | e.parameters
        | own(_history(e))
        for e in experiments
    ]


def _valid(experiment: Experiment) -> dict[str, Any]:
    """A retracted or invalid value stays out of the result columns, or a sort or an import would take it as real."""
    return experiment.results | experiment.notes if experiment.state is State.COMPLETED else {}


def _history(experiment: Experiment) -> dict[str, str]:
    def time(stamp: float) -> str:
        return datetime.fromtimestamp(stamp, UTC).isoformat(timespec="milliseconds") if stamp else ""

    set_aside = {} if _valid(experiment) else experiment.previous | experiment.results | experiment.notes
    reported = [f"reported {name} {value}" for name, value in set_aside.items()]
    return {
        "chosen_by": experiment.origin.value,
        "advisers": "; ".join(experiment.advisers),
        "fallback": experiment.fallback,
        "instrument": " > ".join(filter(None, [*experiment.route, experiment.instrument])),
        "plate": experiment.plate,
        "well": experiment.well,
        "proposed": time(experiment.proposed_at),
        "started": time(experiment.started_at),
        "finished": time(experiment.finished_at),
        "review": experiment.review,
        "detail": "; ".join(filter(None, [experiment.detail, *reported])),
    }


def as_csv(experiments: Sequence[Experiment], declared: Sequence[str] = ()) -> str:
    return table_writer.as_csv(as_rows(experiments, declared), _NO_EXPERIMENTS)


def write_export(experiments: Sequence[Experiment], path: Path, declared: Sequence[str] = ()) -> None:
    """As CSV, TSV, Excel or JSON, by the file's suffix."""
    table_writer.write_table(path, as_rows(experiments, declared), _NO_EXPERIMENTS)
