"""`sigmamem serve`, through HTTP."""

import json
import logging
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sigmamem_jax import InputError, Revalidator, SigmaMem
from sigmamem_jax.errors import ConflictError, UnknownDecisionError
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.service import Client, dispatcher, guard, server
from tests import servers, worlds
from tests.worlds import PEERS


@pytest.fixture
def http(tmp_path):
    SigmaMem(PEERS).save(tmp_path / "store")
    with servers.serving(tmp_path / "store") as client:
        yield client


@pytest.fixture(scope="module")
def unchanging(tmp_path_factory):
    SigmaMem(PEERS).save(folder := tmp_path_factory.mktemp("store"))
    with servers.serving(folder) as client:
        yield client


def test_it_decides_as_the_object_does_and_its_log_can_be_evaluated(http):
    client, memory = Client(http.url), SigmaMem(PEERS)
    for record in worlds.LOG[:50]:
        made, expected = client.route(record["task"]), memory.route(record["task"])
        assert (made.id, made.peer, made.confidence) == (
            expected.id,
            expected.peer,
            expected.confidence,
        )
        label = record["peers"][made.peer]["correct"]
        assert client.feedback(made.id, label) == memory.feedback(made.id, label) == 1
    assert client.cascade("task", {"a": 1}).ask == memory.cascade("task", {"a": 1}).ask
    assert (
        client.vote("task", {"a": 1, "b": 2}).answer == memory.vote("task", {"a": 1, "b": 2}).answer
    )
    assert client.summary() == json.loads(json.dumps(memory.summary()))
    with pytest.raises(UnknownDecisionError):
        client.feedback("0-0", True)
    assert (
        "off_policy"
        in evaluate([*map(json.loads, http.get("/log").text.splitlines())], rules="route").summary()
    )


def test_a_retry_gets_the_first_reply_even_after_a_restart(tmp_path):
    SigmaMem(PEERS).save(tmp_path)
    body, key, replies = {"task": "t", "answers": {"a": "x"}}, {"Idempotency-Key": "k"}, []
    for _ in range(2):
        with servers.serving(tmp_path) as http:
            replies += [http.post("/vote", json=body, headers=key).json() for _ in range(2)]
            assert http.post("/vote", json=body | {"task": "u"}, headers=key).status_code == 422
    assert replies == replies[:1] * 4 and SigmaMem.load(tmp_path).events == 1


def test_other_writers_are_refused_and_readers_are_not(http, sigmamem):
    http.post("/route", json={"task": "t"})
    with pytest.raises(ConflictError, match="a server owns"), servers.serving("store"):
        pass
    with pytest.raises(ConflictError, match="a server owns"):
        SigmaMem.load("store").save("store", overwrite=True)
    assert "a server owns" in sigmamem("route store t")[2]
    assert json.loads(sigmamem("inspect store --json")[1])["events"] == 1


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/route", "{", 422, "the body"),
        ("/route", "[" * 100_000, 422, "nested"),
        ("/route", b"\xff", 422, "UTF-8"),
        ("/route", '{"task": "t", "tpo": 2}', 422, "no field 'tpo'"),
        ("/route", '{"task": "t", "top": "2"}', 422, "number of peers"),
        ("/route", '{"task": "t", "available": []}', 409, "no peer is available"),
        ("/route", '{"vector": [1, NaN]}', 422, "vectors"),
        ("/feedback", '{"id": "0-0", "labels": true}', 404, "no decision"),
        ("/vote", '{"task": "t", "answers": {"\\ud800": 1}}', 422, "no peer"),
        ("/peers/remove", '{"name": "z"}', 422, "no peer"),
        ("/nowhere", "{}", 404, "/docs"),
        ("/route", " " * (guard.MAX_BODY + 1), 413, "4 MB"),
    ],
    ids=range(12),
)
def test_bad_input_gets_its_cause_and_changes_nothing(unchanging, path, body, status, cause):
    reply = unchanging.post(path, content=body, headers={"content-type": "application/json"})
    assert (reply.status_code, cause in reply.json()["error"]["message"]) == (status, True)
    assert unchanging.store.position.applied == 0 and unchanging.store.held.encoder is None


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "http://page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "page.example", "origin": "http://page.example"}, 403),
        ({"content-type": "text/plain"}, 415),
    ],
)
def test_a_web_page_cannot_call_it(unchanging, headers, status):
    assert unchanging.post("/route", json={"task": "t"}, headers=headers).status_code == status


def test_a_full_queue_is_refused_at_once(unchanging, monkeypatch):
    monkeypatch.setattr(guard, "MAX_IN_FLIGHT", 1)
    with socket.create_connection((unchanging.base_url.host, unchanging.base_url.port)) as slow:
        slow.sendall(
            b"POST /route HTTP/1.1\r\nHost: localhost\r\n"
            b"Content-Type: application/json\r\nContent-Length: 9\r\n\r\n"
        )
        assert 429 in [unchanging.get("/healthz").status_code for _ in range(20)]


