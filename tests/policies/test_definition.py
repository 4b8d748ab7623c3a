"""The fast forms of the default rule, against a scan of `decide`, `tick` and `learn`."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax import SigmaMem
from sigmamem_jax._base import pytrees
from sigmamem_jax.online.engine_calls import Held
from sigmamem_jax.policies import Batch, Default, Explorer, Forecaster, Tasks, Voter, schedule
from sigmamem_jax.policies.default.cascade import Cascade
from sigmamem_jax.policies.default.costs import Budget, GiveUp
from sigmamem_jax.policies.default.exploring import LARGE_POOL
from sigmamem_jax.policies.default.safeguards import Baseline
from sigmamem_jax.policies.feedback import Calls, Feedback, Request
from sigmamem_jax.runtime import periods
from tests.marks import slow

FULL = Forecaster(rank=3, task_decays=(0.99, 0.9), watches=True)
EXPLORER = Explorer(rank=3)
# Each has a rule, whether only its choices are graded, and a number of peers.
CASES = {
    "route": (Default(FULL, allowance=Budget(1.0), baseline=Baseline(1, 0.2)), False, 5),
    "vote": (Default(FULL, Voter(rank=3), cascade=Cascade(3)), False, 5),
    "large vote": (Default(FULL, Voter(rank=3), lineages=jnp.arange(300) // 2 * 2), False, 300),
    "cascade": (Default(FULL, cascade=Cascade(3), target=0.9), False, 5),
    "explorer": (Default(EXPLORER, allowance=GiveUp(0.05), new_peer_share=0.3), True, 5),
    "explorer on a log": (Default(EXPLORER), False, 5),
    "large explorer": (Default(EXPLORER), True, 300),
    "seldom solved": (Default(EXPLORER), True, LARGE_POOL + 1),
}


def events(peers, count=96):
    rng = np.random.default_rng(0)
    shape = count, peers
    present = rng.random(shape) < 0.9
    present[:, 0] = True
    right = rng.random(shape) < np.linspace(0.3, 0.8, peers)
    answers = np.where(right, 0, rng.integers(1, 3, shape))
    speakers = ((answers[:, None] == np.arange(3)[:, None]) & present[:, None]).argmax(axis=2)
    batch = Batch(
        clock=np.arange(count),
        tasks=Tasks(rng.normal(size=(count, 3)), np.ones((count, 3)), rng.uniform(0.5, 1, count)),
        present=present,
        labels=np.where(present & (rng.random(shape) < 0.8), right, np.nan),
        costs=np.where(present, rng.uniform(0.5, 2, shape), np.nan),
        groups=np.where(present, np.take_along_axis(speakers, answers, axis=1), -1),
        kinds=answers,
        chance=rng.random(count),
        weights=rng.choice([1.0, 2.0], count),
        length=rng.uniform(10, 100, count),
    )
    return jax.tree.map(jnp.asarray, batch)


def by_definition(rule, state, batch, chosen):
    def event(state, event):
        request = Request.of(event)
        decided, assessment = rule.decide(state, request)
        made = decided[rule.asking]
        seen = event.seen_by(made.everyone_asked) if chosen else event
        calls = Calls.of(made, seen, chosen)
        state = rule.tick(state, request, calls, assessment)
        return rule.learn(state, Feedback.of(seen, calls.routed), assessment), decided

    return schedule.by_periods(rule.refresh, partial(pytrees.scan_groups, 1, event), state, batch)


@pytest.mark.parametrize("case", ["route", *slow(*list(CASES)[1:])])
def test_the_batched_form_is_a_scan_of_the_three_verbs(case):
    rule, chosen, peers = CASES[case]
    arguments = rule, rule.init(peers), events(peers, 512 if peers > LARGE_POOL else 96), chosen
    found = jax.jit(periods.run, static_argnums=3)(*arguments)
    expected = jax.jit(by_definition, static_argnums=3)(*arguments)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for (path, leaf), wanted in zip(
        jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True
    ):
        scale = max(float(np.abs(wanted).max()), 1)
        tolerance = 0 if leaf.dtype == np.int32 else 2e-3 * scale
        np.testing.assert_allclose(leaf, wanted, atol=tolerance, err_msg=jax.tree_util.keystr(path))
    assert len(np.unique(next(iter(found[1].values())).peer)) > 2


@pytest.mark.slow
@pytest.mark.parametrize("feedback", ["chosen", "full"])
def test_a_live_write_of_a_few_labels_copies_no_large_tally(feedback):
    engine = SigmaMem(map(str, range(5000)), feedback=feedback)._state.timeline.engine
    rows = np.tile(engine.layout.blank, 2)
    held = Held(engine._held.routing, None)
    text = (
        engine._calls.step(True, False)
        .lower(engine._settings, held, rows, None)
        .compile()
        .as_text()
    )
    shape = ",".join(map(str, engine.state.default.forecaster.tasks.packed.shape))
    made_by = set(re.findall(rf"= f32\[{shape}\]\S* ([\w-]+)\(", text))
    assert "dynamic-update-slice" in made_by
    assert not made_by & {"copy", "multiply", "select", "add"}


def test_a_subclass_that_overrides_a_verb_has_it_called_in_a_batch_too():
    class Deaf(Forecaster):
        def learn(self, state, feedback, forecast):
            return state

    rule = Default(Deaf(rank=3))
    state, _ = jax.jit(lambda: periods.run(rule, rule.init(5), events(5, 32), False))()
    assert not state.forecaster.tasks.packed.any()


def test_an_answer_that_nobody_gave_never_wins_whatever_has_been_learned():
    batch = events(5, count=1)
    voter = Voter(rank=3)
    state = voter.init(5)
    # These weights favour the answers with the least support.
    state = state._replace(shared=-state.shared)
    ballot = jax.jit(voter.decide)(state, Request.of(batch), jnp.zeros((1, 5)), None)
    [winner] = ballot.decisions.peer
    assert winner >= 0 and batch.groups[0, winner] == winner
