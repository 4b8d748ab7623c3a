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
from sigmamem_jax.revalidation.simulated.comparison import ABLATIONS, RULES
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
    spends = (f"{row[rule].spend.mean():.1f}" for rule in ("errand", "on_failure"))
    return [name, *(percent(one.success) for one in row.values()), lead, *spends]


def per_action(name, found):
    """Uncapped ERRAND beside the best rival, at that rival's better cap."""
    rivals = {
        (rule, cap): row[rule].reward_per_action for cap, row in found.items() for rule in RIVALS
    }
    rule, cap = max(rivals, key=lambda key: rivals[key].mean())
    own = found[math.inf]["errand"]
    named = (
        f"{percent(rivals[rule, cap])} ({rule}, {'no cap' if cap == math.inf else f'cap {cap:g}'})"
    )
    lead = difference(own.reward_per_action, rivals[rule, cap])
    return [name, percent(own.reward_per_action), f"{own.spend.mean():.1f}", named, lead]


def touches(history, matter, seeds):
    world = World.from_history(history, matter=matter)
    rules = "errand", "no_touches", "on_touch"
    found = compare(world, rules=rules, budgets=[math.inf], seeds=seeds, metric="reward_per_action")
    own, *others = (one.reward_per_action for one in found.scores[math.inf].values())
    return [
        f"{matter:.0%}",
        percent(own),
        *(f"{percent(o)} ({difference(o, own)})" for o in others),
    ]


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
    args = publish.options(__doc__, orders=40)
    header = ["uses ahead", "measured", "closed form", "the paper's index"]
    publish.table("deadband", header, map(deadband, (10, 100, 1000)), args)
    worlds = {name: World(name) for name in SCHEDULES}
    worlds["sharp, 400 steps"] = World("sharp", steps=400)
    history = Path(os.environ.get("SIGMAMEM_DATA", ""), "streams/file_changes.csv")
    if history.exists():
        worlds["files"] = World.from_history(history)
        rows = [touches(history, matter, args.orders) for matter in (0.1, 0.3, 0.6)]
        header = ["touches that matter", "errand", "no_touches", "on_touch"]
        publish.table("errand touches", header, rows, args)

    def scores(**settings):
        return {n: compare(w, seeds=args.orders, **settings).scores for n, w in worlds.items()}

    capped = {name: found[12] for name, found in scores(budgets=[12]).items()}
    header = ["world", *RULES, "lead on the best rival", "spend", "on_failure's"]
    publish.table("errand", header, map(success, capped, capped.values()), args)

    found = scores(metric="reward_per_action", rules=["errand", *RIVALS], budgets=[12, math.inf])
    header = ["world", "errand, no cap", "its spend", "best rival", "lead"]
    publish.table("errand per action", header, map(per_action, found, found.values()), args)

    parts = [part for part in ABLATIONS if part != "no_touches"]  # These worlds have none.
    ablated = scores(budgets=[12], rules=parts)
    rows = [
        [
            part,
            *(
                difference(ablated[n][12][part].success, capped[n]["errand"].success)
                for n in worlds
            ),
        ]
        for part in parts
    ]
    publish.table("errand ablations", ["", *worlds], rows, args)


if __name__ == "__main__":
    main()
