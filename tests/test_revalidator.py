import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from sigmamem_jax import InputError, Revalidator, SigmaMem
from sigmamem_jax.briefing import Source, saving
from tests import worlds

ROOT = Path(__file__).parents[1]


def filled(budget=12, items=6):
    made = Revalidator(budget, drift=0.01)
    for n in range(items):
        made.add(f"i{n}", "0", atoms=[f"a{n}", "shared"][: 1 + n % 2], proxy=(0.25, 0.85))
    return made


def play(agent, start, stop):
    """Item n's true text goes up by one every 40 + 10n steps. Checks are reported a step late."""
    sent = []
    for step in range(start, stop):
        truth = {f"i{n}": str(step // (40 + 10 * n)) for n in range(6)}
        for check in agent.pending:
            if check.grade == "repair":
                agent.repair(check, truth[check.item])
            else:
                agent.report(check, stale=agent.status(check.item).text != truth[check.item])
        name = f"i{step * step % 7 % 6}"
        agent.step(agent.use(name) == truth[name])
        sent.append(list(iter(agent.next_check, None)))
    return sent


def contents(agent):
    return tuple(saving.snapshot(agent._registry))


def test_it_keeps_to_the_cap_and_spends_on_what_is_used():
    sent = play(agent := filled(), 0, 400)
    spent = [sum(check.cost for check in checks) for checks in sent]
    assert 8 < np.convolve(spent, np.ones(100)).max() <= 12
    checks = [check for checks in sent for check in checks]
    assert {check.grade for check in checks} == {"proxy", "retest", "repair"}
    assert not {"i3", "i5"} & {check.item for check in checks[10:]}  # they are never needed
    assert "wage" in checks[0].why and agent.status("i1").version > 3


def test_an_item_is_shelved_restored_superseded_and_never_deleted():
    agent = filled()
    for _ in range(100):
        agent.step()
    assert agent.use("i0") is None and agent.status("i0").state == "abeyant"
    agent.receipt("i0", stale=False)
    assert agent.briefing() == {"i0": "0"}
    agent.receipt("i0", stale=True)
    assert agent.repair("i0", "1") == 2 and agent.use("i0") == "1"
    agent.retire("i0")
    assert agent.briefing() == {}
    history = agent.history("i0")
    assert [
        entry.event for entry in history
    ] == "added shelved receipt restored receipt shelved repaired retired".split()
    assert [entry.text for entry in history if entry.text] == ["0", "1"]


def test_a_changed_atom_shelves_every_item_that_rests_on_it():
    agent = filled()
    agent.receipt("i1", stale=True, changed=["shared"])
    agent.repair("i1", "new")
    assert list(agent.briefing()) == ["i0", "i1", "i2", "i4"]


def test_a_bad_call_is_an_error_and_changes_nothing():
    agent = filled()
    check = next(c for step in range(99) for checks in play(agent, step, step + 1) for c in checks)
    agent.repair(check.item, "new")
    before = contents(agent)
    calls = [
        (lambda: agent.report(check, stale=True), "superseded"),
        (lambda: agent.repair(check, "x"), "superseded"),
        (lambda: agent.receipt(check.item, stale=True, version=1), "superseded"),
        (lambda: agent.report(check._replace(item="z"), stale=True), "no item 'z'"),
        (lambda: agent.receipt("i0", stale="no"), "True or False"),
        (lambda: agent.receipt("i0", stale=True, changed=["a1"]), "Name atoms among"),
        (lambda: agent.add("i0", "x"), "already an item"),
        (lambda: agent.add("x", "x", cost=13), "never fits"),
        (lambda: agent.add("x", "x", confidence=float("nan")), "confidence is nan"),
        (lambda: agent.repair("i0", None), "Give a string"),
        (lambda: agent.report(check._replace(version=2, grade="repair"), stale=True), "its repair"),
        (lambda: agent.step(7), "reward is 7"),
    ]
    for call, message in calls:
        with pytest.raises(InputError, match=message):
            call()
    agent.briefing(), agent.status("i0"), agent.history("i0")
    np.testing.assert_equal(contents(agent), before)


@pytest.mark.parametrize("cut", [0, 77])
def test_a_restart_changes_no_check(cut, tmp_path):
    before = play(agent := filled(), 0, cut)
    agent.save(tmp_path)
    with Revalidator.open(tmp_path) as loaded:
        after = play(loaded, cut, 160)
    assert before + after == play(whole := filled(), 0, 160)
    assert Revalidator.load(tmp_path).history("i1") == whole.history("i1")
    with pytest.raises(InputError, match="another writer"):
        agent.save(tmp_path)
    with pytest.raises(InputError, match="not a memory"):
        SigmaMem.load(tmp_path)


def test_version_1_still_opens(tmp_path):
    loaded = Revalidator.load(shutil.copytree(ROOT / "tests/fixtures/briefing-v1", tmp_path / "b"))
    assert (loaded.steps, len(loaded.items), loaded.status("i0").version) == (
        77,
        6,
        2,
    )
    assert loaded.status("i1").stale == pytest.approx(0.5533, abs=1e-4)
    assert any(play(loaded, 77, 120))


def test_growing_keeps_every_belief_and_threads_share_no_check():
    play(agent := filled(budget=None), 0, 30)
    before = agent.status("i1")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: agent.add(f"n{n}", "x", confidence=0.5), range(200)))
        assert agent.status("i1") == before and agent.status("n7").stale == 0.5
        checks = [c.item for c in pool.map(lambda _: agent.next_check(), range(50)) if c]
    assert len(set(checks)) == len(checks) == 50


def test_admission_needs_two_lineages_or_a_trusted_kind():
    agent, copies = (
        Revalidator(trusted=["test run"]),
        [Source(f"c{n}", 0.9, "root") for n in range(5)],
    )
    assert not agent.admit("a", "x", copies)
    assert not agent.admit("a", "x", [*copies, Source("b", 0.6), Source("d", 0.95, asserts=False)])
    assert agent.items == () and agent.admit("a", "x", [*copies, Source("b", 0.6)])
    assert agent.status("a").stale == pytest.approx(1 / (1 + 9 * 1.5), abs=1e-4)
    assert not agent.admit(
        "a", "y", [*copies, Source("b", 0.9), Source("t", 0.6, None, "test run", False)]
    )
    assert agent.admit("a", "y", [Source("ci", 0.99, kind="test run")])
    assert (agent.use("a"), agent.status("a").version) == ("y", 2)


def test_a_vote_supports_a_claim():
    memory, agent = (
        SigmaMem(worlds.PEERS, feedback="full", lineages={"a": "x", "b": "x"}),
        Revalidator(),
    )
    memory.learn(worlds.records(worlds.steady(100, [0.9] * 4)))
    assert not agent.admit("k", "A", memory.vote("task", {"a": "A", "b": "A"}))
    vote = memory.vote("task", {"a": "A", "c": "A", "d": "A"})
    assert agent.admit("k", vote.answer, vote).lineages == 3
    assert agent.status("k").stale == pytest.approx(1 - vote.confidence, abs=1e-5)


def test_the_example_keeps_its_briefing_mostly_true(tmp_path):
    example = runpy.run_path(ROOT / "docs/examples/keep_briefing.py")
    kept, neglected = (example["run"](tmp_path / str(budget), budget)[1] for budget in (12, 0))
    assert kept > neglected + 0.25
