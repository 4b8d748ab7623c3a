"""The live memory's costs and budget."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sigmamem_jax import InputError, SigmaMem
from tests import worlds

THREE = worlds.PEERS[:3]


def test_a_dear_peer_is_still_tried_and_a_budget_holds():
    memory, spent = SigmaMem(["cheap", "dear"], costs={"cheap": 1, "dear": 100}, budget=20), []
    for _ in range(600):
        made = memory.route("task")
        memory.feedback(made.id, {made.peer: made.peer == "dear"})
        spent.append(made.estimates[made.peer].cost)
    assert 10 < np.mean(spent) <= 20
    assert made.estimates["dear"].charge > made.estimates["cheap"].charge == 0


def test_a_budget_and_a_cost_can_change_after_learning():
    log = worlds.records(worlds.steady(1024, [0.5, 0.5, 0.5, 0.9]), costs=[1, 1, 1, 10])
    memory = SigmaMem(feedback="full")
    memory.learn(log)
    assert memory.standings()["d"].cost == 10 and memory.route("d0w1").peer == "d"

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
    assert prompt.summary()["balance"] == 5 * (2 - 10)
    # With no cost known, the cap on savings is 0, so the first allowances are lost.
    assert late.summary()["balance"] == pytest.approx(-40 if listed else -48)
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


def test_version_1_with_an_open_account_still_opens(tmp_path):
    fixture = Path(__file__).parent / "fixtures/memory-v1-spending"
    memory = SigmaMem.load(shutil.copytree(fixture, tmp_path / "store"))
    [first] = memory.pending  # routed to a at a listed cost of 1; then a was repriced, and b left
    assert memory.feedback(first, {"a": True, "b": True}, costs={"a": 4}) == 1
    assert (memory.summary()["balance"], memory.standings()["a"].cost) == (2 - 4, 9)
