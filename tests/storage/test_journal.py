"""A store's journal: what is replayed, what is kept out of it, and who may write."""

import shutil

import numpy as np
import pytest

from sigmamem_jax import SigmaMem
from sigmamem_jax.errors import ConflictError, UnknownDecisionError
from sigmamem_jax.service.store import Store
from sigmamem_jax.storage import formats
from tests import worlds
from tests.paths import FIXTURES
from tests.worlds import PEERS


def work(store, records):
    """Every kind of command."""
    with store.turn():
        for t, record in enumerate(records):
            task, answers = record["task"], worlds.answers_of(record)
            made = store.call("/route", task=task, costs={"a": 1.5})
            store.call(("/vote", "/cascade")[t % 2], task=task, answers=answers, join=made["id"])
            store.call("/feedback", id=made["id"], labels=worlds.labels_of(record), costs={"b": 2})
        store.call("/feedback", id=made["id"], labels={"a": 0.5}, revise=True)
        store.call("/budget", budget=2.5)
        store.call("/baseline", peer="c")


def estimates(memory):
    return [dict(made.estimates) for made in memory.route_many(["d0w1", "d1w2", "d2w3"])]


@pytest.mark.parametrize("keep_text", [True, False])
def test_a_replay_decides_as_a_process_that_never_stopped(tmp_path, keep_text):
    SigmaMem(PEERS, keep_text=keep_text, budget=3).save(tmp_path)
    manifest, store = (tmp_path / "sigmamem.json").read_text(), Store(tmp_path)
    work(store, worlds.LOG[:40])
    assert (tmp_path / "sigmamem.json").read_text() == manifest  # no snapshot was needed
    assert estimates(SigmaMem.load(tmp_path)) == estimates(store.held)


def test_no_text_is_kept_if_none_is_wanted(tmp_path):
    SigmaMem(PEERS, keep_text=False).save(tmp_path)
    store = Store(tmp_path)
    request = store.requests["/vote"].of({"task": "secret", "answers": {"a": "secret too"}})
    with store.turn():
        assert [store.apply(request, key="secret")["answer"] for _ in "12"] == ["secret too"] * 2
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"secret" in path.read_bytes() for path in files)
    assert SigmaMem.load(tmp_path).events == 1


def test_a_save_loses_no_entry_that_it_has_not_seen(tmp_path):
    SigmaMem(PEERS).save(tmp_path)
    stale, store = SigmaMem.load(tmp_path), Store(tmp_path)
    with store.turn():
        made = store.call("/route", task="task")
    with pytest.raises(ConflictError):
        stale.save(tmp_path)
    with pytest.warns(match="already held data"):
        SigmaMem(["other"]).save(tmp_path)
    assert SigmaMem.load(tmp_path).events == 0
    assert SigmaMem.load(next(tmp_path.glob("replaced-*"))).pending == [made["id"]]


def test_writers_take_turns_across_a_snapshot(tmp_path):
    SigmaMem(PEERS).save(tmp_path)
    stores = Store(tmp_path), Store(tmp_path)
    for t in range(6):
        with stores[t % 2].turn():
            assert stores[t % 2].call("/route", task="task")["id"].startswith(f"{t}-")
            if t == 2:
                stores[0].snapshot()
    assert [entry.number for entry in stores[1].journal.unchecked(0)] == [4, 5, 6]


def test_decisions_expire_by_time_and_not_by_number(tmp_path, monkeypatch):
    now = 1e9
    monkeypatch.setattr("sigmamem_jax.online.window.time.time", lambda: now)
    SigmaMem(PEERS, max_pending=2, pending_seconds=60).save(tmp_path)
    store = Store(tmp_path)
    with store.turn():
        ids = [store.call("/route", task=f"task {t}")["id"] for t in range(5)]
        now += 59
        store.call("/feedback", id=ids[0], labels=True)
    now += 2
    memory = SigmaMem.load(tmp_path)  # which replays the feedback at its own time
    assert memory.pending == [] and sum(s.evidence for s in memory.standings().values()) > 0.9
    with pytest.raises(UnknownDecisionError, match="60 seconds"):
        memory.feedback(ids[1], True)


def test_version_1_takes_commands_and_becomes_the_current_version(tmp_path):
    folder = shutil.copytree(FIXTURES / "memory-v1", tmp_path / "store")
    store = Store(folder)
    for id in store.held.pending:
        with store.turn():
            store.call("/feedback", id=id, labels={"a": True})
    assert f'"version": {formats.MEMORY.version}' in (folder / "sigmamem.json").read_text()
    assert SigmaMem.load(folder).summary() == store.held.summary()


def test_version_2_still_opens_with_its_journal(tmp_path):
    memory = SigmaMem.load(shutil.copytree(FIXTURES / "memory-v2", tmp_path / "store"))
    assert (memory.events, memory.settings.baseline, len(memory.pending)) == (12, "b", 1)
    found = [one.probability for _, one in sorted(memory.explain(np.eye(8)[0]).items())]
    assert found == pytest.approx([0.41629, 0.80475], abs=1e-4)
