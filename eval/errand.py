"""ERRAND beside other ways to maintain a briefing, its ablations, and its deadband."""

import math
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import publish

from sigmamem_jax import revalidation
from sigmamem_jax._base import statistics
from sigmamem_jax.errands import World, compare
from sigmamem_jax.revalidation.simulated.comparison import ABLATIONS, BUDGETS, RULES
from sigmamem_jax.revalidation.simulated.worlds import SCHEDULES

RIVALS = [name for name in RULES if name not in ("errand", "oracle")]


def percent(runs):
    return f"{100 * runs.mean():.1f}"


def difference(own, other):
    value, low, high = statistics.mean(np.float64(own - other))
    return f"{100 * value:+.1f} ±{50 * (high - low):.1f}"


def success(name, row):
    best = max(RIVALS, key=lambda rival: row[rival].success.mean())
    lead = difference(row["errand"].success, row[best].success)
    return [
        name,
        *(percent(one.success) for one in row.values()),
        lead,
        f"{row['errand'].spend.mean():.1f}",
    ]


def per_action(name, found):
    """Uncapped ERRAND beside its own best cap, and the best rival at that rival's best cap."""
    of = {
        (rule, cap): one.reward_per_action
        for cap, row in found.items()
        for rule, one in row.items()
    }
    own, capped = (
        of["errand", math.inf],
        max((of["errand", cap] for cap in BUDGETS[:-1]), key=np.mean),
    )
    rival = max((key for key in of if key[0] in RIVALS), key=lambda key: of[key].mean())
    spend = found[math.inf]["errand"].spend.mean()
    cap = "no cap" if rival[1] == math.inf else f"cap {rival[1]:g}"
    named = f"{percent(of[rival])} ({rival[0]}, {cap})"
    return [name, percent(own), f"{spend:.1f}", percent(capped), named, difference(own, of[rival])]


def deadband(uses):
    """The share of beliefs that is not funded, for an item with so many uses ahead of it."""
    terms, state = (
        revalidation.Terms(proxy_accuracy=0.5),
        revalidation.init([[0]], 1, drift=1 / uses),
    )
    state = state._replace(
        traffic=state.traffic._replace(uses=jnp.full(1, 1e6), steps=jnp.full(1, 1e6))
    )

    def funded(stale):
        held = state._replace(beliefs=state.beliefs._replace(residual=1 - stale[None]))
        return revalidation.next_errand(held, terms).funded

    measured = 1 - jax.vmap(funded)(jnp.linspace(0, 1, 10_001)).mean()
    price, stake = 0.5 / uses, terms.loss + terms.gain
    ours = max(np.roots([stake + price, -price, -2 * price]))
    published = min(price / terms.loss + price / terms.gain, 1)
    return [uses, *(f"{width:.3f}" for width in (measured, ours, published))]


def main():
    args = publish.options(__doc__, orders=100)
    header = ["uses ahead", "measured", "closed form", "the paper's index"]
    publish.table("deadband", header, map(deadband, (10, 100, 1000)), args)
    worlds = {name: World(name) for name in SCHEDULES}
    if (history := Path(os.environ.get("SIGMAMEM_DATA", ""), "streams/file_changes.csv")).exists():
        worlds["files"] = World.from_history(history)

    def scores(**settings):
        return {n: compare(w, seeds=args.orders, **settings).scores for n, w in worlds.items()}

    capped = {name: found[12] for name, found in scores(budgets=[12]).items()}
    header = ["world", *RULES, "lead on the best rival", "spend"]
    publish.table("errand", header, map(success, capped, capped.values()), args)

    found = scores(metric="reward_per_action", rules=["errand", *RIVALS])
    header = ["world", "errand, no cap", "its spend", "errand, best cap", "best rival", "lead"]
    publish.table("errand per action", header, map(per_action, found, found.values()), args)

    ablated = scores(budgets=[12], rules=ABLATIONS)
    rows = [
        [
            part,
            *(
                difference(ablated[n][12][part].success, capped[n]["errand"].success)
                for n in worlds
            ),
        ]
        for part in ABLATIONS
    ]
    publish.table("errand ablations", ["", *worlds], rows, args)


if __name__ == "__main__":
    main()
