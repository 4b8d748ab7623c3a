"""A simulation's page."""

import math
from typing import Any

import numpy as np
from scipy.special import stdtrit

from sigmamem_jax._base import columns, statistics
from sigmamem_jax._base.statistics import Interval
from sigmamem_jax._base.texts import points
from sigmamem_jax.evaluation import verdicts
from sigmamem_jax.events.origin import counted
from sigmamem_jax.policies import registry
from sigmamem_jax.report import charts
from sigmamem_jax.report.page import Answer, Cell, Grid, Page, Section
from sigmamem_jax.report.peers import Pool
from sigmamem_jax.simulation import Simulation, drawing
from sigmamem_jax.simulation.sweeps import described

_SWEPT_ROWS = 1000
_SIMPLE = {"route": "beta", "vote": "majority"}


def page(result: Simulation) -> Page:
    """Of a sweep, the answers and the peers are those of the best settings."""
    world = result.world
    summary = result.summary()
    groups = result.groups()
    accuracy = summary["results"][0]["accuracy"]
    titles = registry.titles(result.rules)
    swept = _most_moved(result, [*titles.values()] or [*result.rules])
    ranked = sorted(groups, key=lambda group: -result.accuracy[swept][group[1]].mean())
    settings, runs = ranked[0]
    answers = {}
    for title, rule in titles.items():
        simple = registry.name_of(_SIMPLE[result.rules[rule].kind], result.rules)
        other = "best_fixed" if "best_fixed" in accuracy else simple
        if other not in ("", rule):
            answers[title] = _answer(
                result, runs, title if title == rule else title.capitalize(), rule, other
            )
    cautions = ["These peers are simulated. The figures say how the rules behave in this world."]
    cautions += result.notes
    if len(groups) > 1:
        cautions.append(
            f"The answers above are for {described(settings)}, and their intervals are widened for "
            f"having picked the best of {len(groups):,}. The table has them all."
        )
    changed = {k: v for k, v in summary["world"].items() if v != getattr(type(world), k, None)}
    text = "Regret is the right answers lost by not asking whoever had the top chance."
    sections = [
        Section("Learning", text, [charts.picture(result.plot(), "Accuracy and regret over time")]),
        _rules(result, summary),
        *_peers(result, settings),
        Section(
            "The world",
            f"A {type(world).__name__}. These settings are not the default.",
            lines=[f"{k} = {v}"[:300] for k, v in changed.items()] or ["None."],
        ),
    ]
    sizes = (
        counted(result.world_of(settings).peers, "simulated peer"),
        counted(world.events, "event"),
        counted(len(runs), "seed"),
    )
    rival = "the best single peer" if "best_fixed" in accuracy else "the simple rule"
    headline = verdicts.headline({title: one.verdict for title, one in answers.items()}, rival)
    lead = ""
    if len(groups) > 1:
        headline = f"The best setting for {swept} is {described(settings)}. {headline}"
        lead = _lead(result, swept, ranked)
    return Page(", ".join(sizes), headline, [*answers.values()], cautions, sections, lead)


def _most_moved(result: Simulation, rules: list[str]) -> str:
    """Return the rule whose accuracy the sweep changes most, which is the one being tuned."""
    groups = result.groups()
    return max(
        rules, key=lambda rule: np.ptp([result.accuracy[rule][runs].mean() for _, runs in groups])
    )


def _lead(result: Simulation, rule: str, ranked: list[tuple[dict[str, float], list[int]]]) -> str:
    """Say whether the best setting's lead on the next is noise. The runs are paired by seed."""
    best, second = (result.accuracy[rule][runs] for _, runs in ranked[:2])
    lead = 100 * (best - second).mean()
    text = f"It leads the next, {described(ranked[1][0])}, by {lead:.1f} points."
    if len(best) == 1:
        return f"{text} One seed cannot tell whether that is noise, so run more."
    gap = _widened(statistics.mean(best - second), len(ranked) - 1, len(best) - 1)
    side = "more than" if gap.low > 0 else "within"
    return f"{text} That is {side} noise, allowing for the {len(ranked):,} settings tried."


def _widened(gap: Interval, picked_from: int, freedom: float) -> Interval:
    """Return the interval that holds for the best of so many, by Bonferroni's bound."""
    factor = stdtrit(freedom, 1 - 0.025 / picked_from) / stdtrit(freedom, 0.975)
    return Interval(*(gap.value + factor * (figure - gap.value) for figure in gap))


def _answer(result: Simulation, runs: list[int], title: str, rule: str, other: str) -> Answer:
    own = result.accuracy[rule][runs]
    theirs = result.accuracy[other][runs]
    freedom = len(runs) - 1 or math.inf
    gap = _widened(result.difference(rule, other, runs[0]), len(result.groups()), freedom)
    more = "The interval is over seeds."
    if len(runs) == 1:
        more = "The interval is for this one pool; more seeds draw other pools."
    rival = "the best single peer" if other == "best_fixed" else other
    found = verdicts.comparison(gap, own.mean(), theirs.mean(), rival, result.world.events)
    if rule in result.doubted:
        return Answer(title, "Unknown", "unknown", "It fails the checks that every rule must pass.")
    return Answer(title, f"{points(gap.value)} points", found.verdict, f"{found.reason} {more}")


def _rules(result: Simulation, summary: dict[str, Any]) -> Section:
    rows = []
    entries = registry.RULES | dict(result.rules)
    for found in summary["results"][:_SWEPT_ROWS]:
        shown = columns.of_summary(found)
        for name in found["accuracy"]:
            cells = [of.get(name, "") for of in shown.values()]
            rows.append(
                (
                    name,
                    [*map(Cell, [*cells, described(found["settings"]) or entries[name].meaning])],
                )
            )
    grid = Grid(["rule", *shown, ""], rows, explained=True)
    lines = columns.spectra(summary["results"][0])
    return Section("Every rule", "Means over the seeds.", grids=[grid], lines=lines)


def _peers(result: Simulation, settings: dict[str, float]) -> list[Section]:
    drawn = drawing.sample(result.world_of(settings), result.runs[0]["seed"])
    if not drawn:
        return []
    stream, vectors, clocks = drawn
    remark = f" These are {len(stream.peers)} peers of the first run, on {len(stream):,} events."
    return Pool(stream, lambda start, stop: vectors[start:stop], clocks, remark).sections()
