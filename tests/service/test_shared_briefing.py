"""A briefing through the commands, the server and MCP; and Focus, which fills it."""

import asyncio
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from sigmamem_jax import Revalidator
from sigmamem_jax.briefing import Focus
from sigmamem_jax.cli import briefing as cli_briefing
from sigmamem_jax.service.briefing_requests import OF_BRIEFING
from sigmamem_jax.service.store import BriefingStore
from tests.briefing.test_revalidator import contents
from tests.paths import FIXTURES, ROOT
from tests.servers import serving


def test_the_commands_find_and_mend_a_stale_fact(sigmamem):
    assert sigmamem("errand init b --budget 12")[0] == 0
    assert sigmamem(["errand", "add", "b", "port", "[red]80\x1b", "--drift", "0.02"])[0] == 0
    for _ in range(16):
        assert "\x1b" not in sigmamem("errand use b port")[1]
    check = json.loads(sigmamem("errand next b --before port --json")[1])["check"]
    assert sigmamem(f"errand report b {check['number']} stale --text 90")[0] == 0
    assert "no longer waits" in sigmamem(f"errand report b {check['number']} valid")[1]
    assert sigmamem("errand use b port")[1] == "90\n"
    assert json.loads(sigmamem("errand show b --json")[1])["budget_left"] == 11
    assert "[red]80" in sigmamem("errand show b port")[1] and "90" in sigmamem("inspect b")[1]
    for line, message in [
        ("report b 7 valid", "no check 7"),
        ("use b host", "no item"),
        ("show nowhere", "nowhere"),
    ]:
        code, _, err = sigmamem(f"errand {line}")
        assert code == 2 and message in err


def test_a_journal_replays_to_the_same_state_whenever_it_is_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: now)
    now = 1e9
    Revalidator(6, drift=0.02, step_seconds=60).save(tmp_path)
    store = BriefingStore(tmp_path)
    with store.turn():
        for name in "ab":
            store.call("/admit", name="k", text="x", sources=[{"name": name, "reliability": 0.9}])
        for step in range(120):
            now += 45
            store.held.summary(), store.call("/use", name="k")
            if check := store.call("/next")["check"]:
                store.call("/report", check=check["number"], stale=False)
            store.call("/step", reward=step % 3 / 2)
    now += 1e5
    assert store.held.summary()["checks"] > 0
    np.testing.assert_equal(contents(Revalidator.load(tmp_path)), contents(store.held))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_stored_version_takes_commands(version, tmp_path):
    store = BriefingStore(shutil.copytree(FIXTURES / f"briefing-v{version}", tmp_path / "b"))
    with store.turn():
        store.call("/admit", name="host", text="x", sources=[{"name": "b", "reliability": 0.9}])
    loaded = Revalidator.load(tmp_path / "b")
    assert loaded.status("i0").version == 2
    if version == 1:
        assert loaded.summary()["unconfirmed"] == {"host": {"x": ["b"]}}
    else:  # whose journal holds the first source's word
        assert loaded.history("host")[0].sources == ("a", "b")
    if version == 3:  # which was restored from a backup, and then sent a check
        assert loaded.pending[-1].number == 1798558946624615


@pytest.mark.parametrize(
    ("fixture", "checks", "items"),
    [
        (
            "briefing-v2-checks",
            12,
            [(3, 0.187), (1, 1.0), (1, 0.8059), (2, 0.8414), (2, 0.8831), (1, 0.8929)],
        ),
        (
            "briefing-v4",
            12,
            [(2, 1.0), (2, 0.1235), (1, 0.8007), (2, 1.0), (2, 0.9875), (1, 0.8389)],
        ),
    ],
)
def test_a_journal_of_checks_replays_to_what_its_own_release_had(fixture, checks, items, tmp_path):
    store = BriefingStore(shutil.copytree(FIXTURES / fixture, tmp_path / "b"))
    found = store.held.summary()
    assert found["checks"] == checks
    statuses = [(one["version"], one["stale"]) for one in found["items"].values()]
    np.testing.assert_allclose(statuses, items, atol=2e-4)
    with store.turn():
        store.call("/task", items=["i0"], reward=0)
    assert not store.held._registry.is_old
    np.testing.assert_equal(contents(Revalidator.load(tmp_path / "b")), contents(store.held))


