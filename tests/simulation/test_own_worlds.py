"""A user's worlds and metrics, the worlds that use the same protocol, and final states."""

import json
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax import InputError, competence
from sigmamem_jax.events import demo_stream
from sigmamem_jax.report import write_report
from sigmamem_jax.simulation import (
    BaseWorld,
    Event,
    FittedWorld,
    TrustWorld,
    World,
    draw,
    run,
    simulate,
    sweeps,
)
from sigmamem_jax.simulation.drawing import Plan
from tests.policies.test_own_rules import Always, OwnBeta


@dataclass(frozen=True)
class Coins(BaseWorld):
    top: float = 0.9

    def draw(self, state, key, clock):
        chances = jnp.linspace(0.1, self.top, self.peers)
        return Event(jnp.ones(1), chances, costs=jnp.arange(self.peers))


@dataclass(frozen=True)
class Tiring(BaseWorld):
    """A peer is right unless it was chosen on the event before."""

    def init(self, key):
        return jnp.zeros(self.peers, bool)

    def draw(self, state, key, clock):
        return Event(jnp.ones(1), 1.0 - state, ~state, answers=state.astype(int))

    def react(self, state, event, chosen):
        return chosen


def test_a_world_of_ones_own_has_the_figures_that_it_must(tmp_path):
    metrics = {"cost": lambda event, decision: event.costs[decision.peer]}
    rules = {"middle": Always(2), "beta": "beta", "vote": "vote"}
    found = simulate(
        Coins(peers=5, events=4001), rules=rules, sweep={"top": [0.5, 0.9]}, metrics=metrics
    )
    assert "vote" not in found.accuracy  # there are no answers
    assert found.accuracy["middle"] == pytest.approx([0.3, 0.5], abs=0.025)
    assert found.regret["middle"] == pytest.approx([0.2 * 4001, 0.4 * 4001], rel=1e-4)
    assert found.shortfall["middle"] == pytest.approx(found.regret["middle"])
    assert found.metrics["cost"]["middle"] == pytest.approx([2, 2])
    assert found.metrics["cost"]["beta"] == pytest.approx(np.dot(found.traffic["beta"], range(5)))
    assert (
        found.rows()[0]["cost"]
        == 2
        == json.loads(json.dumps(found.summary()))["results"][0]["metrics"]["cost"]["middle"]
    )
    gap = found.difference("ideal", "middle", run=1)
    assert gap.low < 0.4 < gap.high < gap.low + 0.05
    write_report(found, tmp_path / "r.html")
    assert "A Coins" in (tmp_path / "r.html").read_text("utf-8")


@dataclass(frozen=True)
class Learners(BaseWorld):
    """Peer 0 starts ahead and is perfect once asked. Peer 1 then rises to 0.55 and stays."""

    def init(self, key):
        return jnp.array([0.5, 0.4])

    def draw(self, state, key, clock):
        return Event(jnp.ones(1), state)

    def react(self, state, event, chosen):
        return jnp.where(chosen, jnp.array([1.0, 0.55]), state)


def test_a_world_that_reacts_reports_the_loss_against_ideal_beside_regret():
    found = simulate(Learners(peers=2, events=64), rules={"second": Always(1)})
    assert found.regret["second"] == pytest.approx([0.1], abs=1e-4)
    assert found.shortfall["second"] == pytest.approx([0.1 + 63 * 0.45], abs=1e-3)
    assert found.rows()[0]["shortfall"] == found.summary()["results"][0]["shortfall"]["second"]
    assert "Shortfall is the loss against ideal" in repr(found)


@pytest.mark.parametrize(
    ("others", "settings", "read", "note"),
    [
        (["paper_route"], ["decay"], {}, "sets the built-in rules', and leaves that of mine"),
        (["beta"], ["decay"], {"decay": "decay"}, "sets that of mine"),
        (["paper_route"], ["decay", "mine.decay"], {"mine.decay": "decay"}, ""),
    ],
)
def test_a_bare_name_in_a_sweep_has_one_owner_which_is_named(others, settings, read, note):
    plan, _ = Plan.of(Coins())
    rules, _ = run.entries({"mine": OwnBeta()} | {name: name for name in others}, plan)
    first = dict.fromkeys(settings, 0.5)
    assert sweeps.of_rule(Coins(), rules, "mine", first) == read
    notes = sweeps.notes(Coins(), rules, first)
    assert len(notes) == bool(note) and note in "".join(notes)


