"""A campaign's plots."""

from collections.abc import Iterator
from itertools import combinations, islice

from labtide_campaign.campaign import Campaign
from labtide_campaign.experiments import State
from labtide_scheduler.core.beliefs import Beliefs
from labtide_scheduler.core.dossier import Dossier
from labtide_scheduler.pages.svg import ACCENT, MUTED, WARM, Plot, Scale, Svg

MOST_SLICES = 9
_MOST_ROWS = 12


def figures(facts: Dossier, beliefs: Beliefs | None) -> dict[str, Svg]:
    """All of them, by title."""
    found = progress(facts) | fronts(facts)
    for name in facts.campaign.objectives if beliefs else ():
        assert beliefs
        found |= {f"What matters for {name}": importance(beliefs, name), f"Fit of {name}": fit(beliefs, name)}
        found |= slices(facts.campaign, beliefs, name)
    return found


def titled(campaign: Campaign, name: str) -> str:
    declared = campaign.parameters.get(name) or campaign.objectives.get(name)
    return f"{name} ({declared.unit})" if declared and declared.unit else name


def progress(facts: Dossier) -> dict[str, Svg]:
    plots, count = {}, len(facts.results)
    completed = [(number, e) for number, e in enumerate(facts.results, 1) if e.state is State.COMPLETED]
    for name, milestones in facts.milestones.items() if completed else ():
        y = Scale.around(titled(facts.campaign, name), [e.results[name] for _, e in completed])
        plot = Plot(Scale("results so far", 0, count + 1, whole=True), y)
        for eligible, colour in ((True, MUTED), (False, WARM)):
            own = [(number, e.results[name]) for number, e in completed if (e.id in facts.eligible) is eligible]
            plot.dots(own, colour, 6)
        steps = [(milestone.number, milestone.experiment.results[name]) for milestone in milestones]
        ends = [*(number for number, _ in steps[1:]), count]
        plot.line([(x, value) for (number, value), end in zip(steps, ends, strict=False) for x in (number, end)])
        plot.dots(steps)
        title = f"{name} of the best so far" if facts.campaign.goals.weighted else f"Best {name} so far"
        plots[title] = plot.done(title)
    return plots


def fronts(facts: Dossier) -> dict[str, Svg]:
    """A plot for each pair of objectives, up to six."""
    plots, results = {}, [e.results for e in facts.results if e.id in facts.eligible]
    for pair in islice(combinations(facts.campaign.objectives, 2), 6 if results else 0):
        x, y = (Scale.around(titled(facts.campaign, name), [row[name] for row in results]) for name in pair)
        (plot := Plot(x, y)).dots([(row[pair[0]], row[pair[1]]) for row in results], MUTED, 6)
        leaders = sorted((leader.results[pair[0]], leader.results[pair[1]]) for leader in facts.view.front)
        if len(facts.campaign.objectives) == 2:
            plot.line(leaders, width=1)
        plot.dots(leaders, size=9)
        title = f"{pair[1]} against {pair[0]}"
        plots[title] = plot.done(title)
    return plots


def importance(beliefs: Beliefs, result: str) -> Svg:
    shares = dict(islice(_by_importance(beliefs, result), _MOST_ROWS))
    plot = Plot(Scale("share of the variation (%)", 0, 100), list(shares))
    for row, share in enumerate(shares.values()):
        plot.line([(0, row), (100 * share, row)], width=14)
    return plot.done(f"What matters for {result}")


def fit(beliefs: Beliefs, result: str) -> Svg:
    model = beliefs.models[result]
    x, y = (Scale.around(title, [*model.measured, *model.left_out]) for title in ("measured", "predicted"))
    (plot := Plot(x, y)).line([(x.low, x.low), (x.high, x.high)], MUTED, 1)
    plot.dots(list(zip(model.measured, model.left_out, strict=True)), size=6)
    return plot.done(f"Fit of {result}")


def slices(campaign: Campaign, beliefs: Beliefs, result: str) -> dict[str, Svg]:
    """Along the parameters that matter most, all on one scale."""
    names = [name for name, _ in islice(_by_importance(beliefs, result), MOST_SLICES)]
    along = {name: [(p.parameters[name], p.results[result]) for p in beliefs.slices[name]] for name in names}
    ends = [end for own in along.values() for _, estimate in own for end in (estimate.low, estimate.high)]
    scale, plots = Scale.around(titled(campaign, result), ends), {}
    for name, own in along.items():
        axis, at = campaign.space.axes[name], beliefs.through[name]
        if axis.labels:
            objective = campaign.objectives[result]
            own = sorted(own, key=lambda item: -float(objective.merit(item[1].mean)))[:_MOST_ROWS]  # type: ignore[arg-type]
            plot = Plot(scale, [str(choice) for choice, _ in own])
            for row, (choice, estimate) in enumerate(own):
                plot.line([(estimate.low, row), (estimate.high, row)], MUTED, 3)
                plot.dots([(estimate.mean, row)], WARM if choice == at else ACCENT, 9)
        else:
            plot = Plot(Scale(titled(campaign, name), axis.low, axis.high, axis.log), scale)
            plot.area([(float(x), e.low) for x, e in own] + [(float(x), e.high) for x, e in reversed(own)])
            plot.line([(float(x), estimate.mean) for x, estimate in own])
            if axis.low <= float(at) <= axis.high:
                plot.line([(float(at), scale.low), (float(at), scale.high)], WARM, 1)
        title = f"{result} along {name}"
        plots[title] = plot.done(title)
    return plots


def _by_importance(beliefs: Beliefs, result: str) -> Iterator[tuple[str, float]]:
    return iter(sorted(beliefs.models[result].importance.items(), key=lambda item: -item[1]))
