"""The live memory's costs and budget."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

from sigmamem_jax import InputError, SigmaMem
from tests import worlds
from tests.paths import FIXTURES

THREE = worlds.PEERS[:3]


def test_a_dear_peer_is_still_tried_and_a_budget_holds():
    memory, spent = SigmaMem(["cheap", "dear"], costs={"cheap": 1, "dear": 100}, budget=20), []
    for _ in range(600):
        made = memory.route("task")
        memory.feedback(made.id, {made.peer: made.peer == "dear"})
        spent.append(made.estimates[made.peer].cost)
    assert 10 < np.mean(spent) <= 20
    assert made.estimates["dear"].charge > made.estimates["cheap"].charge == 0


@pytest.mark.slow
def test_a_budget_and_a_cost_can_change_after_learning():
    log = worlds.records(worlds.steady(1024, [0.5, 0.5, 0.5, 0.9]), costs=[1, 1, 1, 10])
    memory = SigmaMem(feedback="full")
    memory.learn(log)
    assert memory.standings()["d"].cost == pytest.approx(10, rel=1e-3)
    assert memory.route("d0w1").peer == "d"

    def share():
        return [made.peer for made in memory.route_many(["d0w1"] * 400)].count("d") / 400

    memory.set_budget(np.float32(4))
    assert 0.2 < share() <= 1 / 3 and memory.summary()["balance"] > 0
    memory.update_peer("d", cost=1)
    assert share() == 1
    with pytest.raises(InputError, match="Give one"):
        memory.set_budget(1, give_up=0.1)
    with pytest.raises(AttributeError):
        memory.budget = 1
    assert json.loads(json.dumps(memory.summary()))["settings"]["budget"] == 4


@pytest.mark.parametrize("feedback", ["chosen", "full"])
@pytest.mark.parametrize("listed", [{"a": 1}, None])
def test_a_cost_that_comes_late_counts_as_one_that_came_at_once(listed, feedback, tmp_path):
    prompt, late = (SigmaMem(["a"], feedback=feedback, costs=listed, budget=2) for _ in range(2))
    costs = {"a": 10}
    for _ in range(5):
        prompt.feedback(prompt.route("task").id, {}, costs=costs)
    ids = [made.id for made in late.route_many(["task"] * 5)]
    late.save(tmp_path)
    late = SigmaMem.load(tmp_path)
    late.feedback_many({}, costs=dict.fromkeys(ids, costs))
    assert prompt.summary()["balance"] == pytest.approx(5 * (2 - 10))
    assert late.summary()["balance"] == pytest.approx(-40)
    assert late.standings()["a"].cost == pytest.approx(10)


def test_old_costs_leave_a_new_price_and_a_new_budget_alone():
    memory = SigmaMem(["a"], costs={"a": 1}, budget=2)
    ids = [made.id for made in memory.route_many(["task"] * 5)]
    memory.update_peer("a", cost=100)
    memory.set_budget(3)
    memory.feedback_many({}, costs={id: {"a": 7} for id in ids})
    assert (memory.standings()["a"].cost, memory.summary()["balance"]) == (100, 0)


def test_a_peer_that_is_removed_pays_for_its_last_route_and_leaves_no_cost():
    memory = SigmaMem(THREE, feedback="full", costs={"a": 1, "b": 2, "c": 100}, budget=5)
    memory.record("task", dict.fromkeys(THREE, True))
    last = memory.route("task", available=["b"])
    memory.remove_peer("b")
    memory.rename_peer("a", "b")
    memory.add_peer("new")
    assert memory.summary()["balance"] == 3 and memory.explain("task")["new"].charge == 0
    assert memory.feedback(last.id, {"b": False}) == 0


def balance(memory):
    return pytest.approx(memory.summary()["balance"], abs=1e-4)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("feedback", ["chosen", "full"])
def test_every_reported_cost_is_charged(feedback, late, tmp_path):
    memory = SigmaMem(THREE, feedback=feedback, costs={"a": 3, "b": 10, "c": 20}, budget=2)

    def report(id, labels, **more):
        nonlocal memory
        if late:
            memory.route("another", available=["a"])
        memory.feedback(id, labels, **more)
        memory.save(tmp_path)
        memory = SigmaMem.load(tmp_path)

    answers = dict.fromkeys(THREE, "x")
    report(memory.route("fails over", available=["a"]).id, {"b": True}, costs={"b": 11})
    report(memory.route("escalates", available=["a"]).id, {"a": False}, costs={"c": 21})
    joined = memory.vote("task", answers, join=memory.route("task", available=["a"]).id)
    report(joined.id, {}, costs={"b": 12, "c": 22})
    report(memory.vote("alone", answers).id, {}, costs={"a": 4, "b": 13})
    report(memory.route("spare", available=["a", "c"], top=2).id, {"a": True}, release=["c"])
    spent = 11 + (3 + 21) + (3 + 12 + 22) + (4 + 13) + 3 + 5 * 3 * late
    assert balance(memory) == 2 * memory.events - spent


@pytest.mark.parametrize("late", [False, True])
def test_a_fallback_that_is_released_keeps_its_expected_cost(late):
    memory = SigmaMem(["a", "b"], costs={"a": 1, "b": 5}, budget=2)
    memory.feedback(memory.route("task", available=["b"]).id, {}, costs={"b": 30})
    made = memory.route("task", top=2)
    memory.route_many(["task"] * late, available=["a"])
    with pytest.raises(InputError, match="cannot be released"):
        memory.feedback(made.id, {"b": True}, release=["b"])
    for _ in range(2):
        memory.feedback(made.id, {"a": True}, release=["b"])
    assert memory.standings()["b"].cost == pytest.approx(30)
    assert balance(memory) == (2 - 30) + (2 - 1) * (1 + late)


def routed(memory, chances, count):
    rng, peers = np.random.default_rng(0), []
    for _ in range(count):
        made = memory.route("task")
        memory.feedback(made.id, {made.peer: rng.random() < chances[made.peer]})
        peers.append(made.peer)
    return Counter(peers)


def test_an_unpriced_peer_is_named_and_is_not_free():
    with pytest.warns(UserWarning, match=r"no cost is known for \['b'\]"):
        memory = SigmaMem(["a", "b"], costs={"a": 1}, budget=2)
    with pytest.warns(UserWarning, match="no cost is known"):
        assert 0 < routed(memory, {"a": 0.5, "b": 0.9}, 300)["b"] <= 300 / 4 + 1


@pytest.mark.parametrize("before", [0, 300])
def test_an_absurd_cost_does_not_outlast_set_budget(before):
    chances = {"a": 0.4, "b": 0.7, "c": 0.9}
    memory = SigmaMem(THREE, costs={"a": 1, "b": 3, "c": 10}, budget=8)
    routed(memory, chances, before)
    with pytest.warns(UserWarning, match="set the budget again"):
        memory.feedback(memory.route("task", available=["c"]).id, {}, costs={"c": 1e12})
    assert memory.summary()["balance"] == pytest.approx(-1e12)
    memory.set_budget(8)
    assert routed(memory, chances, 600)["c"] > 300
    assert memory.standings()["c"].cost == pytest.approx(10, rel=0.02)


def test_version_1_with_an_open_account_still_opens(tmp_path):
    fixture = FIXTURES / "memory-v1-spending"
    memory = SigmaMem.load(shutil.copytree(fixture, tmp_path / "store"))
    [first] = memory.pending  # routed to a at a listed cost of 1; then a was repriced, and b left
    assert memory.feedback(first, {"a": True, "b": True}, costs={"a": 4}) == 1
    # The stored balance of 1 is migrated to 1.5. The bill of 4 then replaces the listed 1.
    assert (memory.summary()["balance"], memory.standings()["a"].cost) == (1.5 + 1 - 4, 9)


@pytest.mark.slow
def test_a_long_log_is_not_charged_to_the_budget():
    memory = SigmaMem(["a", "b"], budget=1.0)
    peers = {"a": {"correct": True, "cost": 5.0}, "b": {"correct": False, "cost": 3.0}}
    memory.learn([{"task": "a task", "peers": peers}] * 1100)
    assert memory.summary()["balance"] == 0
    assert memory.standings()["a"].cost == pytest.approx(5)