def test_another_address_needs_a_token_which_every_route_then_asks_for(tmp_path, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(InputError, match="needs a token"):
        patched.delattr(socket, "create_server")  # so that nothing listens if this guard fails
        server.listen("0.0.0.0", 0, None)
    with servers.serving(tmp_path, token="x" * 16) as http:
        assert [http.get(path).status_code for path in ("/", "/metrics", "/healthz")] == [
            401,
            401,
            200,
        ]
        assert http.get("/", auth=("", "x" * 16)).status_code == 200
        assert Client(http.url, "x" * 16).peers == ()
        with pytest.raises(InputError, match="token"):
            Client(http.url, "y" * 16).summary()


def test_names_stay_text_in_the_page_and_the_metrics(http):
    name = '<script>"\n\ud800'
    Client(http.url).call("/peers/rename", name="a", new_name=name)
    Client(http.url).route("t", available=[name])
    assert "&lt;script&gt;" in http.get("/").text and "<script>" not in http.get("/").text
    families = {one.name: one for one in text_string_to_metric_families(http.get("/metrics").text)}
    assert families["sigmamem_routes"].samples[0].labels == {"peer": '<script>"\\n\\ud800'}


def test_a_full_disk_gives_503_and_loses_nothing_acknowledged(http):
    database = http.store.journal._held
    database.execute("PRAGMA max_page_count = 4")  # SQLite then fails as it does on a full disk
    replies = [http.post("/route", json={"task": f"task {t}"}) for t in range(100)]
    ids = [reply.json()["id"] for reply in replies if reply.status_code == 200]
    assert ids and replies[-1].status_code == http.get("/healthz").status_code == 503
    assert SigmaMem.load(http.store.folder).pending == ids
    database.execute("PRAGMA max_page_count = 100000")
    made = http.post("/route", json={"task": "again"}).json()
    assert SigmaMem.load(http.store.folder).pending[-1] == made["id"]


def test_snapshots_trim_the_journal_while_requests_go_on(http, monkeypatch):
    monkeypatch.setattr(dispatcher, "SNAPSHOT_ENTRIES", 20)
    for t in range(2000):
        http.post("/route", json={"task": f"task {t}"})
        if http.store.position.saved:
            break
    assert SigmaMem.load(http.store.folder).events == t + 1 > len(http.store.journal.unchecked(0))


@pytest.mark.slow
def test_nothing_is_compiled_where_requests_wait(tmp_path, caplog):
    SigmaMem(PEERS[:3], rank=5, baseline="a").save(tmp_path)  # a rank that no other test compiles
    with servers.serving(tmp_path) as http, caplog.at_level(logging.DEBUG, "jax._src.dispatch"):
        client, ids = Client(http.url), []
        for t, record in enumerate(worlds.LOG[:70]):
            if t == 20:
                client.call("/peers/add", name="d", cost=2)
                client.call("/budget", budget=1)
            ids.append(client.route(record["task"]).id)
            client.feedback(ids[t // 2], {"b": True}, costs={"c": 1})
            client.cascade("t", {"a": 1})
        client.vote("t", {"a": 1}), client.summary()
    threads = {one.threadName for one in caplog.records if "XLA compilation" in one.getMessage()}
    assert threads and all(name.startswith("asyncio") for name in threads)


@pytest.mark.slow
def test_schemathesis_finds_no_fault(http, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,"
    checks += "response_schema_conformance,negative_data_rejection"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{http.url}/openapi.json"]
    command += ["--request-timeout", "120"]
    options = f"--checks {checks} --max-examples 10 --seed 0 --phases coverage,fuzzing"
    done = subprocess.run(
        [*command, *options.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:]
    assert SigmaMem.load(http.store.folder).summary() == http.store.held.summary()


def under_kills(folder, work):
    """What eight clients were acknowledged, while their server was killed and started again.

    `SIGMAMEM_KILLS=200` runs it at length. The last stop, by SIGTERM, takes a snapshot.
    """
    process, url = servers.started(folder, "--port", "0")
    stop = threading.Event()
    rng = random.Random(0)
    acknowledged = []

    def load(worker):
        client = Client(url)
        client._waits = [0.05] * 2400  # to outlast a restart
        for t in range(10**5):
            acknowledged.append(work(client, f"task {worker} {t}"))
            if stop.is_set():
                break

    try:
        with ThreadPoolExecutor(8) as pool:
            workers = [pool.submit(load, worker) for worker in range(8)]
            try:
                for _ in range(int(os.environ.get("SIGMAMEM_KILLS", 2))):
                    time.sleep(rng.uniform(0.1, 0.4))
                    process.kill()
                    process.wait()
                    process, _ = servers.started(folder, "--port", url.rpartition(":")[2])
            finally:
                stop.set()
        assert [worker.result() for worker in workers] == [None] * 8
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    finally:
        process.kill()
    store = server.open_store(folder, None, {})
    assert store.position.saved == store.position.applied == 2 * len(acknowledged) > 0
    return store.held, acknowledged


@pytest.mark.slow
def test_kills_of_a_memory_lose_nothing_acknowledged_and_count_nothing_twice(tmp_path):
    def route_and_grade(client, task):
        made = client.route(task)
        assert client.feedback(made.id, {"a": True}) == 1
        return made.id

    SigmaMem(PEERS, feedback="full", max_pending=10**6).save(tmp_path)
    memory, ids = under_kills(tmp_path, route_and_grade)
    ids.sort(key=lambda id: int(id.split("-")[0]))
    assert [event["id"] for event in memory.log()] == ids
    assert memory.pending == []


@pytest.mark.slow
def test_kills_of_a_briefing_lose_nothing_acknowledged_and_count_nothing_twice(tmp_path):
    def repair_and_step(client, text):
        version = client.call("/repair", item="port", text=text)["version"]
        client.call("/step", reward=1.0)
        return version, text

    facts = Revalidator(12)
    facts.add("port", "80")
    facts.save(tmp_path)
    facts, versions = under_kills(tmp_path, repair_and_step)
    written = [(one.version, one.text) for one in facts.history("port") if one.text]
    assert written[1:] == sorted(versions) and facts.steps == len(versions)
