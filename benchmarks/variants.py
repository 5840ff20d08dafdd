"""The ways in which Labtide is run on a table: with advice, without it, and with parts of the method left out."""

from benchmarks.runs import BUDGET, SCORED_AT, run_labtide

PLAIN, ADVISED = "Labtide", "Labtide, advised"
NEED_ADVICE = (ADVISED, "Warm start alone", "Shift alone", "Advised, no trust")
VARIANTS = (PLAIN, *NEED_ADVICE, "Random regions", "Wrong advice", "Wrong advice, no trust")


def run_variant(table, variant, seeds, good):
    advice = {
        PLAIN: lambda _: [],
        "Shift alone": lambda _: [],
        "Random regions": table.random_advice,
        "Wrong advice": table.wrong_advice,
        "Wrong advice, no trust": table.wrong_advice,
    }.get(variant, lambda _: good)
    after_opening = {
        "Warm start alone": lambda optimizer: optimizer.update(advice=[]),
        "Shift alone": lambda optimizer: optimizer.update(advice=good),
    }.get(variant)
    trust = "stated" if variant.endswith("no trust") else "earned"
    campaigns = [table.campaign(seed=seed, budget=BUDGET, advice=advice(seed), trust=trust) for seed in seeds]
    return run_labtide(table, campaigns, after_opening, SCORED_AT if variant == PLAIN else 0)
