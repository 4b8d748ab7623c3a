"""A simulation's page."""

from dataclasses import asdict, replace
from typing import Any

from sigmamem_jax._base import statistics
from sigmamem_jax._base.texts import points
from sigmamem_jax.evaluation import verdicts
from sigmamem_jax.events.origin import counted
from sigmamem_jax.report import charts
from sigmamem_jax.report.page import Answer, Cell, Grid, Page, Section
from sigmamem_jax.report.peers import Pool
from sigmamem_jax.rule_names import MEANINGS, is_route, titled
from sigmamem_jax.simulation import Simulation, World, sample
from sigmamem_jax.simulation.sweeps import described
from sigmamem_jax.simulation.world import FLOATS

_SWEPT_ROWS = 1000
_SIMPLE = {True: "beta", False: "majority"}


def page(result: Simulation) -> Page:
    """Of a sweep, the answers and the peers are those of the first settings."""
    world, summary, groups = result.world, result.summary(), result.groups()
    settings, runs = groups[0]
    accuracy = summary["results"][0]["accuracy"]
    answers = []
    for title, rule in titled(
        name for name in accuracy if name in result.right_sums and name != "ideal"
    ).items():
        other = next((n for n in ("best_fixed", _SIMPLE[is_route(rule)]) if n in accuracy), rule)
        if other != rule:
            answers.append(_answer(result, runs, title, rule, other))
    cautions = ["These peers are simulated. The figures say how the rules behave in this world."]
    if len(groups) > 1:
        cautions.append(f"The answers above are for {described(settings)}. The table has them all.")
    changed = {k: v for k, v in asdict(world).items() if v != getattr(World, k)}
    text = "Regret is the right answers lost against knowing each peer's true chance."
    sections = [
        Section("Learning", text, [charts.picture(result.plot(), "Accuracy and regret over time")]),
        _rules(summary),
        *_peers(result, settings),
        Section(
            "The world",
            "Settings that are not the default.",
            lines=[f"{k} = {v}"[:300] for k, v in changed.items()] or ["None."],
        ),
    ]
    sizes = (
        counted(world.peers, "simulated peer"),
        counted(world.events, "event"),
        counted(len(runs), "seed"),
    )
    rival = "the best single peer" if "best_fixed" in accuracy else "the simple rule"
    headline = verdicts.headline({one.title.lower(): one.verdict for one in answers}, rival)
    return Page(", ".join(sizes), headline, answers, cautions, sections)


def _answer(result: Simulation, runs: list[int], title: str, rule: str, other: str) -> Answer:
    own, theirs = result.accuracy[rule][runs], result.accuracy[other][runs]
    if len(runs) > 1:
        gap, more = statistics.mean(own - theirs), "The interval is over seeds."
    else:
        gap = statistics.unpaired_difference(own[0], theirs[0], result.world.events)
        more = "The interval is for this one pool; more seeds draw other pools."
    rival = "the best single peer" if other == "best_fixed" else other
    found = verdicts.comparison(gap, own.mean(), theirs.mean(), rival, result.world.events)
    figure = f"{points(gap.value)} points"
    return Answer(title.capitalize(), figure, found.verdict, f"{found.reason} {more}")


def _rules(summary: dict[str, Any]) -> Section:
    rows = []
    for found in summary["results"][:_SWEPT_ROWS]:
        for name, value in found["accuracy"].items():
            regret, times = found["regret"].get(name), found.get("recovery", {}).get(name, ())
            cells = [f"{value:.1%}", "" if regret is None else f"{regret:,.0f}"]
            if summary["upsets"]:
                cells.append(", ".join("never" if t is None else f"{t:,}" for t in times))
            cells.append(described(found["settings"]) or MEANINGS.get(name, ""))
            rows.append((name, [*map(Cell, cells)]))
    header = ["rule", "accuracy", "regret", *["events to recover"] * bool(summary["upsets"]), ""]
    return Section(
        "Every rule", "Means over the seeds.", grids=[Grid(header, rows, explained=True)]
    )


def _peers(result: Simulation, settings: dict[str, float]) -> list[Section]:
    world = replace(result.world, **{k: v for k, v in settings.items() if k in FLOATS})  # type: ignore[arg-type]
    if not (drawn := sample.sample(world, result.runs[0]["seed"])):
        return []
    stream, vectors, clocks = drawn
    remark = f" These are {len(stream.peers)} peers of the first run, on {len(stream):,} events."
    return Pool(stream, lambda start, stop: vectors[start:stop], clocks, remark).sections()
