import runpy
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sigmamem_jax import InputError, Revalidator, SigmaMem
from sigmamem_jax.briefing import Source, saving
from tests import worlds
from tests.paths import ROOT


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
        agent.step(used=agent.items)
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


@pytest.mark.slow
def test_the_example_keeps_its_briefing_mostly_true(tmp_path):
    example = runpy.run_path(ROOT / "docs/examples/keep_briefing.py")
    kept, neglected = (example["run"](tmp_path / str(budget), budget) for budget in (12, 0))
    assert kept[1] > neglected[1] + 0.25 and kept[2] > 0.3


def live_through(agent, steps, needs, truth, reward):
    """The steps at which it bought checks."""
    bought = []
    for step in steps:
        while check := agent.next_check(before=needs(step)):
            bought.append(step)
            if check.grade == "repair":
                agent.repair(check, truth(check.item, step))
            else:
                agent.report(check, stale=agent.status(check.item).text != truth(check.item, step))
        agent.step(reward(all([agent.use(name) == truth(name, step) for name in needs(step)])))  # noqa: C419
    return np.array(bought)


REWARDS = {"true": float, "none": lambda _: None, "meaningless": lambda _: 1.0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("facts", "at_once", "budget", "reward"),
    [
        (1, 1, None, "true"),
        (1, 1, 12, "none"),
        (1, 1, None, "meaningless"),
        (26, 1, None, "true"),
        (26, 26, None, "none"),
    ],
)
def test_it_stops_checking_what_never_changes_and_still_catches_a_change(
    facts, at_once, budget, reward
):
    agent = Revalidator(budget)
    for n in range(facts):
        agent.add(f"i{n}", "0")

    def needs(step):
        return [f"i{(step + n) % facts}" for n in range(at_once)]

    def truth(name, step):
        return str(max(step - 1450, 0) // 50 if name == "i0" else 0)

    bought = live_through(agent, range(1500), needs, truth, REWARDS[reward])
    # Among 26 facts, each one's first routine check is due only after 2,080 steps.
    assert len(bought) > 0 or (facts, reward) == (26, "true")
    assert (bought >= 1000).sum() < 10
    if at_once == 1:
        live_through(agent, range(1500, 1900), needs, truth, REWARDS[reward])
        assert agent.status("i0").version > (3 if facts == 1 else 1)


def test_a_failed_task_raises_doubt_only_of_what_its_own_agent_was_served():
    agent = filled()
    for _ in range(5):
        agent.step(1)
    agent.use("i0"), agent.use("i2"), agent.use("i4")
    agent.repair("i4", "seen since")
    agent.step(0, used=["i0", "i4"])
    agent.step(1, used=["i2"])
    failed, worked, mended = (agent.status(name).stale for name in ("i0", "i2", "i4"))
    assert failed > 0.1 > 0.06 > worked and mended < 0.03


def test_facts_age_by_the_wall_clock_and_not_by_the_number_of_agents(monkeypatch, tmp_path):
    monkeypatch.setattr(time, "time", lambda: now)
    now = 1e9
    agent = Revalidator(drift=0.01, step_seconds=3600)
    agent.add("usual", "x"), agent.add("slow", "x", drift=0.001), agent.add("fixed", "x", drift=0)
    for _ in range(80):
        agent.step(used=["usual"])
    assert agent.status("usual").stale == 0
    agent.save(tmp_path)
    now, before = now + 48.5 * 3600, contents(agent)
    for one in (agent, Revalidator.load(tmp_path)):
        found = [status["stale"] for status in one.summary()["items"].values()]
        assert found == pytest.approx([1 - 0.99**48, 1 - 0.999**48, 0], abs=1e-5)
    with pytest.raises(InputError):
        agent.use("missing")
    np.testing.assert_equal(contents(agent), before)
    assert agent.next_check(["usual"]).item == "usual"


def test_a_released_check_is_refunded_and_the_budget_can_change():
    agent = Revalidator(2, drift=0.05)
    agent.add("a", "x")
    while not (check := agent.next_check()):
        agent.step(used=["a"])
    agent.step()
    assert agent.summary()["budget_left"] == 1
    agent.release(check), agent.release(check)
    assert (agent.summary()["budget_left"], agent.pending, agent.next_check()) == (2, [], None)
    agent.step(), agent.set_budget(0)
    assert agent.next_check() is None
    with pytest.raises(InputError, match="never fits"):
        agent.set_budget(0.5)
    agent.set_budget(None)
    assert agent.next_check().item == "a" and agent.summary()["budget_left"] is None


def run_of(name):
    return [Source(name, 0.95, kind="test run")]


def test_a_claim_is_weighed_against_what_it_would_replace():
    agent, pair = Revalidator(trusted=["test run"]), [Source("a", 0.9), Source("b", 0.9)]
    assert agent.admit("port", "80", pair) and agent.admit("port", "81", run_of("run 1"))
    assert not agent.admit("port", "82", [Source("c", 0.62), Source("d", 0.62)])
    assert "superseded" in agent.admit("port", "80", pair).why
    assert agent.admit("port", "83", run_of("run 2"))
    assert not agent.admit("port", "81", run_of("run 1"))
    assert agent.admit("port", "81", run_of("run 1"), version=3)
    assert agent.admit("port", "83", run_of("run 1")) and agent.admit("port", "81", run_of("run 1"))

    assert agent.admit("port", "81", [Source("e", 0.7), Source("f", 0.7)])
    assert (agent.status("port").version, agent.status("port").stale < 0.05) == (6, True)
    assert not agent.admit("port", "81", [Source("run 3", 0.95, kind="test run", asserts=False)])
    assert not agent.admit("port", "81", [Source("g", 0.9), Source("h", 0.9)])
    assert agent.use("port") is None
    cited = [(entry.event, entry.sources) for entry in agent.history("port") if entry.sources]
    assert cited[0] == ("added", ("a", "b")) and cited[-1] == ("denied", ("run 3",))
    assert agent.admit("port", "81", run_of("run 4")) and agent.use("port") == "81"


def test_support_adds_up_over_calls_and_restarts_and_fades(tmp_path):
    agent = Revalidator(drift=0.1)
    for name in ("a", "a", "its copy"):
        assert not agent.admit("port", "80", [Source(name, 0.8, "family")])
    assert not agent.admit("host", "x", [Source("a", 0.8)])
    assert agent.summary()["unconfirmed"]["port"] == {"80": ["a", "its copy"]}
    agent.save(tmp_path)
    agent = Revalidator.load(tmp_path)
    assert agent.admit("port", "80", [Source("b", 0.6)]).confidence == pytest.approx(6 / 7)
    for _ in range(50):
        agent.step()
    assert not agent.admit("host", "x", [Source("b", 0.8)])
