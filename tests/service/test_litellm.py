"""The plug-in within LiteLLM's router, and within its proxy, over stand-in models."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from sigmamem_jax import SigmaMem
from sigmamem_jax.service import Client
from tests import servers
from tests.service.conftest import KEY, MESSAGES

pytestmark = pytest.mark.slow


@pytest.fixture
def models(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    with servers.stand_in() as started:
        yield started


def deployments(url, names, group="chat"):
    prices = {"input_cost_per_token": 1e-6, "output_cost_per_token": 1e-5}
    common = {"api_base": url, "api_key": KEY} | prices
    return [{"model_name": group, "litellm_params": {"model": n} | common} for n in names]


def routed(monkeypatch, memory, listed, count, grade=None, **settings):
    """Return who answered each request, and the plug-in's decision for it."""
    import litellm

    from sigmamem_jax.service.litellm import Plugin

    plugin = Plugin(memory)
    monkeypatch.setattr(litellm, "callbacks", [plugin])
    monkeypatch.setattr(litellm, "cache", None)

    async def run():
        router = litellm.Router(model_list=listed, plugins=[plugin], **settings)
        found = []
        for _ in range(count):
            made = {}
            reply = await router.acompletion("chat", MESSAGES, metadata={"sigmamem": made})
            found.append((reply.choices[0].message.content, made))
            await asyncio.sleep(0.02)  # LiteLLM logs in the background.
            if grade:
                memory.feedback(made["id"], grade(found[-1][0]))
        return found

    return asyncio.run(run())


def test_it_routes_charges_and_rests_a_failed_model(models, monkeypatch):
    memory = SigmaMem(["openai/good", "openai/bad", "openai/503"])
    found = routed(monkeypatch, memory, deployments(models.url, memory.peers), 40, "good".__eq__)
    assert all(made["peer"] == f"openai/{said}" for said, made in found)
    assert [said for said, _ in found][20:].count("good") > 17
    assert 1 <= [model for model, _ in models.calls].count("503") <= 2
    standings = memory.standings()
    assert standings["openai/good"].cost == pytest.approx(0.0002)
    assert not standings["openai/503"].evidence


def test_litellms_own_fallbacks_still_work(models, monkeypatch):
    memory = SigmaMem(["openai/500", "openai/503"])
    listed = deployments(models.url, memory.peers) + deployments(
        models.url, ["openai/spare"], "other"
    )
    found = routed(monkeypatch, memory, listed, 3, fallbacks=[{"chat": ["other"]}], num_retries=0)
    assert found == [("spare", {"id": None, "peer": None})] * 3
    assert not memory.pending


def test_a_cache_hit_is_the_chosen_peers_own_answer(models, monkeypatch):
    memory = SigmaMem(["openai/a", "openai/b"])
    found = routed(
        monkeypatch, memory, deployments(models.url, memory.peers), 12, cache_responses=True
    )
    assert all(made["peer"] == f"openai/{said}" for said, made in found)
    assert len(models.calls) == 2


def test_two_workers_share_one_server_and_go_on_without_it(models, tmp_path):
    """LiteLLM's proxy pins other versions of our dependencies, so it has its own environment."""
    command = os.environ.get("SIGMAMEM_LITELLM")
    if not command:
        pytest.skip("set SIGMAMEM_LITELLM to the litellm command of an environment with its proxy")
    names = ["openai/good", "openai/bad"]
    SigmaMem(names).save(tmp_path / "store")
    plugin = "sigmamem_jax.service.litellm.served"
    config = {
        "model_list": deployments(models.url, names),
        "router_settings": {"plugins": [plugin]},
        "litellm_settings": {"callbacks": [plugin]},
        "general_settings": {"master_key": KEY},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--config config.yaml --host 127.0.0.1 --port {port} --num_workers 2 --telemetry False"
    flags += " --timeout_worker_healthcheck 120"  # On a slow machine, importing takes a while.
    server, url = servers.started(tmp_path / "store", "--port", "0")
    path = f"{Path(command).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"SIGMAMEM_URL": url, "PATH": path}
    gateway = subprocess.Popen(
        [command, *flags.split()], cwd=tmp_path, env=environment, stdout=sys.stderr
    )

    def ask():
        body = {"model": "chat", "messages": MESSAGES}
        address = f"http://127.0.0.1:{port}/v1/chat/completions"
        with suppress(httpx.ConnectError):
            return httpx.post(
                address,
                json=body,
                headers={"Authorization": f"Bearer {KEY}"},
                timeout=200,
                trust_env=False,
            )
        assert gateway.poll() is None
        return None

    with server, gateway:
        try:
            servers.eventually(ask, 120)
            client = Client(url)
            said = []
            for reply in (ask() for _ in range(40)):
                said.append(reply.json()["choices"][0]["message"]["content"])
                client.feedback(reply.headers["x-sigmamem-id"], said[-1] == "good")
            assert said[20:].count("good") > 17
            server.terminate()
            server.wait()
            assert {ask().status_code for _ in range(4)} == {200}
        finally:
            server.terminate()
            gateway.terminate()
