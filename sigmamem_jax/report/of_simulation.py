"""A simulation's page."""

from dataclasses import asdict, replace
from typing import Any

from sigmamem_jax.evaluation import metrics
from sigmamem_jax.events.origin import counted
from sigmamem_jax.report import charts, verdicts
from sigmamem_jax.report.page import Answer, Cell, Grid, Page, Section
from sigmamem_jax.report.peers import Pool
from sigmamem_jax.rule_names import MEANINGS
from sigmamem_jax.simulation import Simulation, World, sample
from sigmamem_jax.simulation.sweeps import described
from sigmamem_jax.simulation.world import KNOBS

_SWEPT_ROWS = 1000


def page(result: Simulation) -> Page:
    """Of a sweep, the answers and the peers are those of the first settings."""
    world, summary, groups = result.world, result.summary(), result.groups()
    settings, runs = groups[0]
    accuracy = summary["results"][0]["accuracy"]
    compared = verdicts.comparisons(accuracy, "the best single peer")
    answers = [_answer(result, runs, *one) for one in compared]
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
    return Page(", ".join(sizes), verdicts.headline(answers, rival), answers, cautions, sections)


def _answer(
    result: Simulation, runs: list[int], title: str, rule: str, other: str, rival: str
) -> Answer:
    own, theirs = result.accuracy[rule][runs], result.accuracy[other][runs]
    if len(runs) > 1:
        gap, more = metrics.mean(own - theirs), "The interval is over seeds."
    else:
        gap = metrics.unpaired_difference(own[0], theirs[0], result.world.events)
        more = "The interval is for this one pool; more seeds draw other pools."
    return verdicts.answer(title, gap, own.mean(), theirs.mean(), rival, more)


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
    world = replace(result.world, **{k: v for k, v in settings.items() if k in KNOBS})  # type: ignore[arg-type]
    if not (drawn := sample.sample(world, result.runs[0]["seed"])):
        return []
    stream, vectors, clocks = drawn
    remark = f" These are {len(stream.peers)} peers of the first run, on {len(stream):,} events."
    return Pool(stream, lambda start, stop: vectors[start:stop], clocks, remark).sections()
