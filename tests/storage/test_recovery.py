"""A journal that is lost or altered is an error, and a backup brings back one whole moment."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from sigmamem_jax import InputError, Revalidator, SigmaMem
from sigmamem_jax.errors import ConflictError, UnknownDecisionError
from sigmamem_jax.service import server
from sigmamem_jax.service.store import BriefingStore, DisplacedError, Store
from tests import servers
from tests.paths import FIXTURES
from tests.worlds import PEERS


def graded(folder, count):
    """The ids of so many routes of one task, each with its label."""
    store = Store(folder)
    ids = []
    with store.turn():
        for _ in range(count):
            ids.append(store.call("/route", task="task")["id"])
            store.call("/feedback", id=ids[-1], labels=True)
    return ids


@pytest.fixture
def store(tmp_path):
    SigmaMem(PEERS).save(tmp_path / "store")
    graded(tmp_path / "store", 5)
    return tmp_path / "store"


def journal_of(folder):
    [path] = folder.glob("journal-*.sqlite")
    return path


def edit(statement):
    def run(path):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)

    return run


@pytest.mark.parametrize(
    ("harm", "cause", "events", "listed"),
    [
        (lambda path: path.unlink(), "is missing", 0, 0),
        (lambda path: path.write_bytes(b""), "emptied", 0, 0),
        (lambda path: path.write_bytes(b"text" * 999), "not a database", 0, 0),
        (edit("DELETE FROM entries"), "head says 10", 0, 0),
        (edit("DELETE FROM entries WHERE number > 6"), "ends at entry 6", 3, 0),
        (edit("DELETE FROM entries WHERE number = 5"), "entry 5 is missing", 2, 5),
        (edit("DELETE FROM head"), "emptied", 0, 10),
        (
            edit("UPDATE entries SET command = replace(command, 'true', 'false') WHERE number = 8"),
            "entry 8 has been altered",
            4,
            3,
        ),
    ],
    ids=["deleted", "emptied", "overwritten", "no rows", "cut", "gap", "no head", "label"],
)
def test_harm_is_named_and_all_before_it_is_recovered(harm, cause, events, listed, store, sigmamem):
    path = journal_of(store)
    harm(path)
    with pytest.raises(InputError, match=rf"{path.name}: .*{cause}.*sigmamem recover"):
        SigmaMem.load(store)
    code, out, _ = sigmamem("recover store --json")
    assert code == 0 and sum(json.loads(out)["lost"]["commands"].values()) == listed
    assert SigmaMem.load(store).events == events
    with pytest.raises(InputError, match=cause):  # the evidence is kept
        SigmaMem.load(json.loads(out)["set_aside"])
    assert json.loads(sigmamem("recover store --json")[1])["lost"] is None


def test_an_entry_that_cannot_be_run_is_cut_from_a_version_1_journal(tmp_path, sigmamem):
    store = shutil.copytree(FIXTURES / "memory-v2", tmp_path / "store")
    before = SigmaMem.load(store).summary()
    command = json.dumps({"method": "feedback", "arguments": {"id": "9-0", "labels": 1}, "time": 0})
    row = f"SELECT max(number) + 1, '{command}', NULL, NULL FROM entries"
    edit(f"INSERT INTO entries {row}")(journal_of(store))
    assert "sigmamem recover" in sigmamem("inspect store")[2]
    assert "since 1970-01-01 00:00:00 UTC: 1 feedback." in sigmamem("recover store")[1]
    assert SigmaMem.load(store).summary() == before


@pytest.mark.parametrize("restoring", ["recover", "copy"])
def test_a_backup_of_a_served_store_comes_back_without_what_followed(restoring, store, sigmamem):
    with servers.serving(store) as http:
        kept = http.post("/route", json={"task": "task"}).json()["id"]
        assert sigmamem("backup store copy")[0] == 0
        summary = http.get("/summary").json()
        assert "a server owns" in sigmamem("recover store --from copy")[2]
        lost = {http.post("/route", json={"task": "task"}).json()["id"] for _ in range(3)}
    assert "a store there already" in sigmamem("backup store copy")[2]

    for _ in range(2):  # ids must differ between two restorations too
        if restoring == "copy":
            shutil.copytree("copy", store, dirs_exist_ok=True)
        else:
            assert "What it held before is in" in sigmamem("recover store --from copy")[1]
        assert json.loads(json.dumps(SigmaMem.load(store).summary())) == summary
        new = graded(store, 1) + graded(store, 2)
        assert not lost & set(new)
        memory = SigmaMem.load(store)
        assert [event["id"] for event in memory.log()][-4:] == [kept, *new]
        with pytest.raises(UnknownDecisionError):
            memory.feedback(min(lost), True)
        lost |= set(new)


def test_a_plain_copy_is_not_replayed_with_the_log_of_a_later_crash(store, tmp_path):
    shutil.copytree(store, tmp_path / "copy")
    with servers.serving(store) as http:
        http.post("/route", json={"task": "task"})
        crashed = shutil.copytree(store, tmp_path / "crashed")
    assert list(crashed.glob("*-wal")) and SigmaMem.load(store).events == 6
    shutil.copytree(tmp_path / "copy", crashed, dirs_exist_ok=True)
    assert SigmaMem.load(crashed).events == 5


def test_a_restored_briefing_gives_no_lost_checks_number_again(tmp_path, sigmamem):
    def sent(folder):
        store = BriefingStore(folder)
        with store.turn():
            while not (check := store.call("/next", before=["port"])["check"]):
                store.call("/use", name="port")
                store.call("/step", reward=1.0)
        return check["number"]

    facts = Revalidator(12, drift=0.05)
    facts.add("port", "80")
    facts.save("store")
    assert sigmamem("backup store copy")[0] == 0
    lost = sent("store")
    assert sigmamem("recover store --from copy")[0] == 0
    new = sent("store")
    assert new != lost and [check.number for check in Revalidator.load("store").pending] == [new]
    assert "no longer waits" in sigmamem(f"errand report store {lost} stale")[1]


@pytest.mark.parametrize("kind", [SigmaMem, Revalidator])
def test_open_is_refused_before_its_block_begins(kind, tmp_path):
    kind().save(tmp_path)
    with servers.serving(tmp_path), pytest.raises(ConflictError), kind.open(tmp_path):
        pytest.fail("the block's work would be lost")


def test_a_store_that_is_moved_stops_its_server_and_keeps_what_was_acknowledged(store, tmp_path):
    with pytest.raises(DisplacedError, match="moved"), servers.serving(store) as http:
        kept = http.post("/route", json={"task": "task"}).json()["id"]
        store.rename(tmp_path / "moved")
        assert http.post("/route", json={"task": "task"}).status_code == 503
        http.thread.join(60)
    assert not store.exists() and kept in SigmaMem.load(tmp_path / "moved").pending


def test_an_idle_server_stops_when_a_backup_is_copied_over_its_store(store, sigmamem):
    sigmamem("backup store copy")
    with pytest.raises(DisplacedError, match="replaced"), servers.serving(store) as http:
        http.post("/route", json={"task": "task"})
        shutil.copytree("copy", store, dirs_exist_ok=True)
        http.thread.join(60)
    assert server.open_store(store, None, {}).held.events == 5