@pytest.mark.slow
def test_each_rule_has_its_own_copy_of_a_world_that_reacts(tmp_path):
    world, rules = Tiring(peers=3, events=600), {"same": Always(0), "majority": "majority"}

    def stop(news):
        if news.done == 512:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate(world, rules=rules, out=tmp_path, progress=stop)
    found = simulate(world, rules=rules, out=tmp_path)
    # All three give the majority's answer, so all stay tired.
    expected = {"same": 1 / 600, "majority": 1 / 600, "ideal": 1}
    assert {name: of[0] for name, of in found.accuracy.items()} == pytest.approx(expected)
    assert found.regret["same"] == pytest.approx([599])


@pytest.mark.slow
@pytest.mark.parametrize("feedback", ["full", "chosen"])
def test_a_reaction_that_changes_nothing_changes_no_decision(feedback):
    settings = {"peers": 7, "events": 700, "feedback": feedback}
    worlds = World(**settings), TrustWorld(**settings, exploiters=0)
    plain, reacting = (simulate(world, rules="route", rank=4) for world in worlds)
    np.testing.assert_allclose(reacting.traffic["route"], plain.traffic["route"], atol=0.005)


@pytest.mark.slow
def test_peers_exploit_the_trust_that_they_have_built():
    world = TrustWorld(
        peers=4, events=2000, exploiters=1, earning_accuracy=1, exploiting_accuracy=0
    )
    found = simulate(world, rules={"loyal": Always(0), "wary": OwnBeta(0.5)}, seeds=2)
    assert found.accuracy["loyal"] == pytest.approx(world.patience / 2000)
    assert all(found.accuracy["wary"] > 0.02) and "best_fixed" not in found.accuracy


def figures(right):
    pairs = np.corrcoef(right.T)[np.triu_indices(right.shape[1], 1)]
    return right.mean(axis=0), pairs, right.any(axis=1).mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["demo", pytest.param("llmrouter", marks=pytest.mark.slow)])
def test_a_fitted_world_is_like_its_log_at_any_size(name, real_stream):
    stream = demo_stream() if name == "demo" else real_stream(name)
    labels = stream.table().labels
    real = figures(
        np.random.default_rng(0).random((20, *labels.shape)).reshape(-1, labels.shape[1])
        < np.tile(labels, (20, 1))
    )
    world = FittedWorld.fit(stream, events=60_000)
    events = draw(world)
    for found, expected in zip(figures(np.asarray(events.right)), real, strict=True):
        np.testing.assert_allclose(found, expected, atol=0.02)
    np.testing.assert_allclose(np.mean(events.chances, axis=0), real[0], atol=0.01)
    accuracies, pairs, oracle = figures(
        np.asarray(draw(world.changed(peers=300, events=20_000)).right)
    )
    assert (accuracies.mean(), pairs.mean(), oracle) == pytest.approx(
        (real[0].mean(), real[1].mean(), np.mean(labels.max(axis=1) > 0)), abs=0.03
    )


@pytest.mark.slow
def test_nothing_beats_the_ideal_of_a_fitted_world():
    found = simulate(FittedWorld.fit(demo_stream(), peers=6, events=6000), rules="route,vote")
    assert found.accuracy["best_fixed"] < found.accuracy["route"] < found.accuracy["ideal"] + 0.015


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"peers": 200, "present": 200}])
def test_the_final_state_is_that_after_the_last_event(changes):
    world = World(**{"peers": 200, "events": 555} | changes)
    found = simulate(world, rules="paper_route", rank=4, keep_states=True)
    events = draw(world.changed(present=None), rank=4)
    expected, _ = competence.replay(competence.init(200, 4), *events[:2], 0.877, 0.42)
    [state] = found.states["paper_route"]
    np.testing.assert_allclose(competence.matrices(state), competence.matrices(expected), atol=1e-4)


