"""JAX_ENABLE_X64 changes no result."""

import jax
import numpy as np
import pytest

from sigmamem_jax import Revalidator, SigmaMem, errands
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.simulation import World, draw, simulate
from tests import worlds


def simulated():
    world = World(peers=7, events=700, domains=3, shifts=[400], churn=0.3, graded=0.8, noise=0.05)
    found = simulate(world, rules="paper_route,beta", rank=4).regret
    return [*found["beta"], *found["paper_route"], float(draw(world, rank=4).chances.sum())]


def live():
    memory = SigmaMem(
        worlds.PEERS, costs=dict.fromkeys(worlds.PEERS, 1), budget=2, label_budget=0.5
    )
    for record in worlds.LOG[:40]:
        made = memory.route(record["task"])
        memory.vote(record["task"], worlds.answers_of(record), join=made.id)
        memory.worth_grading(made.id)
        memory.route("another")
        memory.feedback(made.id, worlds.labels_of(record), costs={made.peer: 1})
    chosen = memory.select("task", scores={"a": 1, "b": 2})
    return [made.confidence, chosen.expectations["a"], memory.profile("a").standing.accuracy]


def briefing():
    facts = Revalidator(12)
    facts.add("fact", "text")
    for _ in range(40):
        if check := facts.next_check():
            facts.report(check, stale=False)
        facts.use("fact")
        facts.step(1)
    return [value for value in vars(facts.status("fact")).values() if isinstance(value, float)]


def replayed():
    return [*evaluate(worlds.LOG).accuracy.values()]


def compared():
    found = errands.compare(errands.World(steps=400), rules="errand", budgets=[12], seeds=2)
    return [found.summary()["results"][0]["success"]["value"]]


@pytest.mark.slow
@pytest.mark.parametrize("figures", [simulated, live, briefing, replayed, compared])
def test_the_same_figures(figures):
    expected = figures()
    with jax.enable_x64(True):
        np.testing.assert_allclose(figures(), expected, rtol=1e-3)
