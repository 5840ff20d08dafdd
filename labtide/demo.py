"""What `labtide demo` runs."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from labtide_campaign.campaign import Campaign
from labtide_campaign.experiments import Experiment, State
from labtide_instruments import Instrument
from labtide_instruments.simulators import FlowReactor, Synthetic

INTRODUCTION = "Four campaigns share four simulated instruments. Two differ only in that one has an expert's advice."

_REACTION = {
    "description": "Substitution of 2,4-difluoronitrobenzene with pyrrolidine in an ethanol flow reactor. "
    "The ortho product is wanted. It reacts on with pyrrolidine to a doubly substituted by-product.",
    "parameters": {
        "residence_time": {"range": [0.5, 2], "step": 0.05, "unit": "min"},
        "equivalents": {"range": [1, 5], "step": 0.1},
        "concentration": {"range": [0.1, 0.5], "step": 0.01, "unit": "mol/L"},
        "temperature": {"range": [30, 120], "step": 1, "unit": "°C"},
    },
    "objectives": {"space_time_yield": {"goal": "maximize", "unit": "kg/m³/h"}},
    "instrument": "flow-reactor",
    "budget": 16,
}
_ADVICE = {
    "where": {"residence_time": {"range": [0.5, 0.7]}, "concentration": {"range": [0.4, 0.5]}},
    "confidence": 0.8,
    "reason": "The wanted step is fast, so a short, concentrated pass makes the most per hour.",
}


def campaigns() -> list[Campaign]:
    trade_off = {"space_time_yield": "maximize", "e_factor": "minimize"}
    hartmann = {
        "description": "A smooth function with several minima.",
        "parameters": {f"x{n}": {"range": [0, 1]} for n in range(1, 7)},
        "objectives": {"value": "minimize"},
        "instrument": "synthetic",
    }
    documents = [
        _REACTION | {"name": "reactor-plain", "llm": {"strategy": "none"}},
        _REACTION | {"name": "reactor-advised", "advice": [_ADVICE]},
        _REACTION | {"name": "reactor-trade-off", "objectives": trade_off, "max_running": 2},
        hartmann | {"name": "six-knobs", "budget": 48, "max_running": 2},
    ]
    return [Campaign.model_validate(document) for document in documents]


def instruments() -> list[Instrument]:
    made: list[Instrument] = []
    for number in (1, 2):
        for simulator in (FlowReactor(duration=0.4, noise=0.01, seed=number), Synthetic(duration=0.4)):
            simulator.name = f"{simulator.kind}-{number}"
            made.append(simulator)
    return made


def comparison(experiments: Sequence[Experiment]) -> Iterator[str]:
    counts = (1, 2, 4, 8, 16)
    yield from (
        "",
        "Best space-time yield (kg/m³/h), in this one run",
        f"{'after experiment':<18}" + "".join(f"{n:>7}" for n in counts),
    )
    for name in ("reactor-plain", "reactor-advised"):
        results = [
            e.results["space_time_yield"] for e in experiments if e.campaign == name and e.state is State.COMPLETED
        ]
        best = list(accumulate(results, max))
        yield f"{name:<18}" + "".join(f"{best[n - 1]:>7.0f}" for n in counts if n <= len(best))