@pytest.mark.slow
def test_the_noise_floor_is_the_deviation_of_a_guessing_peer():
    alike = {"domains": 1, "task_noise": 0, "spread": 0, "specialty": 0, "task_correlation": 0}
    world = World(peers=2000, events=300, family_correlation=0, **alike)
    settings = {"rules": "paper_route", "rank": 2, "decay": 0.99, "keep_states": True}
    found = simulate(world, **settings, sweep={"accuracy": [0.5, 0.8]})
    values, _, floor = found.spectrum("paper_route", 1)
    assert values.std() == pytest.approx(floor, rel=0.05)
    clear = [
        r["spectrum"]["paper_route"]["peers_clear_of_noise"] for r in found.summary()["results"]
    ]
    assert clear == pytest.approx([0.0455, 1], abs=0.015)


@dataclass(frozen=True)
class Giving(BaseWorld):
    event: object

    def draw(self, state, key, clock):
        return self.event


@pytest.mark.parametrize(
    ("world", "settings", "message"),
    [
        (Coins, {}, r"Give Coins\(\)"),
        (3, {}, "a subclass of BaseWorld"),
        (BaseWorld(), {}, "Give it a method draw"),
        (Giving((1, 2)), {}, r"Return Event\(task, chances\)"),
        (
            Giving(Event(np.ones(2), np.ones(3))),
            {},
            r"shape \(3,\). Give an array of shape \[peers=100",
        ),
        (Giving(Event(np.ones(2), np.full(100, 70))), {}, "the chances of Giving"),
        (Coins(), {"metrics": {"all": lambda event, _: event.chances}}, "what the metric 'all'"),
        (Coins(), {"sweep": {"top": [0.9, 1.5]}}, "the chances of Coins leave 0 to 1"),
        (Giving(Event(np.ones(2), np.ones(100), answers=np.ones(100))), {}, "Give right="),
        (Coins(), {"metrics": [len]}, "Give a dict"),
        (Coins(), {"sweep": {"bottom": [1]}}, "'bottom' cannot be swept"),
        (Coins(), {"rules": {"ideal": OwnBeta()}}, "always reported"),
    ],
)
def test_a_wrong_argument_is_refused(world, settings, message):
    with pytest.raises(InputError, match=message):
        simulate(world, **{"rules": "beta"} | settings)


def test_an_edited_world_resumes_no_checkpoint(tmp_path, monkeypatch):
    simulate(Coins(events=64), rules="beta", out=tmp_path)
    monkeypatch.setattr(Coins, "draw", lambda *_: Event(jnp.ones(1), jnp.ones(100)))
    with pytest.raises(InputError, match="the world does not compute what it did"):
        simulate(Coins(events=64), rules="beta", out=tmp_path)


@pytest.mark.slow
def test_the_commands_take_a_fitted_world_a_spectrum_and_cf_at_r(sigmamem):
    code, out, _ = sigmamem(
        "simulate --fit log.jsonl --peers 9 --events 512 --rules paper --spectrum"
    )
    assert code == 0 and "9 simulated peers" in out and "The noise floor is 0.874" in out
    line = "simulate tests.simulation.test_own_worlds:Coins --set top=0.1 --events 64"
    line += " --rules beta --json"
    assert json.loads(sigmamem(line)[1])["results"][0]["accuracy"]["ideal"] == pytest.approx(0.1)
    plain, swapped = (
        json.loads(
            sigmamem(f"evaluate log.jsonl --rules oracle,best_fixed --counterfactual {r} --json")[1]
        )
        for r in (0, 0.5)
    )
    assert plain["accuracy"]["oracle"] == swapped["accuracy"]["oracle"]
    assert plain["accuracy"]["best_fixed"] > swapped["accuracy"]["best_fixed"]
    assert "This is CF@50" in swapped["input"]["notes"][-1]
