"""Wherever a command raises, the object still equals what its store replays to."""

import copy
import functools
import shutil
import sys
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from sigmamem_jax import InputError, Revalidator, SigmaMem
from sigmamem_jax.service.store import BriefingStore, Store
from sigmamem_jax.storage import arrays
from tests import servers
from tests.marks import slow
from tests.worlds import PEERS

TASK = {"task": "task"}
OF_MEMORY = {
    "/route": TASK | {"top": 2, "costs": {"a": 1.0}},
    "/vote": TASK | {"answers": {"a": 1, "b": 2}},
    "/cascade": TASK | {"answers": {"a": 1}},
    "/feedback": {"id": "0-", "labels": {"a": 0.5, "b": True}, "costs": {"a": 2}, "revise": True},
    "/peers/add": {"name": "e"},
    "/peers/update": {"name": "a", "cost": 3.0},
    "/peers/rename": {"name": "a", "new_name": "z"},
    "/peers/remove": {"name": "d"},
    "/budget": {"budget": 2.0},
    "/baseline": {"peer": "b"},
}
OF_BRIEFING = {
    "/add": {"name": "host", "text": "here"},
    "/admit": {"name": "port", "text": "81", "sources": [{"name": "a", "reliability": 0.99}]},
    "/repair": {"item": "port", "text": "82"},
    "/retire": {"item": "port"},
    "/use": {"name": "port"},
    "/receipt": {"name": "port", "stale": True},
    "/step": {"reward": 0.0},
    "/next": {},
    "/task": {"items": ["port"], "reward": 1.0},
    "/touched": {"atoms": ["port"]},
    "/report": {"check": 1, "stale": True},
    "/release": {"check": 1},
    "/budget": {"budget": 6.0},
}
STATEFUL = ("sigmamem_jax/online/", "sigmamem_jax/briefing/", "sigmamem_jax/service/")


class InjectedError(Exception):
    pass


@contextmanager
def at_each_line(visit):
    def trace(frame, event, _):
        if not any(part in frame.f_code.co_filename for part in STATEFUL):
            return None
        if event == "line":
            visit((frame.f_code.co_filename, frame.f_lineno))
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """For each kind: a folder, and a valid request for each command."""
    folder = tmp_path_factory.mktemp("stores")
    memory = SigmaMem(PEERS, budget=3)
    first = memory.route("task").id
    memory.feedback(first, {"a": True})
    memory.route("task")
    memory.save(folder / "Store")
    facts = Revalidator(12, drift=0.05)
    for name in ("port", "user"):
        facts.add(name, "80")
    while not facts.next_check():
        facts.step(reward=all([facts.use("port"), facts.use("user")]))
    facts.save(folder / "BriefingStore")
    requests = OF_MEMORY | {"/feedback": OF_MEMORY["/feedback"] | {"id": first}}
    return {
        Store: (folder / "Store", requests),
        BriefingStore: (folder / "BriefingStore", OF_BRIEFING),
    }


def test_every_command_is_listed():
    assert set(OF_MEMORY) == set(Store.requests) and set(OF_BRIEFING) == set(BriefingStore.requests)


def assert_agrees(store):
    store.commit()
    replayed = type(store)(store.folder)
    assert store.position.applied == replayed.position.applied
    np.testing.assert_equal(tuple(store._snapshot()), tuple(replayed._snapshot()))


COMMANDS = [(Store, path) for path in OF_MEMORY] + [(BriefingStore, path) for path in OF_BRIEFING]
QUICK = [(Store, "/feedback"), (BriefingStore, "/report")]


