"""Routing with a trained head beside the untrained directions, on events that it never saw.

Each split is used both ways round, and the held-back part is replayed from an empty memory.
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import publish
import streams

from sigmamem_jax import events
from sigmamem_jax.training import HeadSettings, train_head

HEADS = {
    "default head": HeadSettings(test=0),
    "trained for the published score": HeadSettings(test=0, objective="choice"),
    "one head over three streams": HeadSettings(test=0),
}


def halves(case):
    first = np.arange(len(case.stream)) < len(case.stream) // 2
    return case.take(np.flatnonzero(first)), case.take(np.flatnonzero(~first))


def other_domains(case):
    """Every second domain by name."""
    odd = np.unique(case.stream.domains, return_inverse=True)[1] % 2 == 1
    return case.take(np.flatnonzero(odd)), case.take(np.flatnonzero(~odd))


def other_peers(case):
    """Each half of the events has every second peer by name, and the other half has the rest."""

    def only(part, peers):
        records = list(events.to_records(part.stream))
        for record in records:
            record["peers"] = {p: record["peers"][p] for p in peers}
        return replace(part, stream=events.from_records(records))

    return [only(part, case.stream.peers[i::2]) for i, part in enumerate(halves(case))]


def everything(case, head, order):
    return case.credits("route", head=head)["route"]


def first_500(case, head, order):
    credit = everything(case.take(np.arange(500)), head, order)
    return np.pad(credit, (0, len(case.stream) - 500), constant_values=np.nan)


def chosen(case, head, order):
    return case.credits("route", head=head, feedback="chosen", seed=order)["route"]


SPLITS = {  # of llmrouter, each with its columns
    other_peers: {
        "new pool, first 500": first_500,
        "new pool, chosen feedback": chosen,
        "new pool, all labels": everything,
    },
    other_domains: {"unseen domains": everything},
}


def trained(seen):
    heads = {"untrained directions": None}
    for name, settings in HEADS.items():
        cases = [seen, *map(streams.load, ("mmlu_pro", "zeroeval") if "three" in name else ())]
        with tempfile.TemporaryDirectory() as out:
            pools, vectors = zip(*((case.stream, case.vectors) for case in cases), strict=True)
            run = train_head(list(pools), out, settings, vectors=list(vectors))
        print(name, run, file=sys.stderr, flush=True)
        heads[name] = run.model
    return heads


def main():
    args, found = publish.options(__doc__, orders=5), defaultdict(lambda: defaultdict(list))
    for split, measures in SPLITS.items():
        parts = split(streams.load("llmrouter"))
        for seen, held in (parts, parts[::-1]):
            rng = np.random.default_rng(0)
            cases = [held.take(rng.permutation(len(held.stream))) for _ in range(args.orders)]
            for (name, head), (title, measure) in product(trained(seen).items(), measures.items()):
                runs = [c.in_file_order(measure(c, head, order)) for order, c in enumerate(cases)]
                found[title][name].append(np.array(runs))
    columns = {
        title: {name: np.concatenate(both, axis=1) for name, both in column.items()}
        for title, column in found.items()
    }
    publish.paired("heads", columns, args)


if __name__ == "__main__":
    main()
