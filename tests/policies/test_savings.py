"""Spending less than a baseline, with and without trials, and what is then said of it."""

import csv
import json

import numpy as np
import pytest

from sigmamem_jax import InputError, SigmaMem
from sigmamem_jax.evaluation import evaluate
from tests import worlds

# The baseline is b. Peer a is dearer and better, c is nearly as good, and d is cheap and bad.
CHANCES = worlds.steady(3000, [0.9, 0.8, 0.78, 0.3])
COSTS = [50, 10, 2, 1]
RECORDS = worlds.records(CHANCES, costs=COSTS)
SAVING = {"baseline": "b", "give_up": 0.01}


def column(field):
    return np.array([[one["peers"][p][field] for p in worlds.PEERS] for one in RECORDS], float)


def serve(memory, records, noise=0.0):
    """Ask and grade whom each decision names, and return the decisions and the true saving."""
    rng = np.random.default_rng(memory.settings.seed)
    made = []
    spent = 0
    of_baseline = 0
    for record in records:
        decision = memory.route(record["task"])
        costs = dict(zip(worlds.PEERS, COSTS * rng.lognormal(0, noise, 4), strict=True))
        asked = decision.peer, *decision.trials
        labels = {peer: record["peers"][peer]["correct"] for peer in asked}
        memory.feedback(decision.id, labels, costs={peer: costs[peer] for peer in asked})
        made.append(decision)
        spent += sum(costs[peer] for peer in asked)
        of_baseline += costs["b"]
    return made, 1 - spent / of_baseline


def test_with_every_label_the_loss_never_passes_what_may_be_given_up():
    result = evaluate(RECORDS, rules="route", **SAVING)
    choice = result.records["route"].choice
    lost = np.cumsum(column("correct")[:, 1] - result.credit("route"))
    assert (lost <= 0.01 * np.arange(1, 3001)).all()
    assert np.mean(choice == 2) > 5 * np.mean(choice == 3) and np.mean(choice == 0) < 0.005
    saving = result.summary()["saving"]
    assert saving["value"] == pytest.approx(1 - np.take(COSTS, choice).mean() / 10)
    assert 0.1 < saving["low"] < saving["value"] < saving["high"]


@pytest.mark.slow
def test_trials_are_paid_for_keep_to_their_share_and_die_away(sigmamem):
    result = evaluate(RECORDS, rules="route", feedback="chosen", trials=0.3, **SAVING)
    record = result.records["route"]
    tried = (record.asked[:, 1:] >= 0).any(axis=1)
    assert (np.cumsum(tried) <= 0.3 * np.arange(1, 3001) + 1e-6).all()
    assert tried[:500].mean() > 2 * tried[-1000:].mean()
    np.testing.assert_array_equal(record.asked[:, 0], record.choice)
    np.testing.assert_allclose(record.cost, np.take([*COSTS, 0], record.asked).sum(axis=1))

    made, _ = serve(SigmaMem(worlds.PEERS, trials=0.3, **SAVING), RECORDS[:200])
    expected = [tuple(worlds.PEERS[p] for p in row[1:] if p >= 0) for row in record.asked[:200]]
    assert [decision.trials for decision in made] == expected

    sigmamem("evaluate log.jsonl --rules route --feedback chosen --trials 0.5 --decisions out.csv")
    with open("out.csv") as file:  # noqa: PTH123
        trials = [json.loads(row["route_trials"]) for row in csv.DictReader(file)]
    assert 0 < sum(map(bool, trials)) <= len(trials) / 2


def test_trials_need_chosen_feedback():
    with pytest.raises(InputError, match="Leave trials out"):
        SigmaMem(worlds.PEERS, feedback="full", trials=0.5)


@pytest.mark.slow
def test_the_live_savings_interval_covers_the_truth_after_a_restart(tmp_path):
    covered = []
    for seed in range(8):
        memory = SigmaMem(worlds.PEERS, baseline="b", give_up=0.05, seed=seed, max_pending=300)
        _, truth = serve(memory, RECORDS[:1000], noise=0.5)
        found = memory.summary()["saving"]
        covered.append(found["low"] < truth < found["high"] < found["low"] + 0.3)
    assert sum(covered) >= 7
    memory.save(tmp_path / "store")
    assert SigmaMem.load(tmp_path / "store").summary()["saving"] == pytest.approx(found)


def test_with_no_departure_the_gain_is_unknown_and_a_baseline_overrides_a_budget():
    costs = dict(zip(worlds.PEERS, COSTS, strict=True))
    memory = SigmaMem(worlds.PEERS, costs=costs, budget=3, baseline="b", max_loss=0)
    serve(memory, RECORDS[:60])
    found = memory.summary()
    assert found["gain"] == {"graded": 60, "value": None, "low": None, "high": None}
    assert found["saving"]["value"] == 0 and found["budget_state"] == "overridden"


@pytest.mark.slow
def test_a_cascade_keeps_to_the_same_baseline():
    result = evaluate(RECORDS, rules="cascade", **SAVING)
    found = result.summary()
    assert found["saving"]["value"] > 0.1 and found["gain"]["value"] > -0.0101
    with pytest.raises(InputError, match="only with give_up"):
        evaluate(RECORDS, rules="cascade", baseline="b")


@pytest.mark.slow
def test_a_cascade_says_that_chosen_feedback_cannot_keep_the_limit():
    with pytest.warns(UserWarning, match="several times what give_up allows"):
        evaluate(RECORDS[:40], rules="cascade", feedback="chosen", **SAVING)
    with pytest.warns(UserWarning, match="several times what give_up allows"):
        SigmaMem(worlds.PEERS, **SAVING).cascade("a task", {"b": "yes"})


@pytest.mark.slow
@pytest.mark.parametrize("fallen_to", [0.05, 0.4])
def test_a_peer_that_fell_and_recovered_is_found_again(fallen_to):
    chances = worlds.steady(6000, [0.9, 0.75, 0.6, 0.5])
    chances[1500:3000, 0] = fallen_to
    for seed in range(3):
        result = evaluate(worlds.stream(chances, seed=seed), rules="route", feedback="chosen")
        is_it = result.records["route"].choice == 0
        assert is_it[2000:3000].mean() < 0.05 and is_it[4800:5000].mean() > 0.5
