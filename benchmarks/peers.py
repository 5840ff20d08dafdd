"""The other optimisers, with their own defaults, behind one interface.

`ask(count)` gives conditions. `tell(conditions, results)` takes what was run, which need not be what was asked for.
"""

import logging
import warnings
from functools import partial

import numpy as np
import torch

from benchmarks.tasks import Table


class Peer:
    def __init__(self, task, seed):
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        torch.manual_seed(seed)
        self.task, self.rng, self.seen, self.results = task, np.random.default_rng(seed), [], []
        self.goals = {
            name: objective if isinstance(objective, dict) else {"goal": objective}
            for name, objective in task.document["objectives"].items()
        }
        self.values = {name: list(p.get("choices") or p.get("levels") or ()) for name, p in task.parameters.items()}
        """Empty for a continuous parameter."""
        if isinstance(task, Table):
            self.values = task.levels
        self.begin(seed)

    def begin(self, seed):
        pass

    def tell(self, conditions, results):
        self.seen += conditions
        self.results += results

    def random(self, count):
        if isinstance(self.task, Table):
            return [self.task.rows[row] for row in self.rng.choice(untried(self.task, self.seen), count, replace=False)]
        width = encode(self.task, [{name: (values or [0])[0] for name, values in self.values.items()}]).shape[1]
        return [decode(self.task, point) for point in self.rng.random((count, width))]


class Random(Peer):
    ask = Peer.random


class CmaEs(Peer):
    """A generation is handed out over as many batches as it takes."""

    def begin(self, seed):
        import cma

        start = self.rng.random(encode(self.task, self.random(1)).shape[1])
        self.strategy = cma.CMAEvolutionStrategy(start, 0.25, {"bounds": [0, 1], "seed": seed + 1, "verbose": -9})
        self.asked, self.learned = [], 0

    def ask(self, count):
        size, opening = self.strategy.popsize, len(self.seen) - len(self.asked)
        self.asked += list(encode(self.task, self.seen[:opening]))  # what it was given, and didn't ask for
        if len(self.results) >= self.learned + size:
            generation = slice(self.learned, self.learned + size)
            self.strategy.tell(self.asked[generation], [-row[self.task.target] for row in self.results[generation]])
            self.learned += size
        self.asked += self.strategy.ask(count)
        return [decode(self.task, point) for point in self.asked[-count:]]


class BoTorch(Peer):
    """`SingleTaskGP` on one-hot choices. The analytic LogEI fills a batch by believing its own predictions."""

    def __init__(self, task, seed, analytic=False):
        super().__init__(task, seed)
        self.analytic = analytic

    def ask(self, count):
        from botorch.acquisition import LogExpectedImprovement, qLogExpectedImprovement
        from botorch.fit import fit_gpytorch_mll
        from botorch.models import SingleTaskGP
        from gpytorch.mlls import ExactMarginalLogLikelihood

        if not self.seen:
            return self.random(count)
        y = torch.tensor([[row[self.task.target]] for row in self.results], dtype=torch.float64)
        model = SingleTaskGP(torch.from_numpy(encode(self.task, self.seen)), y)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        if not self.analytic:
            return self._maximise(qLogExpectedImprovement(model, y.max()), count, self.seen)
        chosen = []
        for _ in range(count):
            chosen += self._maximise(LogExpectedImprovement(model, y.max()), 1, self.seen + chosen)
            point = torch.from_numpy(encode(self.task, chosen[-1:]))
            belief = model.posterior(point).mean.detach()
            model, y = model.condition_on_observations(point, belief), torch.cat([y, belief])
        return chosen

    def _maximise(self, acquisition, count, taken):
        from botorch.optim import optimize_acqf, optimize_acqf_discrete

        if isinstance(self.task, Table):
            rows = untried(self.task, taken)
            choices = torch.from_numpy(_encoded_rows(self.task)[rows])
            points = optimize_acqf_discrete(acquisition, count, choices)[0]
            return [self.task.rows[rows[row]] for row in torch.cdist(points, choices).argmin(1).tolist()]
        bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64).expand(2, encode(self.task, taken[:1]).shape[1])
        points = optimize_acqf(acquisition, bounds, q=count, num_restarts=10, raw_samples=512)[0]
        return [decode(self.task, point) for point in points.numpy()]


class Optuna(Peer):
    """`GPSampler`. Levels are ordered integers to it."""

    def begin(self, seed):
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        def distribution(declared, values):
            if "choices" in declared:
                return CategoricalDistribution(list(range(len(values))))
            return IntDistribution(0, len(values) - 1) if values else FloatDistribution(*declared["range"])

        self.space = {name: distribution(self.task.parameters[name], own) for name, own in self.values.items()}
        directions = [objective["goal"] for objective in self.goals.values()]
        self.study = optuna.create_study(directions=directions, sampler=optuna.samplers.GPSampler(seed=seed))
        self.running = []

    def ask(self, count):
        self.running = [self.study.ask(self.space) for _ in range(count)]
        return [{n: self.values[n][x] if self.values[n] else x for n, x in t.params.items()} for t in self.running]

    def tell(self, conditions, results):
        from optuna.trial import TrialState, create_trial

        super().tell(conditions, results)
        for row, result in zip(conditions, results, strict=True):
            params = {name: own.index(row[name]) if own else row[name] for name, own in self.values.items()}
            values, trial = [result[name] for name in self.goals], self.running.pop(0) if self.running else None
            if trial is not None and trial.params == params:
                self.study.tell(trial, values)
                continue
            if trial is not None:
                self.study.tell(trial, state=TrialState.FAIL)
            self.study.add_trial(create_trial(params=params, distributions=self.space, values=values))


