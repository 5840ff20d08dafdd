"""The time for `Optimizer.ask` in large or awkward spaces, on one thread, with a smooth made-up response."""

import argparse
import time

import numpy as np
import torch

from labtide import Campaign, Optimizer


def mixture(count, most=None, **keys):
    names = [f"f{n}" for n in range(count)]
    rules = [f"{' + '.join(names)} == 1", *([f"ingredients({', '.join(names)}) <= {most}"] if most else [])]
    return {"parameters": {name: {"range": [0, 1], **keys} for name in names}, "constraints": rules}


def cases():
    """A name, the campaign's keys, the results so far, and how many experiments are asked for."""
    unit = {f"x{n}": {"range": [0, 1]} for n in range(6)}
    plate = {"t": {"levels": [25, 37, 50], "shared": True}, "buffer": {"choices": list("ABCDEF")}}
    stepped = {f"x{n}": {"range": [0, 1], "step": 0.02} for n in range(4)}
    columns = dict(zip(unit, np.random.default_rng(0).random((6, 100_000)).tolist(), strict=True))
    two = {"objectives": {"a": "maximize", "b": "minimize"}}
    continuous = {"parameters": plate | unit, "plate_size": 96}
    for results in (192, 960):
        yield "96-well plate, continuous", continuous, results, 96
    yield "96-well plate, stepped", {"parameters": plate | stepped, "plate_size": 96}, 192, 96
    yield "96-well plate, mixture of 6", mixture(6) | {"plate_size": 96}, 192, 96
    for names in ("ab", "abc", "abcd", "abcdef"):
        front = continuous | {"objectives": dict.fromkeys(names, "maximize")}
        for results in (192, 480, 960):
            yield f"96-well plate, {len(names)} objectives", front, results, 96
    for wells in (384, 1536):
        yield f"{wells}-well plate, continuous", continuous | {"plate_size": wells}, wells, wells
    yield "8 fractions in steps of 0.1", mixture(8, step=0.1), 30, 4
    yield "20 fractions, at most 4 used", mixture(20, 4), 30, 4
    yield "12 parameters of 20 levels", {"parameters": {f"x{n}": {"levels": list(range(20))} for n in range(12)}}, 30, 4
    for results, count in ((30, 4), (960, 96)):
        yield "100,000 candidates", {"parameters": unit, "candidates": columns}, results, count
    yield "Two objectives", {"parameters": unit} | two, 100, 4
    yield "Four objectives", {"parameters": unit, "objectives": dict.fromkeys("abcd", "maximize")}, 100, 4
    yield "Six objectives", {"parameters": unit, "objectives": dict.fromkeys("abcdef", "maximize")}, 100, 4
    yield "2,000 results", {"parameters": unit}, 2000, 4


def answer(optimizer, experiments):
    space, names = optimizer.campaign.space, optimizer.campaign.objectives
    points = space.encode([experiment.parameters for experiment in experiments])
    unit = np.stack([axis.to_unit(column) for axis, column in zip(space.axes.values(), points.T, strict=True)], axis=1)
    centres = np.random.default_rng(1).random((len(names), unit.shape[1]))
    for experiment, point in zip(experiments, unit, strict=True):
        optimizer.tell(experiment, dict(zip(names, np.cos(3 * (point - centres)).mean(axis=1), strict=True)))


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    print("| Space | Results | Asked for | Set-up | Decision |\n|---|---|---|---|---|")
    for name, keys, results, count in cases():
        began = time.perf_counter()
        optimizer = Optimizer(Campaign.model_validate({"objectives": {"a": "maximize"}} | keys))
        set_up = time.perf_counter() - began
        last = min(count, results // 2)  # planned by the model, so that the timed fit starts warm
        answer(optimizer, optimizer.ask(results - last))
        answer(optimizer, optimizer.ask(last))
        began = time.perf_counter()
        asked = optimizer.ask(count)
        seconds = time.perf_counter() - began
        assert [experiment.origin for experiment in asked] == ["model"] * count
        print(f"| {name} | {results} | {count} | {set_up:.2f} s | {seconds:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
