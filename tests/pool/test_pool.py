"""Specialists, copies and shortlists, on pools in which the truth is planted."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from sigmamem_jax import InputError, SigmaMem
from sigmamem_jax.events import write_events
from sigmamem_jax.pool import analyse, choosing, copies, specialists
from sigmamem_jax.pool.sample import Sample
from tests import worlds

EVENTS = 2000
TOPICS = np.random.default_rng(0).integers(8, size=EVENTS)
VECTORS = np.eye(8, 40)[TOPICS] + 0.1 * np.random.default_rng(1).normal(size=(EVENTS, 40))


def drawn(seed, peers=12, bonus=0.0, one_label=False):
    """Peers differ in ability, and topics and tasks in difficulty. Peer 0 may excel at topic 3."""
    rng = np.random.default_rng(seed)
    ease = rng.normal(size=8)[TOPICS] + rng.normal(size=EVENTS)
    logits = np.linspace(-1.5, 1.5, peers) + ease[:, None]
    logits[:, 0] += bonus * (TOPICS == 3)
    labels = (rng.random(logits.shape) < expit(logits)).astype(np.float32)
    if one_label:
        labels[rng.integers(peers, size=EVENTS)[:, None] != np.arange(peers)] = np.nan
    texts = [f"topic {topic}, task {t}" for t, topic in enumerate(TOPICS)]
    return Sample([f"p{p}" for p in range(peers)], labels, VECTORS.astype(np.float32), texts)


@pytest.mark.parametrize(("peers", "one_label"), [(3, False), (30, False), (3, True)])
def test_a_pool_with_no_specialists_seldom_shows_one(peers, one_label):
    samples = (drawn(seed, peers, one_label=one_label) for seed in range(60))
    assert sum(bool(specialists.specialties(one, range(peers))) for one in samples) <= 3


def test_a_weak_peers_one_strength_is_found_with_its_tasks():
    found = specialists.specialties(drawn(0, bonus=2.5), range(12))
    assert list(found) == ["p0"]
    assert found["p0"][0].gain > 0.15
    assert all(example.startswith("topic 3,") for example in found["p0"][0].examples)


def test_copies_are_grouped_and_equally_able_strangers_are_not():
    sample = drawn(0)
    assert copies.groups(sample) == []
    labels = sample.labels.copy()
    flips = np.random.default_rng(2).random(labels.shape) < 0.04
    # Most of this pool copies one peer, so the usual pair is a pair of copies.
    labels[:, 1:8] = np.abs(labels[:, :1] - flips[:, 1:8])
    labels[:, 11] = np.abs(labels[:, 10] - flips[:, 11])
    expected = [[f"p{p}" for p in range(8)], ["p10", "p11"]]
    assert copies.groups(replace(sample, labels=labels)) == expected


def test_the_peer_that_covers_a_gap_is_kept_before_a_more_accurate_one():
    chances = np.where((TOPICS < 6)[:, None], [0.9, 0.85, 0.8, 0.2], [0.1, 0.1, 0.1, 0.9])
    labels = (np.random.default_rng(0).random(chances.shape) < chances).astype(np.float32)
    sample = replace(drawn(0, 4), labels=labels, costs=np.array([4, 1, 1, 1.0]))
    found = choosing.choose(sample, 2, "route", None)
    assert (found.peers, found.most_accurate) == (("p0", "p3"), ("p0", "p1"))
    assert found.accuracies == pytest.approx((0.7, 0.9), abs=0.04)
    assert found.lead.low > 0.1
    assert choosing.choose(sample, 2, "route", 1.0).peers == ("p1", "p3")


def test_a_vote_keeps_independent_peers_and_the_choice_never_sees_what_scores_it():
    rng = np.random.default_rng(0)
    labels = (rng.random((EVENTS, 6)) < [0.74, 0, 0, 0.7, 0.7, 0.3]).astype(np.float32)
    labels[:, 1:3] = labels[:, :1]
    sample = replace(drawn(0, 6), labels=labels, groups=labels.astype(np.int32))
    found = choosing.choose(sample, 3, "vote", None)
    assert {"p3", "p4"} < set(found.peers)
    assert found.lead.low > 0

    unseen = np.random.default_rng(0).random(EVENTS) >= 2 / 3
    spoiled = replace(sample, labels=np.where(unseen[:, None], 1 - labels, labels))
    again = choosing.choose(spoiled, 3, "vote", None)
    assert again.peers == found.peers
    assert again.accuracies[-1] == pytest.approx(1 - found.accuracies[-1])


def test_a_small_log_says_that_it_cannot_tell():
    found = analyse(worlds.LOG[:30])
    assert (found.specialists, found.copies, found.chosen) == ({}, [], [])
    assert [*found.unknown] == ["specialists", "copies", "chosen"]
    with pytest.raises(InputError, match="the cheapest peer costs 1"):
        analyse(worlds.LOG, budget=0.5)


def test_the_command_reads_a_log_and_a_store(sigmamem, tmp_path):
    stream = worlds.stream(*worlds.specialists(900))
    write_events(stream, "log.jsonl")
    found = json.loads(sigmamem("pool log.jsonl --size 2 --json")[1])
    assert (len(found["chosen"]), found["copies"]) == (2, [])
    memory = SigmaMem(worlds.PEERS)
    memory.learn(stream)
    memory.save("store")
    stored = json.loads(sigmamem("pool store --json --report pool.html")[1])
    for d, peer in enumerate(worlds.PEERS):
        for answer in (found, stored):
            assert answer["specialists"][peer][0]["examples"][0].startswith(f"d{d}w")
    assert memory.profile("b").specialties[0].examples[0].startswith("d1w")
    assert "A map of the pool" in (tmp_path / "pool.html").read_text("utf-8")
    assert "points above expected" in sigmamem("inspect store a")[1]
