"""Tune the default rules on all streams but one, and see how they do on the one left out."""

import sys

import numpy as np
import publish
import streams

from sigmamem_jax.policies import Default, Explorer, Forecaster
from sigmamem_jax.simulation import Recording, rollout

STREAMS = "llmrouter", "mmlu_pro", "zeroeval", "medagents", "paretobandit"
CANDIDATES = 64


def forecaster(rng):
    """The ranges are wide, and not centred on the defaults, which have seen every stream."""
    return Forecaster(
        task_decays=(decay(rng, 1e3, 1e6), decay(rng, 10, 1e3)),
        recent_decays=(decay(rng, 200, 5e3), decay(rng, 20, 200), decay(rng, 2, 20)),
        anchor=between(rng, 0.03, 3),
        whitening=rng.uniform(0, 1),
        mixture_ridge=between(rng, 0.3, 1e3),
    )


def explorer(rng):
    return Explorer(
        recent_decays=(decay(rng, 200, 5e3), decay(rng, 20, 200), decay(rng, 2, 20)),
        whitening=rng.uniform(0, 1),
        mixture_ridge=between(rng, 1, 1e4),
        level_bonus=between(rng, 0.05, 2),
        task_bonus=between(rng, 0.02, 2),
    )


def between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def decay(rng, shortest, longest):
    """Draw a decay by the number of events that it remembers."""
    return 1 - 1 / between(rng, shortest, longest)


def accuracies(parts, name, feedback, orders):
    """Return the accuracy in percent of each part in each order of one stream."""
    found = np.empty((len(parts), orders))
    for order in range(orders):
        print(f"{name}, {feedback}, order {order}", end="\r", file=sys.stderr)
        case = streams.variant(name, order, encoder="hashed")
        log = Recording.of(case.stream, vectors=case.vectors, feedback=feedback)
        found[:, order] = [rollout(log, Default(part), seed=order).accuracy for part in parts]
    return 100 * found


def main():
    args = publish.options(__doc__, orders=3)
    columns = []
    for feedback, draw, default in (
        ("full", forecaster, Forecaster()),
        ("chosen", explorer, Explorer()),
    ):
        rng = np.random.default_rng(0)
        parts = [default, *(draw(rng) for _ in range(CANDIDATES))]
        found = np.array([accuracies(parts, name, feedback, args.orders) for name in STREAMS])
        means = found.mean(axis=2)
        winners = [1 + np.delete(means, i, 0)[:, 1:].mean(0).argmax() for i in range(len(STREAMS))]
        columns += [means[:, 0], means[np.arange(len(STREAMS)), winners]]
    table = np.array(columns).T
    rows = zip([*STREAMS, "mean"], [*table, table.mean(axis=0)], strict=True)
    header = [
        "",
        "every label: defaults",
        "tuned without it",
        "chosen: defaults",
        "tuned without it",
    ]
    cells = [[name, *(f"{value:.1f}" for value in row)] for name, row in rows]
    publish.table("left-out", header, cells, args)


if __name__ == "__main__":
    main()
