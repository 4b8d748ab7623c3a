"""ERRAND beside other ways to maintain a briefing, by coverage gap too, and its ablations."""

import math
import os
from pathlib import Path

import numpy as np
import publish

from sigmamem_jax._base import statistics
from sigmamem_jax.errands import World, compare
from sigmamem_jax.revalidation.simulated.comparison import ABLATIONS, BUDGETS, RULES
from sigmamem_jax.revalidation.simulated.worlds import SCHEDULES

RIVALS = [name for name in RULES if name not in ("errand", "oracle")]


def cell(runs, scale=100, sign=""):
    value, low, high = statistics.mean(np.float64(runs))
    return f"{scale * value:{sign}.1f} ±{scale * (high - low) / 2:.1f}"


def lead(row):
    """Over the best rival, paired by seed."""
    best = max(RIVALS, key=lambda name: row[name].success.mean())
    return cell(row["errand"].success - row[best].success, sign="+")


def named(budget):
    return "none" if budget == math.inf else f"{budget:g}"


def main():
    args = publish.options(__doc__, orders=100)
    worlds = {name: World(name) for name in SCHEDULES}
    if (history := Path(os.environ.get("SIGMAMEM_DATA", ""), "streams/file_changes.csv")).exists():
        worlds["files"] = World.from_history(history)
    found = {name: compare(world, seeds=args.orders).scores for name, world in worlds.items()}
    rows = [
        [
            name,
            named(budget),
            *(f"{100 * s.success.mean():.1f}" for s in found[name][budget].values()),
            lead(found[name][budget]),
        ]
        for name in worlds
        for budget in BUDGETS
    ]
    publish.table("errand", ["world", "budget", *RULES, "lead on the best rival"], rows, args)

    rows = [
        [name, named(budget), rule, *map(cell, scores[:3]), cell(scores.spend, 1)]
        for name in worlds
        for budget in (12, math.inf)
        for rule, scores in found[name][budget].items()
        if rule in ("errand", "eager")
    ]
    header = ["world", "budget", "rule", "success", "when served", "stale use", "spend"]
    publish.table("errand details", header, rows, args)

    rows = []
    for gap in (0, 0.25, 0.5, 0.75, 1):
        row = compare(World("mixed", gap=gap), budgets=[12], seeds=args.orders).scores[12]
        rows.append(
            [f"{gap:.0%}", *(f"{100 * s.success.mean():.1f}" for s in row.values()), lead(row)]
        )
    publish.table("coverage gap", ["gap", *RULES, "lead on the best rival"], rows, args)

    ablated = {
        n: compare(w, budgets=[12], rules=ABLATIONS, seeds=args.orders).scores[12]
        for n, w in worlds.items()
    }
    rows = [
        [
            part,
            *(
                cell(ablated[n][part].success - found[n][12]["errand"].success, sign="+")
                for n in worlds
            ),
        ]
        for part in ABLATIONS
    ]
    publish.table("errand ablations", ["", *worlds], rows, args)


if __name__ == "__main__":
    main()
