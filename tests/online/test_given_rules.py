"""A live memory that runs a user's rule, or the default one with other numbers."""

import json
import shutil
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax import InputError, SigmaMem, competence, relations
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.policies import Decisions, Default, Explorer, Forecaster, Paper, Rule, Wrapper
from sigmamem_jax.service.store import Store
from tests import worlds
from tests.marks import slow
from tests.paths import FIXTURES

RECORDS = worlds.records(*worlds.specialists(150))


@dataclass(frozen=True)
class Noisy(Rule):
    """It reads the task, draws numbers as it chooses and learns, and counts in whole numbers."""

    noise: float = 0.05

    def init(self, peers):
        return {
            "weights": jnp.zeros((peers, 5)),
            "together": jnp.zeros((peers, peers), jnp.int32),
            "key": jax.random.key(0),
        }

    def features(self, event):
        return jnp.append(event.tasks.directions(4), 1.0)

    def choose(self, state, event):
        noise = jax.random.normal(event.key, event.present.shape)
        return state["weights"] @ self.features(event) + self.noise * noise

    def update(self, state, event):
        errors = jnp.where(
            event.graded, event.outcomes - state["weights"] @ self.features(event), 0
        )
        return {
            "weights": state["weights"]
            + 0.2 * event.chance * jnp.outer(errors, self.features(event)),
            "together": state["together"] + (event.graded[:, None] & event.graded[None]),
            "key": jax.random.split(state["key"])[0],
        }


class Contrary(Wrapper):
    def step(self, state, batch):
        return self.rule.step(state, batch._replace(labels=1 - batch.labels))


def routes(memory, records, delay=0):
    made = []
    for t, record in enumerate(records):
        made.append(memory.route(record["task"]))
        if t >= delay:
            labels = worlds.labels_of(records[t - delay])
            peer = made[t - delay].peer
            seen = labels if memory.settings.feedback == "full" else {peer: labels[peer]}
            memory.feedback(made[t - delay].id, seen)
    return [decision.peer for decision in made]


def own_state(memory):
    return memory._state.timeline.settled().engine.own.own_state


ALIKE = {
    "own, chosen": (Noisy(), "chosen", 0),
    "own, full": (Noisy(), "full", 0),
    "paper": (Paper(0.95), "full", 0),
    "tuned": (Default(Forecaster(anchor=1.0, task_decays=(0.9,))), "full", 0),
    "tuned explorer": (Default(Explorer(level_bonus=2.0)), "chosen", 0),
    "wrapper, late": (Contrary(Default(Forecaster(task_decays=(0.9,)))), "full", 5),
    "wrapped explorer, late": (Contrary(Default(Explorer())), "chosen", 5),
}


@pytest.mark.parametrize("case", ["own, chosen", *slow(*list(ALIKE)[1:])])
def test_it_decides_as_evaluate_does(case):
    rule, feedback, delay = ALIKE[case]
    expected = evaluate(RECORDS, rules={"it": rule}, feedback=feedback, delay=delay).choices("it")
    found = routes(SigmaMem(worlds.PEERS, feedback=feedback, rule=rule), RECORDS, delay)
    assert sum(a != b for a, b in zip(found, expected, strict=True)) <= 1
    assert len(set(found)) > 1


@pytest.mark.slow
def test_a_vote_of_ones_own_decides_as_evaluate_does_and_makes_no_route():
    rule = Paper(0.95, kind="vote")
    memory = SigmaMem(worlds.PEERS, feedback="full", rule=rule)
    found = []
    for record in RECORDS:
        vote = memory.vote(record["task"], worlds.answers_of(record))
        memory.feedback(vote.id, worlds.labels_of(record))
        found.append(vote.answer)
    assert found == list(evaluate(RECORDS, rules={"it": rule}).choices("it"))
    with pytest.raises(InputError, match="makes a vote and no route"):
        memory.route("a task")


def test_late_labels_are_learned_and_peers_keep_their_state_as_others_come_and_go():
    memory = SigmaMem(worlds.PEERS, rule=Noisy(noise=0.0))
    first = memory.route("a task")
    memory.route("another")
    memory.feedback(first.id, {"b": True, "d": False})
    before = own_state(memory)
    assert np.flatnonzero(before["together"][1]).tolist() == [1, 3]

    memory.rename_peer("b", "z")
    memory.remove_peer("a")
    memory.add_peer("a")
    after = own_state(memory)
    assert memory.peers == ("a", "c", "d", "z")
    np.testing.assert_array_equal(after["weights"], before["weights"][jnp.array([0, 2, 3, 1])])
    assert np.argwhere(after["together"]).tolist() == [[2, 2], [2, 3], [3, 2], [3, 3]]
    assert memory.route("a task", top=4).peers[::3] == ("z", "d")


def test_a_restart_changes_no_decision_and_needs_the_rule(tmp_path):
    memory = SigmaMem(worlds.PEERS, rule=Noisy())
    routes(memory, RECORDS[:40])
    memory.save(tmp_path)
    assert routes(SigmaMem.load(tmp_path, rule=Noisy()), RECORDS[40:]) == routes(
        memory, RECORDS[40:]
    )
    with pytest.raises(InputError, match=r"runs the rule '.*:Noisy' with 'noise=0.05'.*--rule"):
        SigmaMem.load(tmp_path)
    with pytest.warns(match="made with the rule"), pytest.raises(InputError, match="does not fit"):
        SigmaMem.load(tmp_path, rule=Paper())


