from labtide import Campaign, Optimizer

SQUARE = {"x": {"range": [0, 1]}, "y": {"range": [0, 1]}}


def campaign(parameters=None, objectives=None, **keys):
    document = {"parameters": parameters or SQUARE, "objectives": objectives or {"result": "maximize"}}
    return Campaign.model_validate(document | keys)


def scheduled(name="bowl", **keys):
    return campaign(**{"name": name, "instrument": "bench", "budget": 6} | keys)


def bowl(parameters):
    return {"result": -((parameters["x"] - 0.3) ** 2) - (parameters["y"] - 0.7) ** 2}


def drive(optimizer, measure, rounds, batch=1):
    """Returns the experiments that were run. A measurement of None is infeasible."""
    done = []
    for _ in range(rounds):
        for experiment in optimizer.ask(batch):
            results = measure(experiment.parameters)
            done.append(optimizer.infeasible(experiment) if results is None else optimizer.tell(experiment, results))
    return done


def warmed(rounds=8, measure=bowl, **keys):
    optimizer = Optimizer(campaign(**keys))
    drive(optimizer, measure, rounds)
    return optimizer
