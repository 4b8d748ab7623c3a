"""Logs of another router's choices, made by hiding labels that are known."""

import json
from pathlib import Path

import numpy as np
import pytest

from sigmamem_jax import SigmaMem
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import from_records, write_events
from tests import worlds

# Domain 1 is hard for all, and goes to d, which is the best peer in both.
DOMAINS = np.random.default_rng(0).integers(2, size=2048)
CHANCES = np.where(DOMAINS[:, None] == 0, [0.8, 0.7, 0.6, 0.95], [0.2, 0.2, 0.1, 0.5])


def logged(seed=0, explores=0.3):
    records, rng = worlds.records(CHANCES, DOMAINS, seed=seed), np.random.default_rng([1, seed])
    for record, domain in zip(records, DOMAINS, strict=True):
        shares = explores / 4 + (1 - explores) * (np.arange(4) == 3 * domain)
        p = rng.choice(4, p=shares)
        entry = {"correct": record["peers"][worlds.PEERS[p]]["correct"], "propensity": shares[p]}
        record["peers"] = {worlds.PEERS[p]: entry}
    return records


@pytest.mark.slow
def test_intervals_cover_the_truth():
    covered = []
    for seed in range(8):
        result = evaluate(logged(seed), rules="route", seed=seed)
        found = result.summary()["off_policy"]
        route = CHANCES[np.arange(2048), result.records["route"].choice].mean()
        pairs = zip(
            [*found["peers"].values(), found["route"]], [*CHANCES.mean(0), route], strict=True
        )
        covered += [one["low"] <= truth <= one["high"] for one, truth in pairs]
        assert found["peers"]["d"]["high"] - found["peers"]["d"]["low"] < 0.12
    assert np.mean(covered) >= 0.9


def test_the_estimate_is_the_doubly_robust_formula():
    records = logged()
    result = evaluate(records, rules="route", keep_estimates=True)
    found = result.summary()["off_policy"]["peers"]["b"]
    terms, weights = [], []
    for record, forecast in zip(records, result.probabilities[:, 1], strict=True):
        entry = record["peers"].get("b", {"correct": 0, "propensity": np.inf})
        weights.append(1 / entry["propensity"])
        terms.append(forecast + weights[-1] * (entry["correct"] - forecast))
    assert found["value"] == pytest.approx(np.mean(terms), abs=1e-5)
    assert found["effective_events"] == pytest.approx(sum(weights) ** 2 / np.dot(weights, weights))


def test_choices_that_the_log_never_makes_are_unknown(sigmamem):
    write_events(from_records(logged(explores=0)), "fixed.jsonl")
    found = json.loads(sigmamem("evaluate fixed.jsonl --json")[1])
    assert found["verdict"]["route"] == "unknown"
    assert all(one["value"] is None for one in found["off_policy"]["peers"].values())
    assert "could not have made" in sigmamem("evaluate fixed.jsonl --report r.html")[1]
    assert "could not have made" in Path("r.html").read_text("utf-8")


@pytest.mark.slow
def test_standings_learned_from_a_log_allow_for_who_got_the_hard_tasks():
    memory = SigmaMem()
    memory.learn(logged())
    found = [standing.accuracy for standing in memory.standings().values()]
    assert found == pytest.approx(CHANCES.mean(axis=0), abs=0.07)
    assert [
        made.peer for made in memory.route_many(worlds.tasks([0, 1], np.random.default_rng(0)))
    ] == ["d", "d"]


def test_a_live_memory_writes_such_a_log():
    memory, propensities = SigmaMem(worlds.PEERS), []
    for record in worlds.LOG:
        made = memory.route(record["task"])
        memory.feedback(made.id, record["peers"][made.peer]["correct"])
        propensities.append(made.estimates[made.peer].propensity)
    stream = from_records(memory.log())
    assert stream.entries.propensity == pytest.approx(np.minimum(propensities, 1))
    assert "off_policy" in evaluate(stream, rules="route").summary()
