"""Routing with a trained head beside the untrained directions, on events that it never saw.

Each split is used both ways round, and the held-back part is replayed from an empty memory.
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace

import numpy as np
import publish
import streams

from sigmamem_jax import events
from sigmamem_jax.training import HeadSettings, train_head

HEADS = {
    "general head": HeadSettings(),
    "general head, no domain labels": HeadSettings(domain_weight=0),
    "published form": HeadSettings(form="centroids", rank=16, learning_rate=1e-3, dropout=0),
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


COLUMNS = {
    "llmrouter": ("llmrouter", streams.MINILM, halves),
    "llmrouter, hashed": ("llmrouter", "hashed", halves),
    "mmlu_pro": ("mmlu_pro", streams.MINILM, halves),
    "zeroeval": ("zeroeval", streams.MINILM, halves),
    "llmrouter, unseen domains": ("llmrouter", streams.MINILM, other_domains),
    "llmrouter, another pool": ("llmrouter", streams.MINILM, other_peers),
}


def column(parts, orders):
    credits = defaultdict(list)
    for seen, held in (parts, parts[::-1]):
        heads = {"untrained directions": None}
        for name, settings in HEADS.items():
            with tempfile.TemporaryDirectory() as out:
                run = train_head(seen.stream, out, settings, vectors=seen.vectors)
            print(name, run, file=sys.stderr, flush=True)
            heads[name] = run.model
        shuffled = [np.random.default_rng(o).permutation(len(held.stream)) for o in range(orders)]
        for name, head in heads.items():
            cases = map(held.take, shuffled)
            runs = [case.in_file_order(case.credits("route", head=head)["route"]) for case in cases]
            credits[name].append(np.array(runs))
    return {name: np.concatenate(both, axis=1) for name, both in credits.items()}


def main():
    args = publish.options(__doc__, orders=5)
    columns = {
        title: column(split(streams.load(name, encoder)), args.orders)
        for title, (name, encoder, split) in COLUMNS.items()
    }
    publish.paired("heads", columns, args)


if __name__ == "__main__":
    main()
