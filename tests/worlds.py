"""Small synthetic streams. Most have four peers, so that the rules compile once for all tests."""

import numpy as np

from sigmamem_jax.events import from_records

PEERS = ["a", "b", "c", "d"]


def unit_rows(rng, *shape):
    rows = rng.standard_normal(shape)
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def tasks(domains, rng):
    """Eight words from the domain's own thirty."""
    return [" ".join(f"d{d}w{w}" for w in rng.integers(30, size=8)) for d in domains]


def records(chances, domains=None, *, seed=0, costs=None, options=6):
    """Events in which peer p is right with probability chances[t, p], and absent if that is NaN."""
    rng = np.random.default_rng(seed)
    domains = np.zeros(len(chances), int) if domains is None else domains
    events = []
    for t, (task, row) in enumerate(zip(tasks(domains, rng), chances, strict=True)):
        gold, peers = int(rng.integers(options)), {}
        for p, chance in enumerate(row):
            right = bool(rng.random() < chance)
            answer = gold if right else (gold + int(rng.integers(1, options))) % options
            if not np.isnan(chance):
                peers[PEERS[p]] = {"correct": right, "answer": "ABCDEFGHIJ"[answer]}
                peers[PEERS[p]]["cost"] = None if costs is None else costs[p]
        event = {"id": f"e{t}", "task": task, "domain": f"d{domains[t]}", "peers": peers}
        events.append(event | {"gold": "ABCDEFGHIJ"[gold]})
    return events


def stream(chances, domains=None, **settings):
    return from_records(records(chances, domains, **settings))


def steady(events, chances):
    return np.tile(np.array(chances, float), (events, 1))


def specialists(events, seed=0):
    """Chances and domains where peer d is right 90% of the time in domain d, and 30% elsewhere."""
    domains = np.random.default_rng(seed).integers(4, size=events)
    return np.where(domains[:, None] == np.arange(4), 0.9, 0.3), domains


def one_hot_head():
    """For vectors that name one of four domains: its directions keep the domains apart."""
    import jax.numpy as jnp

    from sigmamem_jax.nn.encoders.loading import OWN_VECTORS
    from sigmamem_jax.nn.head import CentroidHead

    head = CentroidHead(OWN_VECTORS, width=4, groups=4, rank=4)
    head.centroids[...] = jnp.eye(4)
    head.start_at(horizon=200, rate=4)
    return head


def labels_of(record):
    return {peer: entry["correct"] for peer, entry in record["peers"].items()}


def answers_of(record):
    return {peer: entry["answer"] for peer, entry in record["peers"].items()}


LOG = records(*specialists(100), costs=[1, 2, 3, 4])
