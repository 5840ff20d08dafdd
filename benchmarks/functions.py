"""Tasks that aren't lists of candidates: test functions, LGBO's versions of four tables, and Lunar Lander."""

from functools import partial
from itertools import product

import numpy as np

from benchmarks.tasks import TABLES, Task, lnp3, read_rows, scaled
from labtide_instruments.simulators.functions import ackley, hartmann, levy, rosenbrock

# The function, its usual range, and where its minimum is.
SYNTHETIC = {
    "levy-5": (levy, (-10, 10), [1] * 5),
    "hartmann-6": (hartmann, (0, 1), [0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573]),
    "ackley-2": (ackley, (-32.768, 32.768), [0] * 2),
    "ackley-15": (ackley, (-32.768, 32.768), [0] * 15),
    "rosenbrock-3": (rosenbrock, (-5, 10), [1] * 3),
}
LANDINGS = 4


def on_unit_cube(name, dimensions, function, best=None):
    """Parameters are x1, x2, …, so nothing gives the function away to an LLM."""
    names = [f"x{n + 1}" for n in range(dimensions)]
    document = {"parameters": {x: {"range": [0, 1]} for x in names}, "objectives": {"value": "maximize"}}
    return Task(name, document, lambda point: {"value": function(np.array([point[x] for x in names]))}, best)


def synthetic(name, seed=0):
    """Negated, and shifted so that on every axis the best point is at least 0.15 of the range from the middle."""
    function, (low, high), optimum = SYNTHETIC[name]
    optimum, rng = np.array(optimum, dtype=float), np.random.default_rng(seed)
    usual = (optimum - low) / (high - low)
    moved = 0.5 + rng.choice([-1, 1], len(usual)) * rng.uniform(0.15, 0.35, len(usual))
    place = np.where(np.abs(usual - 0.5) < 0.15, moved, usual)
    return on_unit_cube(name, len(usual), lambda x: -function(optimum + (x - place) * (high - low)), -function(optimum))


def interpolated(table, data):
    """The mean of the 12 nearest rows, weighted by inverse squared distance."""
    target, rows = TABLES[table][0], read_rows(data / f"{table}.csv")
    rows = [row for row in rows if row.get("age", 0) <= 100]
    points = np.array([[value for name, value in row.items() if name not in (target, "age")] for row in rows])
    points, values = (points - points.min(axis=0)) / np.ptp(points, axis=0), np.array([row[target] for row in rows])

    def function(x):
        squares = np.square(points - x).sum(axis=1)
        near = np.argsort(squares, kind="stable")[:12]
        return float(np.average(values[near], weights=1 / squares[near]) if squares[near[0]] else values[near[0]])

    return on_unit_cube(f"lgbo-{table}", points.shape[1], function, values.max())


def weighted_lnp3(data):
    grid = lnp3(data)

    def measure(parameters):
        return {"value": float(scaled(grid, [grid.measure(parameters)])[0] @ [0.4, 0.4, 0.2])}

    settings = product(*(next(iter(declared.values())) for declared in grid.parameters.values()))
    best = max(measure(dict(zip(grid.parameters, setting, strict=True)))["value"] for setting in settings)
    return Task("lgbo-lnp3", {"parameters": grid.parameters, "objectives": {"value": "maximize"}}, measure, best)


def lunar_lander():
    """The mean reward of a controller with 12 constants in [0, 2], over the same few terrains."""
    import gymnasium

    world = gymnasium.make("LunarLander-v3")

    def engine(w, state):
        x, y, drift, climb, angle, spin, *feet = state
        turn = (min(max(w[0] * x + w[1] * drift, -w[2]), w[2]) - angle) * w[4] - spin * w[5]
        lift = (w[3] * abs(x) - y) * w[6] - climb * w[7]
        if any(feet):
            turn, lift = w[8], -climb * w[9]
        if lift > max(abs(turn), w[10]):
            return 2
        return 0 if abs(turn) <= w[11] else 1 if turn > 0 else 3

    def landing(w, terrain):
        (state, _), total, over = world.reset(seed=terrain), 0.0, [False]
        while not any(over):
            state, reward, *over, _ = world.step(engine(w, state.tolist()))
            total += reward
        return total

    return on_unit_cube("lunar-lander", 12, lambda x: float(np.mean([landing(2 * x, n) for n in range(LANDINGS)])))


FUNCTIONS = {
    **{name: lambda _, name=name: synthetic(name) for name in SYNTHETIC},
    "lgbo-lnp3": weighted_lnp3,
    **{f"lgbo-{table}": partial(interpolated, table) for table in ("hplc", "crossed_barrel", "concrete")},
    "lunar-lander": lambda _: lunar_lander(),
}
"""Each takes the folder of tables."""