class Ax(Peer):
    """With several objectives, it is told the worst corner."""

    def begin(self, seed):
        from ax.api.client import Client
        from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig

        def config(name, declared):
            if not self.values[name]:
                return RangeParameterConfig(name, tuple(map(float, declared["range"])), "float")
            ordered = "choices" not in declared
            return ChoiceParameterConfig(name, self.values[name], "float" if ordered else "str", ordered)

        self.client, self.running = Client(random_seed=seed), []
        self.client.configure_experiment([config(*item) for item in self.task.parameters.items()])
        goals = {f"{name}_": own for name, own in self.goals.items()}  # it parses names as Python, where yield is taken
        more = {name: objective["goal"] == "maximize" for name, objective in goals.items()}
        corner = [
            f"{name} >= {own['bounds'][0]:.9f}" if more[name] else f"{name} <= {own['bounds'][1]:.9f}"
            for name, own in goals.items()
            if "bounds" in own
        ]
        self.client.configure_optimization(", ".join(name if more[name] else f"-{name}" for name in more), corner)
        self.client.configure_generation_strategy(initialization_random_seed=seed)

    def ask(self, count):
        """Fewer than `count` at the end of its opening design."""
        self.running = list(self.client.get_next_trials(count).items())
        return [parameters for _, parameters in self.running]

    def tell(self, conditions, results):
        super().tell(conditions, results)
        for row, result in zip(conditions, results, strict=True):
            row = {name: value if isinstance(value, str) else float(value) for name, value in row.items()}
            index, asked = self.running.pop(0) if self.running else (None, None)
            if asked is not None and asked != row:
                self.client.mark_trial_failed(index)
            renamed = {f"{name}_": value for name, value in result.items()}
            self.client.complete_trial(index if asked == row else self.client.attach_trial(row), renamed)


class BayBE(Peer):
    """With its default molecular descriptors where there are SMILES."""

    spaces = {}  # noqa: RUF012 - descriptors are slow, so seeds share them

    def begin(self, seed):
        from baybe import Campaign, active_settings
        from baybe.targets import NumericalTarget

        active_settings.random_seed = seed
        if self.task.name not in self.spaces:
            self.spaces[self.task.name] = self._space()
        self.campaign = Campaign(self.spaces[self.task.name], NumericalTarget(self.task.target))
        if isinstance(self.task, Table):
            self.campaign.allow_recommending_already_measured = False

    def ask(self, count):
        return self.campaign.recommend(count).to_dict("records")

    def tell(self, conditions, results):
        import pandas

        super().tell(conditions, results)
        self.campaign.add_measurements(pandas.DataFrame([a | b for a, b in zip(conditions, results, strict=True)]))

    def _space(self):
        import pandas
        from baybe import parameters as kinds
        from baybe.searchspace import SearchSpace

        def parameter(name, declared):
            if isinstance(declared.get("choices"), dict):
                return kinds.SubstanceParameter(name, {smiles: smiles for smiles in self.values[name]})
            if "choices" in declared:
                return kinds.CategoricalParameter(name, self.values[name])
            if self.values[name]:
                return kinds.NumericalDiscreteParameter(name, self.values[name])
            return kinds.NumericalContinuousParameter(name, declared["range"])

        parameters = [parameter(*item) for item in self.task.parameters.items()]
        if isinstance(self.task, Table):
            return SearchSpace.from_dataframe(pandas.DataFrame(self.task.rows), parameters)
        return SearchSpace.from_product(parameters)


PEERS = {
    "BayBE": BayBE,
    "Optuna": Optuna,
    "Ax": Ax,
    "BoTorch qLogEI": BoTorch,
    "BoTorch LogEI": partial(BoTorch, analytic=True),
    "CMA-ES": CmaEs,
    "Random": Random,
}


def applies(peer, task):
    """Optuna and Ax can't be held to a list of candidates, so they get only the tables that are full grids."""
    return peer not in ("Optuna", "Ax") or not isinstance(task, Table) or task.is_grid


def nearest_untried(table, conditions, seen):
    """So that no peer wastes an experiment on a repeat or on a row that the table lacks."""
    chosen = []
    for point in encode(table, conditions):
        rows = untried(table, seen + chosen)
        chosen.append(table.rows[rows[np.square(_encoded_rows(table)[rows] - point).sum(axis=1).argmin()]])
    return chosen


def untried(table, seen):
    """Row numbers, in an order that says nothing of the table's."""
    taken = {tuple(row[name] for name in table.parameters) for row in seen}
    rows = [row for row, setting in enumerate(table.answers) if setting not in taken]
    return np.random.default_rng([len(seen), *encode(table, seen[:1]).view(np.uint32).flat]).permutation(rows)


def encode(task, conditions):
    """Into the unit cube, with choices one-hot."""
    columns = []
    for name, declared in task.parameters.items():
        if "choices" in declared:
            columns += [[row[name] == choice for row in conditions] for choice in declared["choices"]]
        else:
            low, *_, high = declared.get("range") or declared["levels"]
            columns.append([(row[name] - low) / (high - low) for row in conditions])
    return np.ascontiguousarray(np.array(columns, dtype=float).T)


def decode(task, point):
    conditions, rest = {}, iter(map(float, point))
    for name, declared in task.parameters.items():
        if "choices" in declared:
            conditions[name] = max(declared["choices"], key=lambda _: next(rest))
        else:
            low, *_, high = declared.get("range") or declared["levels"]
            value = low + next(rest) * (high - low)
            conditions[name] = min(declared.get("levels", [value]), key=lambda level: abs(level - value))
    return conditions


_encodings = {}


def _encoded_rows(table):
    if table.name not in _encodings:
        _encodings[table.name] = encode(table, table.rows)
    return _encodings[table.name]