def test_one_call_a_task_finds_and_mends_a_change(sigmamem):
    def task(*flags):
        return json.loads(sigmamem(["errand", "task", "b", "port", "--json", *flags])[1])

    sigmamem("errand add b port 80 --atom config.toml")
    replies = [task(), *(task("--reward", "1") for _ in range(12))]
    assert replies == [{"facts": {"port": "80"}, "check": None}] * 13
    assert sigmamem("errand touched b config.toml other.py")[1] == "port\n"
    number = task("--reward", "1")["check"]["number"]
    assert (
        json.loads(sigmamem(f"errand report b {number} stale --text 90 --json")[1])["text"] == "90"
    )
    assert task("--reward", "1")["facts"] == {"port": "90"}
    assert Revalidator.load("b").steps == 14


def test_each_command_takes_the_fields_of_its_route():
    # These commands name a field as their own argument reads best.
    renamed = {"result": "stale", "actions": "budget", "names": "name"}
    for path, request in OF_BRIEFING.items():
        parameters = inspect.signature(getattr(cli_briefing, path[1:])).parameters
        fields = {renamed.get(name, name) for name in parameters} - {"store", "as_json"}
        assert fields == set(request.model_fields), path


@pytest.mark.slow
def test_a_served_briefing_compiles_nothing_on_its_event_loop_as_it_grows(tmp_path):
    compiled_by = []

    def note(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled_by.append(threading.current_thread())

    Revalidator(12).save(tmp_path)
    with serving(tmp_path) as http:
        jax.monitoring.register_event_duration_secs_listener(note)
        for n in range(70):
            http.post(
                "/add",
                json={"name": f"i{n}", "text": "x", "atoms": [*"abcdef"[: n // 12], f"a{n}"]},
            )
            http.post("/touched", json={"atoms": ["a0"]})
            check = http.post("/task", json={"items": ["i0", f"i{n}"], "reward": 0}).json()["check"]
            if check:
                http.post("/report", json={"check": check["number"], "stale": True, "text": "y"})
        assert http.get("/summary").json()["checks"]
        jax.monitoring.unregister_event_duration_listener(note)
    assert compiled_by
    assert http.thread not in compiled_by


def test_agents_share_a_served_briefing(tmp_path):
    Revalidator(12, drift=0.01).save(tmp_path)
    with serving(tmp_path) as http:
        assert http.post("/add", json={"name": "port", "text": "<b>80"}).status_code == 200
        for _ in range(16):
            http.post("/step", json={"used": ["port"]})
        first, second = (http.post("/next", json={}).json()["check"] for _ in range(2))
        assert first["item"] == "port" and second is None
        assert http.post("/report", json={"check": first["number"], "stale": False}).json()[
            "counted"
        ]
        assert (
            http.post("/admit", json={"name": "a", "text": "b", "sources": [{}]}).status_code == 422
        )
        assert http.get("/briefing").json() == {"port": "<b>80"}
        assert "&lt;b&gt;80" in http.get("/").text and "budget_left 11" in http.get("/metrics").text
        assert "/next" in http.get("/openapi.json").json()["paths"]
    assert Revalidator.load(tmp_path).summary()["spent"] == 1


@pytest.mark.slow
def test_the_official_client_calls_the_tools_over_standard_input(tmp_path):
    mcp = pytest.importorskip("mcp")
    line = ["-m", "sigmamem_jax", "errand", "mcp", str(tmp_path / "b")]

    async def talk():
        server = mcp.StdioServerParameters(command=sys.executable, args=line, env=dict(os.environ))
        async with mcp.Client(server) as client:
            assert {"add", "next", "summary"} < {
                tool.name for tool in (await client.list_tools()).tools
            }
            await client.call_tool("add", {"name": "port", "text": "80"})
            return [await client.call_tool("use", {"name": name}) for name in ("port", "host")]

    used, refused = asyncio.run(talk())
    assert json.loads(used.content[0].text) == {"text": "80"}
    assert refused.is_error and "no item 'host'" in refused.content[0].text
    assert Revalidator.load(tmp_path / "b").briefing() == {"port": "80"}


OPENING = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Fix it."}]


def turn(focus, messages, *tools):
    calls = [
        {"id": f"{len(messages)}-{n}", "function": {"name": name, "arguments": json.dumps(given)}}
        for n, (name, given) in enumerate(tools)
    ]
    results = [
        focus.result(c) or {"role": "tool", "tool_call_id": c["id"], "content": "long"}
        for c in calls
    ]
    return [*messages, {"role": "assistant", "tool_calls": calls}, *results]


def test_focus_replaces_a_stretch_with_knowledge_that_drops_a_stale_fact():
    focus = Focus(briefing := Revalidator(), remind_after=2)
    messages = turn(focus, OPENING, ("start_focus", {"goal": "the port"}))
    messages = turn(focus, messages, ("grep", {}), ("cat", {}))
    assert "Reminder" in focus.prompt(messages)[-1]["content"]
    messages = turn(focus, messages, ("complete_focus", {"facts": 3}))
    assert messages[-1]["content"].startswith("Error") and focus.prompt(messages) == messages
    messages = turn(
        focus, messages, ("complete_focus", {"summary": "grepped", "facts": {"port": "80"}})
    )
    system, knowledge, user = focus.prompt(messages)
    assert [system, user] == OPENING and '{"port": "80"}, "notes": ["grepped"]' in knowledge[
        "content"
    ]
    briefing.receipt("port", stale=True)
    assert focus.prompt(messages) == OPENING


@pytest.mark.parametrize("seed", range(20))
def test_focus_never_parts_a_call_from_its_result_nor_drops_what_a_person_wrote(seed):
    rng, focus, messages = np.random.default_rng(seed), Focus(Revalidator(), 3), OPENING
    tools = [
        ("start_focus", {"goal": "g"}),
        ("complete_focus", {"summary": "s"}),
        ("ls", {}),
        ("complete_focus", {}),
    ]
    for step in range(25):
        messages = turn(
            focus, messages, *(tools[i] for i in rng.integers(4, size=rng.integers(1, 4)))
        )
        messages += [{"role": "user", "content": f"and {step}"}] * (rng.random() < 0.2)
        sent, waiting = focus.prompt(messages), []
        for message in sent:
            if message["role"] == "tool":
                waiting.remove(message["tool_call_id"])
            else:
                assert not waiting
                waiting = [call["id"] for call in message.get("tool_calls", ())]
        assert not waiting and sent[0] == OPENING[0]
        assert all(message in sent for message in messages if message["role"] == "user")
    assert len(sent) < len(messages)


def test_the_manuals_hook_tells_a_served_briefing_of_a_renamed_file(tmp_path):
    def git(*words):
        identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
        subprocess.run(["git", *identity, *words], cwd=tmp_path, env=environment, check=True)

    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    facts = Revalidator(12)
    facts.add("login", "It is in auth.py.", atoms=["auth.py"])
    facts.add("port", "80", atoms=["config.toml"])
    facts.save(tmp_path / "facts")
    (tmp_path / "auth.py").write_text("def login(): ...")
    git("init", "-q")
    git("add", "auth.py")
    git("commit", "-qm", "Begin")
    script = re.search(r"#!/bin/sh\n.*\n", (ROOT / "docs/errand.md").read_text())[0]
    hook = tmp_path / ".git/hooks/post-commit"
    with serving(tmp_path / "facts") as http:
        hook.write_text(script.replace("facts", http.url))
        hook.chmod(0o755)
        git("mv", "auth.py", "login.py")
        git("commit", "-qm", "Rename")
        items = http.get("/summary").json()["items"]
    assert items["login"]["stale"] > 0.3 > items["port"]["stale"]
