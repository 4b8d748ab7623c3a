"""Sparse events give what dense ones do, without touching the rest of the pool."""

import jax
import numpy as np
import pytest

from sigmamem_jax import events
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.policies import Default, Voter
from sigmamem_jax.runtime import periods, sparse
from sigmamem_jax.runtime.blocks import stream_blocks
from sigmamem_jax.runtime.sparse import Sparse
from tests import worlds


def crowd(count, peers, seed=0):
    """One regular, and up to three others an event. Some are ungraded, and some give no answer."""
    rng = np.random.default_rng(seed)
    skills, domains = rng.uniform(0.1, 0.9, (3, peers)), rng.integers(3, size=count)
    records = []
    for domain, task in zip(domains, worlds.tasks(domains, rng), strict=True):
        entries = {}
        for p in {0, *rng.integers(peers, size=rng.integers(1, 4))}:
            right = bool(rng.random() < skills[domain, p])
            entries[f"p{p}"] = {
                "correct": right if rng.random() < 0.9 else None,
                "answer": "A" if right else rng.choice(["B", "C", None]),
                "cost": int(p),
            }
        records.append({"task": task, "peers": entries})
    return events.from_records(records)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"lineages": {f"p{p}": f"family {p % 3}" for p in range(1, 40)}},
        {"feedback": "chosen", "rules": "paper_route,beta"},
    ],
    ids=["full", "chosen"],
)
def test_it_decides_as_the_dense_rules_do(settings, monkeypatch):
    stream = crowd(700, 150)
    settings = settings | {"rank": 4, "decay": 0.995}
    dense = evaluate(stream, **settings)
    monkeypatch.setattr(sparse, "_OVERHEAD", 0)
    found = evaluate(stream, **settings)
    for name, expected in dense.records.items():
        same = found.records[name].choice == expected.choice
        assert same.mean() > 0.995, name
        for field in zip(found.records[name], expected, strict=True):
            if field[1] is not None:
                np.testing.assert_allclose(field[0][same], field[1][same], atol=2e-4, err_msg=name)


@pytest.mark.slow
def test_a_sparse_file_is_replayed_in_slots_and_in_place():
    stream, rule = crowd(600, 5000), Default(voter=Voter())
    blocks = stream_blocks(stream).for_rules([rule])
    block = next(iter(blocks)).batch
    assert len(stream.peers) > 1000 and block.labels.shape == (512, 4)

    def scratch_bytes(peers):
        state = jax.eval_shape(lambda: Sparse(rule).init(peers))
        compiled = periods.run_block.lower(Sparse(rule), state, block, False).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    # Any copy of the pool's rows, or any array of events × peers, would show here.
    assert scratch_bytes(1_000_000) < 30e6
