"""The cascade: what it asks, what it may see, and live against replay."""

import copy
import csv
import json
from pathlib import Path

import numpy as np
import pytest

from sigmamem_jax import InputError, SigmaMem
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.simulation import World, simulate
from tests import worlds

RECORDS = worlds.records(worlds.steady(1500, [0.75, 0.7, 0.7, 0.65]))


def cascade(records=RECORDS, **settings):
    return evaluate(records, rules="cascade", **settings)


def test_it_comes_near_the_vote_with_fewer_calls_and_is_calibrated():
    found = evaluate(RECORDS, rules="cascade,vote,best_fixed").summary()
    assert found["accuracy"]["cascade"] > found["accuracy"]["vote"] - 0.025
    assert found["accuracy"]["cascade"] > found["accuracy"]["best_fixed"] + 0.08
    assert found["calls"]["cascade"] < 3 and found["calibration_error"]["cascade"] < 0.04


def test_it_keeps_to_a_budget_of_calls_or_goes_on_to_a_confidence():
    assert 1.4 < cascade(budget=1.5).summary()["calls"]["cascade"] <= 1.5
    record = cascade(confidence=0.97).records["cascade"]
    assert ((record.confidence >= 0.97) | ((record.asked >= 0).sum(axis=1) == 4)).all()


def test_the_next_peer_is_chosen_for_what_it_adds():
    records = worlds.records(worlds.steady(1500, [0.74, 0.7, 0.7, 0.3]))
    for record in records:
        record["peers"]["b"] = record["peers"]["a"]
    asked = cascade(records).records["cascade"].asked[500:]
    assert np.mean(asked[asked[:, 0] < 2, 1] == 2) > 0.9


@pytest.mark.parametrize("feedback", ["full", "chosen"])
def test_a_decision_sees_no_label_of_its_own_and_no_answer_that_it_did_not_ask_for(feedback):
    first = cascade(RECORDS[:200], feedback=feedback).records["cascade"]
    t = 100 + (first.asked[100:, 2] < 0).argmax()
    records = copy.deepcopy(RECORDS[:200])
    for p, entry in enumerate(records[t]["peers"].values()):
        entry["correct"] = not entry["correct"]
        entry["answer"] = entry["answer"] if p in first.asked[t] else "J"
    second = cascade(records, feedback=feedback).records["cascade"]
    np.testing.assert_array_equal(first.asked[: t + 1], second.asked[: t + 1])
    np.testing.assert_array_equal(first.confidence[: t + 1], second.confidence[: t + 1])
    assert (first.confidence != second.confidence).any()


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_vote_among_a_few_of_the_peers_is_calibrated(size):
    records, rng = copy.deepcopy(RECORDS), np.random.default_rng(0)
    for record in records[750:]:
        record["peers"] = {p: record["peers"][p] for p in rng.choice(worlds.PEERS, size, False)}
    record = evaluate(records, rules="vote").records["vote"]
    assert abs(np.mean(record.confidence[750:] - record.label[750:])) < 0.04


def run(memory, record):
    step, answers = memory.cascade(record["task"]), {}
    while step.ask:
        answers[step.ask] = record["peers"][step.ask]["answer"]
        step = memory.cascade(record["task"], answers, join=step.id)
    return step, answers


def test_live_it_asks_as_a_replay_does_within_one_event():
    memory, asked = SigmaMem(worlds.PEERS), []
    for record in RECORDS[:80]:
        step, answers = run(memory, record)
        memory.feedback(step.id, {peer: record["peers"][peer]["correct"] for peer in answers})
        asked.append([worlds.PEERS.index(peer) for peer in answers])
    replayed = cascade(RECORDS[:80], feedback="chosen").records["cascade"].asked
    assert asked == [row[row >= 0].tolist() for row in replayed] and memory.events == 80


def test_an_answer_that_a_verifier_rejects_is_never_given():
    memory = SigmaMem(worlds.PEERS)
    step = memory.cascade("task", {"a": "1", "b": "1"}, wrong=["a"])
    assert step.answer is None and step.ask in ("c", "d")
    step = memory.cascade("task", {"a": "1", "b": "1", "c": "2"}, wrong=["a"], join=step.id)
    assert (step.answer, step.supporters, memory.events) == ("2", ("c",), 1)
    with pytest.raises(InputError, match="no answers to go on from"):
        memory.cascade("task", join=step.id)


def test_the_command_lists_who_was_asked(sigmamem):
    assert "calls a task" in sigmamem("evaluate log.jsonl --rules cascade --decisions d.csv")[1]
    with Path("d.csv").open() as file:
        for row, record in zip(csv.DictReader(file), worlds.LOG, strict=True):
            said = {record["peers"][peer]["answer"] for peer in json.loads(row["cascade_peers"])}
            assert row["cascade"] in said


@pytest.mark.slow
def test_it_runs_in_a_simulation():
    found = simulate(World(peers=7, events=700), rules="cascade,route", rank=4)
    assert found.accuracy["cascade"].mean() > found.accuracy["route"].mean()
