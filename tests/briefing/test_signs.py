"""What a briefing learns from failures and touches, and how it matches claims."""

import math

import numpy as np
import pytest

from sigmamem_jax import Revalidator, revalidation
from sigmamem_jax.briefing import Focus, Source
from sigmamem_jax.errands import World, compare
from sigmamem_jax.revalidation import beliefs

DENIAL = [Source("ci", 0.99, kind="test run", asserts=False)]


def doubt_after_a_failure(success_rate):
    facts = Revalidator()
    facts.add("port", "80")
    for t in range(60):
        if t % 10 == 0:
            facts.receipt("port", stale=False)
        facts.use("port")
        facts.step(int((t + 1) * success_rate) - int(t * success_rate))
    facts.use("port")
    facts.step(0)
    return facts.status("port").stale


def test_one_failure_says_much_where_tasks_seldom_fail_and_little_where_they_often_do():
    assert doubt_after_a_failure(1.0) > 5 * doubt_after_a_failure(0.5)


def test_how_often_a_touch_matters_is_learned_for_each_atom():
    facts = Revalidator()
    for name in ("lock", "readme", "quiet"):
        facts.add(name, "x", atoms=[f"{name}.txt"])
    for _ in range(12):
        assert facts.touched(["lock.txt", "readme.txt", "elsewhere.txt"]) == ["lock", "readme"]
        facts.receipt("lock", stale=True)
        facts.repair("lock", "y")
        facts.receipt("readme", stale=False)
        facts.step()
    facts.touched("lock")
    facts.touched("readme.txt")
    # Each has twelve touches of its own, and two more at the pool's rate of a half.
    assert facts.status("lock").stale == pytest.approx(13 / 14, abs=0.01)
    assert facts.status("readme").stale == pytest.approx(1 / 14, abs=0.01)


def test_an_atom_that_reports_its_changes_is_otherwise_left_alone():
    checks = []
    for reports in (False, True):
        facts = Revalidator()
        facts.add("port", "80")
        facts.touched(["port"] * reports)
        facts.receipt("port", stale=False)
        for _ in range(300):
            check = facts.next_task(["port"], 1.0).check
            if check:
                facts.report(check, stale=False)
        checks.append(facts.summary()["checks"])
    assert checks[0] > 2 > checks[1]


def test_routine_checks_go_by_the_atoms_that_do_not_report():
    state = revalidation.init(np.array([[0, 0, 2], [-1, 1, -1]]), 3)
    state = revalidation.touch(state, np.array([True, False, False]))
    state = revalidation.wait(state, 50)
    assert beliefs.unseen_for(state.beliefs).tolist() == [0, 50, 50]


def test_a_full_stop_neither_splits_support_nor_defeats_a_denial():
    facts = Revalidator(trusted=["test run"])
    facts.admit("queue", "Jobs wait in Redis.", [Source("one", 0.9)])
    assert facts.admit("queue", "jobs wait in redis", [Source("two", 0.9)])
    assert "Nothing has this text" in facts.admit("queue", "Jobs wait in SQS", DENIAL).why
    assert facts.briefing()
    facts.admit("queue", "Jobs wait in Redis", DENIAL)
    assert not facts.briefing()


def test_focus_brings_back_no_retired_or_denied_fact():
    facts = Revalidator(trusted=["test run"])
    for name in ("old", "wrong"):
        facts.add(name, "Use the mirror.")
    facts.retire("old")
    facts.admit("wrong", "Use the mirror.", DENIAL)
    said = Focus(facts).complete_focus(
        "Read.", dict.fromkeys(("old", "wrong", "new"), "use the mirror")
    )
    assert list(facts.briefing()) == ["new"]
    assert "['old', 'wrong']" in said


@pytest.mark.slow
def test_errand_keeps_up_with_rechecking_after_a_failure_where_failures_tell_all():
    found = compare(World("sharp", steps=400), rules="errand,on_failure", budgets=[12], seeds=40)
    ours, theirs = (scores.success.mean() for scores in found.scores[12].values())
    assert ours > theirs - 0.01


@pytest.mark.slow
def test_touches_beat_ignoring_them_and_checking_them_all(public):
    world = World.from_history(public("streams/file_changes.csv"), matter=0.3)
    rules = "errand,no_touches,on_touch"
    found = compare(world, rules=rules, budgets=[math.inf], seeds=10, metric="reward_per_action")
    ours, *others = (scores.reward_per_action.mean() for scores in found.scores[math.inf].values())
    assert ours > np.max(others)