def test_a_journal_replays_the_routes_that_were_acknowledged_under_a_changed_rule(tmp_path):
    SigmaMem(worlds.PEERS, rule=Noisy(noise=9.0)).save(tmp_path)
    store = Store(tmp_path, rule=Noisy(noise=9.0))
    with store.turn():
        for record in RECORDS[:12]:
            store.call("/feedback", id=store.call("/route", task=record["task"])["id"], labels=True)
    with pytest.warns(match="ran its rule with 'noise=9.0', and will now run it with 'noise=-9.0'"):
        assert SigmaMem.load(tmp_path, rule=Noisy(noise=-9.0)).log() == store.held.log()
    assert not any("propensity" in json.dumps(event) for event in store.held.log())


def test_a_tuned_default_is_stored_whole_and_one_of_another_meaning_is_refused(tmp_path):
    memory = SigmaMem(worlds.PEERS, rule=Wrapper(Default(Explorer(level_bonus=jnp.float32(3)))))
    memory.save(tmp_path)
    bonus = SigmaMem.load(tmp_path).explain("a task")["a"].bonus
    assert bonus == memory.explain("a task")["a"].bonus
    assert (
        SigmaMem.load(tmp_path, rule=Default(Explorer())).explain("a task")["a"].bonus < bonus / 2
    )
    for other in (Default(Explorer(anchor=2.0)), Default(Explorer(rank=8)), Noisy()):
        with pytest.raises(InputError, match="does not fit"):
            SigmaMem.load(tmp_path, rule=other)


def test_a_store_with_a_rule_still_opens(tmp_path):
    memory = SigmaMem.load(
        shutil.copytree(FIXTURES / "memory-v3-rule", tmp_path / "s"), rule=Noisy()
    )
    assert own_state(memory)["together"].trace() == memory.events == 6


@pytest.mark.parametrize(
    "setting",
    [{"budget": 1}, {"give_up": 0.1}, {"baseline": "a"}, {"new_peer_share": 0.1}],
    ids=lambda setting: next(iter(setting)),
)
def test_what_only_the_default_reads_is_refused_by_name(setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} is for the default rule"):
        SigmaMem(worlds.PEERS, rule=Noisy(), **setting)


def test_a_refusal_changes_nothing():
    class Flat(Rule):
        def init(self, peers):
            return jnp.zeros(2 * peers + 1)

        def choose(self, state, event):
            return Decisions(jnp.int32(3))

    memory = SigmaMem(worlds.PEERS, rule=Flat())
    first = memory.route("a task")
    memory.feedback(first.id, True)
    with pytest.warns(match="not available, so the built-in rule decided"):
        assert memory.route("a task", available=["a"]).peer == "a"
    refused = {
        "budget is for": lambda: memory.set_budget(1.0),
        "lineages is for": lambda: memory.update_peer("a", lineage="x"),
        "no cascade": lambda: memory.cascade("a task"),
        "no vote": lambda: memory.vote("a task", {"a": "1"}),
        "revise is for": lambda: memory.feedback(first.id, False, revise=True),
        r"array of shape \(9,\)": lambda: memory.remove_peer("a"),
    }
    for message, call in refused.items():
        with pytest.raises(InputError, match=message):
            call()
    assert (memory.events, memory.peers, memory.settings.budget) == (2, tuple("abcd"), None)
    assert memory._state.timeline.open is not None


def test_the_commands_take_a_rule(sigmamem):
    rule = f"--rule {__name__}:Noisy"
    assert sigmamem(f"init store a b c d {rule}")[0] == 0
    status, printed, _ = sigmamem(f"route store task {rule}")
    assert status == 0 and sigmamem(f"feedback store {printed.split()[0]} true {rule}")[0] == 0
    assert "by the rule tests.online.test_given_rules:Noisy" in sigmamem(f"inspect store {rule}")[1]
    assert sigmamem(f"inspect store --task task {rule}")[0] == 0
    status, _, error = sigmamem("route store task")
    assert status == 2 and "--rule module:name" in error


def test_competence_and_relations_are_read_by_public_names():
    memory = SigmaMem(worlds.PEERS)
    labels = np.random.default_rng(0).random((20, 4)) < [0.9, 0.1, 0.5, 0.5]
    for row in labels.tolist():
        memory.record("one task", dict(zip(worlds.PEERS, row, strict=True)))
    direction = memory.direction("one task")
    scores = competence.read(memory.competence(), direction) / jnp.sum(direction**2) ** 2
    np.testing.assert_allclose(scores, (2 * labels - 1).sum(axis=0), atol=0.1)
    expected = relations.replay(relations.init(4), 2.0 * labels - 1)
    np.testing.assert_allclose(memory.relations().matrix, expected.matrix, atol=1e-6)


def test_the_fields_of_a_default_that_a_memory_would_drop_are_refused():
    with pytest.raises(InputError, match="only the forecaster and the voter"):
        SigmaMem(worlds.PEERS, rule=Default(new_peer_share=0.1))
