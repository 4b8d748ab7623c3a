"""`rollout` is `simulate` as a pure function, and what is data compiles nothing."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree

from sigmamem_jax import InputError
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import demo_stream
from sigmamem_jax.policies import (
    Beta,
    Decisions,
    Default,
    Explorer,
    Forecaster,
    Paper,
    Rule,
    Voter,
    Wrapper,
)
from sigmamem_jax.simulation import BaseWorld, Event, Recording, World, rollout, simulate
from tests.marks import slow

WORLD = World(peers=7, events=256, domains=3, width=4)
FULL = Forecaster(4, (0.98, 0.9), (0.8,), anchor=0.5, mixture_ridge=5.0)


@dataclass(frozen=True)
class Average(Rule):
    rate: float = 0.1

    def init(self, peers):
        return jnp.linspace(0, 0.01, peers)

    def choose(self, state, event):
        return state

    def update(self, state, event):
        return state + self.rate * jnp.where(event.graded, event.outcomes - state, 0)


@dataclass(frozen=True)
class Overload(BaseWorld):
    strain: float = 0.5

    def init(self, key):
        return {"skill": jnp.linspace(0.3, 0.9, self.peers), "load": jnp.zeros(self.peers)}

    def draw(self, state, key, clock):
        return Event(jnp.ones(1), state["skill"] * (1 - self.strain * state["load"]))

    def react(self, state, event, chosen):
        return state | {"load": 0.9 * state["load"] + 0.1 * chosen}


class Passing(Wrapper):
    def step(self, state, batch):
        return self.rule.step(state, batch)


OVERLOAD = Overload(peers=5, events=128)


@contextmanager
def compilations():
    """Lists the programs that are lowered, whether or not a cache on the disk then has them."""
    found = []

    def note(event, seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            found.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


SAME = {
    "own": (OVERLOAD, Average()),
    "route": (WORLD.changed(events=1100, shifts=[500], churn=0.3), "route"),
    "vote": (WORLD, Default(FULL, Voter(rank=4))),
    "chosen": (WORLD.changed(feedback="chosen"), "route"),
    "sparse": (WORLD.changed(peers=60, present=4), "paper_route"),
}


@pytest.mark.parametrize("case", ["own", *slow(*list(SAME)[1:])])
def test_it_gives_the_figures_and_the_state_of_simulate(case):
    world, rule = SAME[case]
    run = rollout(world, rule, seed=3)
    result = simulate(world, rules={"it": rule}, seed=3, keep_states=True)
    assert run.accuracy == pytest.approx(result.accuracy["it"][0], abs=1e-6)
    behind = (result.accuracy["ideal"] - result.accuracy["it"]) * world.events
    assert run.regret == pytest.approx(result.regret.get("it", behind)[0], abs=1e-3)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-3, atol=2e-3),
        run.state,
        result.states["it"][0],
    )


def test_it_maps_over_seeds_and_floats_and_leaks_no_tracer():
    def regret(seed, rate, strain):
        return rollout(replace(OVERLOAD, strain=strain), Average(rate), seed).regret

    runs = [(0, 0.1, 0.5), (1, 0.3, 0.2)]
    with jax.checking_leaks():
        found = jax.jit(jax.vmap(regret))(*map(jnp.array, zip(*runs, strict=True)))
    np.testing.assert_allclose(found, [regret(*run) for run in runs], rtol=1e-5)
    assert found[0] != found[1]


SLOPES = {
    "own rule, reacting world": (OVERLOAD, Average, 0.2),
    "own rule, chosen": (replace(OVERLOAD, feedback="chosen"), Average, 0.2),
    "beta": (WORLD.changed(graded=0.7), Beta, 0.8),
    "paper": (WORLD, lambda rule: rule, Paper(0.9, 0.1, rank=4)),
    "route": (WORLD.changed(graded=0.8, churn=0.5, events=250), Default, FULL),
    "wrapped route": (WORLD, lambda part: Passing(Default(part)), FULL),
    "vote": (WORLD, lambda rule: rule, Default(FULL, Voter(rank=4))),
    "explorer": (
        WORLD.changed(feedback="chosen", graded=0.8),
        Default,
        Explorer(4, (0.95,), (0.8,), whitening=0.5, mixture_ridge=5.0),
    ),
    "log": (None, Default, FULL),
}


@pytest.mark.parametrize("case", [next(iter(SLOPES)), *slow(*list(SLOPES)[1:])])
def test_the_gradient_in_every_float_agrees_with_finite_differences(case):
    world, make, floats = SLOPES[case]
    world = world or Recording.of(demo_stream().take(range(200)))
    start, unravel = ravel_pytree(floats)

    @jax.jit
    @jax.value_and_grad
    def regret(numbers):
        return rollout(world, make(unravel(numbers)), temperature=0.2).regret

    _, slopes = regret(start)
    steps = np.diag(0.004 * start)
    differences = [(regret(start + s)[0] - regret(start - s)[0]) / 0.008 for s in steps]
    np.testing.assert_allclose(slopes * start, differences, rtol=0.03, atol=0.005)
    assert np.abs(differences).max() > 0.1


def test_a_low_temperature_gives_the_hard_choices():
    soft = rollout(OVERLOAD, Average(), temperature=1e-6)
    assert soft.regret == pytest.approx(float(rollout(OVERLOAD, Average()).regret), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("feedback", ["full", "chosen"])
def test_the_backward_pass_of_1000_peers_and_10000_events_fits_in_4_gb(feedback):
    world = World(peers=1000, events=10_000, feedback=feedback)
    rule = Default(Explorer() if feedback == "chosen" else Forecaster())
    slopes = jax.jit(jax.grad(lambda rule: rollout(world, rule, temperature=0.05).regret))
    assert slopes.lower(rule).compile().memory_analysis().temp_size_in_bytes < 2e9


@pytest.mark.slow
def test_a_rule_that_holds_a_flax_module_is_trained_through_it():
    @dataclass(frozen=True)
    class Learned(Rule):
        module: nnx.Module

        def init(self, peers):
            return jnp.zeros((peers, 2))

        def choose(self, state, event):
            return self.module(state)[:, 0]

        def update(self, state, event):
            return jnp.array([0.98, 0.5]) * state + jnp.outer(
                event.outcomes, jnp.array([0.02, 0.5])
            )

    def regret(module):
        return rollout(WORLD.changed(domains=1), Learned(module), temperature=0.1).regret

    module = nnx.Linear(2, 1, kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))
    optimizer = optax.adam(0.1)
    state = optimizer.init(module)
    slopes = jax.jit(jax.value_and_grad(regret))
    regrets = []
    for _ in range(30):
        value, gradient = slopes(module)
        updates, state = optimizer.update(gradient, state)
        module = optax.apply_updates(module, updates)
        regrets.append(value)
    assert regrets[-1] < regrets[0] / 3
    assert module.kernel[0, 0] > module.kernel[1, 0]  # The long record is the better guide.


@pytest.mark.parametrize(
    ("rule", "feedback"),
    [
        (Average(), "full"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("route", "full"), ("route", "chosen"), ("vote", "full")]
        ),
    ],
)
def test_on_a_log_it_earns_what_evaluate_does(rule, feedback):
    log = demo_stream().take(range(330))
    result = evaluate(log, rules={"it": rule, "oracle": "oracle"}, feedback=feedback)
    labels = {name: record.label for name, record in result.records.items()}
    run = rollout(Recording.of(log, feedback=feedback), rule)
    assert run.accuracy == pytest.approx(labels["it"].mean(), abs=0.004)
    assert run.regret == pytest.approx(np.sum(labels["oracle"] - labels["it"]), abs=1.01)


def test_a_new_number_compiles_nothing():
    rollout(OVERLOAD, Average())
    before = simulate(OVERLOAD, rules={"a": Average()})
    with compilations() as found:
        rollout(replace(OVERLOAD, strain=0.25), Average(0.5), seed=9)
        after = simulate(replace(OVERLOAD, strain=0.9), rules={"b": Average(0.02)}, seed=4)
    assert found == []
    assert after.regret["b"] != before.regret["a"]


@pytest.mark.slow
@pytest.mark.parametrize("feedback", ["full", "chosen"])
def test_a_built_in_rule_is_one_program_by_name_as_an_object_and_with_any_floats(feedback):
    world = WORLD.changed(feedback=feedback)
    part = Explorer if feedback == "chosen" else Forecaster
    named = simulate(world, rules="route").regret["route"]
    with compilations() as found:
        given = {"object": Default(part()), "wrapped": Wrapper(Default(part()))}
        regret = simulate(world, rules=given | {"other": Default(part(whitening=1))}).regret
        simulate(world.changed(drift=0.3, graded=0.5, colluders=0.2), rules="route")
    assert found == []
    assert regret["object"] == regret["wrapped"] == named


def test_editing_a_rule_compiles_that_rule_alone():
    class Edited(Average):
        def choose(self, state, event):
            return -state

    world = replace(WORLD, events=64)
    simulate(world, rules={"beta": "beta"})
    with compilations() as found:
        simulate(world, rules={"beta": "beta", "mine": Edited()})
    assert sum("advance" in name for name in found) == 1


def test_a_float_that_python_branches_on_is_compiled_in_and_the_rest_stay_data():
    @dataclass(frozen=True)
    class Branching(Average):
        sign: float = 1.0

        def choose(self, state, event):
            return state if self.sign > 0 else -state

    right = rollout(OVERLOAD, Branching()).regret
    with compilations() as found:
        rollout(OVERLOAD, Branching(rate=0.3))
    assert found == []
    assert rollout(OVERLOAD, Branching(sign=-1.0)).regret > 2 * right


def test_a_sweep_takes_a_list_of_settings_and_results_are_picked_by_them():
    listed = [{"strain": 0.1, "a.rate": 0.3}, {"a.rate": np.float32(0.05), "strain": 0.7}]
    result = simulate(OVERLOAD, rules={"a": Average()}, sweep=listed, seeds=2)
    picked = result.where({"a.rate": 0.05, "seed": 1})
    alone = rollout(replace(OVERLOAD, strain=0.7), Average(0.05), seed=1)
    assert picked.regret["a"] == pytest.approx([float(alone.regret)], rel=1e-4)
    assert len(result.runs) == 4 and len(result.where({"strain": 0.1}).summary()["seeds"]) == 2
    assert [axes.get_xlabel() for axes in result.plot().axes[:2]] == ["strain", "a.rate"]
    with pytest.raises(InputError, match=r"no such run has strain = 0\.2"):
        result.where({"strain": 0.2})
    with pytest.raises(InputError, match=r"sweep\[1\] sets \['strain'\]"):
        simulate(OVERLOAD, rules={"a": Average()}, sweep=[listed[0], {"strain": 0.2}])


class ByIndex(Rule):
    def choose(self, state, event):
        return Decisions(event.clock % 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((OVERLOAD, ByIndex(), 0, 0.1), "gives only its choice"),
        ((OVERLOAD, "vote"), "needs answers"),
        ((WORLD, "cascade", 0, 0.1), "cannot be softened"),
        ((WORLD, "best_fixed"), "there is no rule"),
        ((WORLD, "beta", -1), "seed is -1"),
        ((WORLD, "beta", jax.random.key(0)), "no key"),
        ((WORLD, "beta", jax.random.PRNGKey(0)), "no key"),
        ((WORLD, "beta", 0, 0.0), "temperature is 0"),
    ],
)
def test_what_cannot_be_run_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        rollout(*arguments)


def test_a_traced_temperature_in_the_place_of_the_seed_is_refused():
    with pytest.raises(InputError, match="seed is an array of float32"):
        jax.jit(lambda temperature: rollout(WORLD, "beta", temperature))(0.1)