@pytest.mark.parametrize(
    "command",
    [*QUICK, *slow(*(command for command in COMMANDS if command not in QUICK))],
    ids=lambda command: command[0].__name__ + command[1],
)
def test_raising_at_any_line_leaves_object_and_journal_agreed(
    command, stores, tmp_path, monkeypatch
):
    kind, path = command
    source, requests = stores[kind]
    request = kind.requests[path].of(requests[path])
    read = functools.cache(arrays.read)  # which is most of the time that a load takes
    monkeypatch.setattr(arrays, "read", lambda folder: copy.deepcopy(read(folder)))
    for name in ("compiled", "traced"):
        store = kind(shutil.copytree(source, tmp_path / name))
        lines = {}
        with at_each_line(lines.setdefault):
            store.apply(request, key="key")
    assert len(lines) > 30

    raised = 0
    store = kind(shutil.copytree(source, tmp_path / "store"))
    applied = store.position.applied
    for line in lines:

        def fail(here, line=line):
            if here == line:
                raise InjectedError

        # After a fault in its last lines, the command has counted, and a repeat may be refused.
        # That would leave the remaining lines untried, so the next one starts afresh.
        if store.position.applied > applied:
            store = kind(shutil.copytree(source, tmp_path / f"store-{raised}"))
        with suppress(InputError):
            try:
                with at_each_line(fail):
                    store.apply(request, key=str(line))
            except InjectedError:
                raised += 1
        assert_agrees(store)
    assert raised > 0.9 * len(lines)


@pytest.mark.parametrize(
    ("kind", "path", "fields"),
    [
        (Store, "/route", {"costs": {"z": 1.0}}),
        (Store, "/route", {"max_cost": 0.0, "costs": dict.fromkeys(PEERS, 1.0)}),
        (Store, "/vote", {"join": "0-0"}),
        (Store, "/cascade", {"wrong": ["z"]}),
        (Store, "/feedback", {"release": ["a"]}),
        (Store, "/peers/add", {"name": "a"}),
        (Store, "/peers/update", {"cost": -1.0}),
        (Store, "/peers/rename", {"new_name": "b"}),
        (Store, "/budget", {"give_up": 0.1}),
        (Store, "/baseline", {"max_loss": 2.0}),
        (BriefingStore, "/add", {"cost": 99.0}),
        (BriefingStore, "/admit", {"atoms": [str(atom) for atom in range(99)]}),
        (BriefingStore, "/receipt", {"changed": ["other"]}),
        (BriefingStore, "/step", {"used": ["port", "other"]}),
        (BriefingStore, "/next", {"before": ["port", "other"]}),
        (BriefingStore, "/report", {"changed": ["other"]}),
        (BriefingStore, "/budget", {"budget": 0.1}),
    ],
)
def test_a_refusal_comes_before_any_change(kind, path, fields, stores, tmp_path):
    source, requests = stores[kind]
    store = kind(shutil.copytree(source, tmp_path / "store"))
    with pytest.raises(InputError):
        store.call(path, **requests[path] | fields)
    assert_agrees(store)


def test_a_turn_that_fails_leaves_nothing_for_the_next(stores, tmp_path):
    folder = shutil.copytree(stores[Store][0], tmp_path / "store")
    failing = Store(folder)
    other = Store(folder)
    with pytest.raises(InputError), failing.turn():
        failing.call("/route", task="never acknowledged")
        failing.call("/peers/remove", name="z")
    ids = []
    for store in (other, failing):
        with store.turn():
            ids.append(store.call("/route", task="task")["id"])
    assert SigmaMem.load(folder).pending[1:] == ids
    assert_agrees(failing)


def test_a_server_goes_on_after_a_command_has_failed(stores, tmp_path, monkeypatch):
    folder = shutil.copytree(stores[Store][0], tmp_path / "store")
    with servers.serving(folder) as http:
        everyone = http.post("/route", json=TASK | {"top": 2**64 - 1}).json()
        assert sorted(everyone["peers"]) == PEERS
        with monkeypatch.context() as patched:
            patched.setattr(Store.requests["/route"], "reply", lambda *_: 1 / 0)
            failed = http.post("/route", json=TASK, headers={"connection": "close"})
        assert failed.status_code == 500
        made = http.post("/route", json=TASK).json()
        assert SigmaMem.load(folder).pending[1:] == [everyone["id"], made["id"]]
        assert_agrees(http.store)
