"""What a production router needs: a baseline, a cap on newcomers, alarms, and fair costs."""

import numpy as np
import pytest

from sigmamem_jax import InputError, SigmaMem
from sigmamem_jax.errors import NoPeerError
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.simulation import World, simulate
from tests import worlds


def routed(chances, domains=None, **settings):
    stream = worlds.stream(chances, domains)
    return evaluate(stream, rules="route", feedback="chosen", **settings)


def serve(memory, records):
    made = []
    for record in records:
        made.append(memory.route(record["task"]))
        memory.feedback(made[-1].id, record["peers"][made[-1].peer]["correct"])
    return [decision.peer for decision in made]


@pytest.mark.parametrize("graded", [1, 0.05])
def test_the_best_peer_as_baseline_loses_no_more_than_allowed(graded):
    chances = worlds.steady(3000, [0.5, 0.8, 0.6, 0.7])
    for seed in range(5):
        choice = routed(chances, baseline="b", graded=graded, seed=seed).records["route"].choice
        assert (choice[:20] == 1).all() and chances[0, choice].mean() > 0.79


def test_a_middling_baseline_is_left_and_the_gain_is_reported_live_and_in_a_replay():
    chances, domains = worlds.specialists(1500)
    replayed = routed(chances, domains, baseline="b")
    memory = SigmaMem(worlds.PEERS, baseline="b", max_pending=500)
    assert memory.summary()["gain"]["value"] is None
    peers = serve(memory, worlds.records(chances, domains))
    assert peers[:300] == replayed.choices("route")[:300]
    taken = chances[np.arange(1500), [worlds.PEERS.index(peer) for peer in peers]]
    for gain in (memory.summary()["gain"], replayed.summary()["gain"]):
        assert 0.1 < gain["low"] < np.mean(taken - chances[:, 1]) < gain["high"]


def test_a_baseline_follows_a_renaming_and_cannot_be_removed():
    memory = SigmaMem(worlds.PEERS, baseline="b")
    memory.rename_peer("b", "z")
    assert memory.route("task").peer == "z"
    with pytest.raises(InputError, match="is the baseline"):
        memory.remove_peer("z")
    with pytest.raises(InputError, match="which is no peer"):
        memory.set_baseline("b")


@pytest.mark.slow
def test_a_baseline_holds_in_a_simulation():
    world = World(peers=7, events=96, feedback="chosen")
    found = simulate(world, rules="route", rank=4, baseline=3, max_loss=0)
    assert np.array(found.traffic["route"])[..., 3].mean() > 0.9


def test_a_new_peer_keeps_to_its_share_and_pending_tries_count():
    def share(**settings):
        memory = SigmaMem(["a", "b"], **settings)
        serve(memory, worlds.records(worlds.steady(300, [0.7, 0.7])))
        memory.add_peer("new")
        return np.mean([memory.route(f"d0w{n % 30}").peer == "new" for n in range(200)])

    assert share(new_peer_share=0.05) < 0.1 < share() < 0.5


def test_a_peer_that_falls_loses_its_share_and_is_reported():
    chances = worlds.steady(2300, [0.65, 0.55, 0.5, 0.5])
    chances[2000:, 0] = 0.38
    memory, records = SigmaMem(worlds.PEERS), worlds.records(chances)
    before = serve(memory, records[:2000])[1700:].count("a") / 300
    assert memory.summary()["changes"] == []
    assert serve(memory, records[2000:])[200:].count("a") / 100 < before / 2
    [change] = memory.summary()["changes"]
    assert change["peer"] == "a" and change["after"] < 0.5 < change["before"]


def test_an_unfamiliar_task_gets_little_evidence_and_the_best_peer_overall():
    chances, domains = worlds.specialists(1200)
    chances[:, 2] = np.maximum(chances[:, 2], 0.6)
    memory, records = SigmaMem(feedback="full"), worlds.records(chances, domains)
    memory.learn(records)
    usual = memory.explain(records[0]["task"])["c"].evidence
    for task in ("hi", "qzx vbnm plk", "请帮我写一首诗"):
        made = memory.route(task)
        assert made.peer == "c" and made.estimates["c"].evidence < usual / 10


def test_a_request_has_its_own_costs_and_cap():
    memory = SigmaMem(["a", "b"], costs={"a": 1, "b": 5}, budget=3)
    made = memory.route("task", costs={"a": 9, "b": 2}, max_cost=4)
    assert (made.peer, made.estimates["b"].cost) == ("b", 2)
    assert memory.summary()["balance"] == pytest.approx(1)
    with pytest.raises(NoPeerError, match="The cheapest is 2"):
        memory.route("task", costs={"a": 9, "b": 2}, max_cost=1)


def test_cost_follows_length_and_one_giant_request_starves_no_others():
    memory, rng = SigmaMem(["cheap", "dear"], budget=600), np.random.default_rng(0)

    def ask(words):
        made = memory.route("word " * words)
        right = rng.random() < {"cheap": 0.4, "dear": 0.9}[made.peer]
        memory.feedback(made.id, right, costs=words * {"cheap": 1, "dear": 10}[made.peer])
        return made.peer == "dear"

    before = np.mean([ask(rng.integers(50, 150)) for _ in range(600)][300:])
    short, long = (memory.explain("word " * n)["dear"].cost for n in (60, 600))
    assert (short, long) == pytest.approx((600, 6000), rel=0.2)
    ask(100_000)
    assert np.mean([ask(rng.integers(50, 150)) for _ in range(300)]) > 0.6 * before


@pytest.mark.parametrize("late", [0, 3])
def test_a_revised_label_is_as_if_it_had_been_right(late):
    found = []
    for first, revised in ((True, None), (False, True)):
        memory = SigmaMem(["a"], feedback="full")
        made = memory.route("task")
        memory.feedback(made.id, first)
        memory.route_many(["other"] * late)
        if revised:
            with pytest.raises(InputError, match="revise"):
                memory.feedback(made.id, revised)
            assert memory.feedback(made.id, revised, revise=True) == 1
        found.append(memory.standings()["a"][:2])
    assert found[1] == pytest.approx(found[0], abs=1e-4)
