"""Whether what `sigmamem pool` says of a log's first 60% holds on the rest, with hashed tasks."""

from dataclasses import replace

import numpy as np
import publish
import streams

from sigmamem_jax._base import statistics
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import joining
from sigmamem_jax.pool import analyse, specialists
from sigmamem_jax.pool.sample import Sample


def halves(name):
    case = streams.load(name, "hashed")
    cut = int(0.6 * len(case.stream))
    return case.take(np.arange(cut)), case.take(np.arange(cut, len(case.stream)))


def holding(name):
    """Count the traits whose gain has the same sign later, on the tasks that lie along them."""
    early, _ = halves(name)
    case = streams.load(name, "hashed")
    whole = Sample.of(case.stream, lambda start, stop: case.vectors[start:stop])
    is_early = np.arange(len(whole.labels)) < len(early.stream)
    known = replace(whole, labels=np.where(is_early[:, None], whole.labels, np.nan))
    held = []
    for peer, own in specialists.specialties(known, range(len(whole.peers))).items():
        residuals = whole.residuals[:, whole.peers.index(peer)]
        for one in own:
            later = specialists.tasks_of(one.direction, whole.directions) & ~is_early
            held.append(one.gain * residuals[later].mean() > 0)
    return [name, len(held), sum(held)]


def traits(args):
    rows = map(holding, ("mmlu_pro", "llmrouter", "medagents", "zeroeval", "metabench"))
    publish.table("pool-traits", ["", "traits shown", "that hold later"], rows, args)


def lead(name, rule, size):
    """Give the product's own rule each set in turn, and compare them on the later events."""
    early, _ = halves(name)
    case = streams.load(name, "hashed")
    found = analyse(early.stream, size, rule=rule, vectors=early.vectors).shortlist
    if set(found.peers) == set(found.most_accurate):
        return "the same peers"
    credits = []
    for names in (found.peers, found.most_accurate):
        fewer = joining.with_peers(case.stream, [peer in names for peer in case.stream.peers])
        credit = evaluate(fewer, rules=rule).credit(rule)
        by_id = dict(zip(fewer.ids, credit, strict=True))
        credits.append(np.array([by_id.get(id, 0) for id in case.stream.ids[len(early.stream) :]]))
    gap = statistics.difference(*credits)
    return f"{100 * gap.value:+.1f} ±{100 * (gap.high - gap.value):.1f}"


def kept(args):
    cases = ("mmlu_pro", "route"), ("llmrouter", "route"), ("mmlu_pro", "vote")
    sizes = 2, 3, 5
    rows = [[f"{name}, {rule}", *(lead(name, rule, k) for k in sizes)] for name, rule in cases]
    publish.table("pool-kept", ["", *(f"{k} peers" for k in sizes)], rows, args)


if __name__ == "__main__":
    publish.sections(__doc__, (traits, kept), orders=1)
