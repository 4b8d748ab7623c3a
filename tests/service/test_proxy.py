"""The proxy through OpenAI's client, and the plug-in through LiteLLM, over stand-in models."""

import asyncio
from contextlib import contextmanager

import openai
import pytest

from sigmamem_jax import InputError, SigmaMem
from sigmamem_jax.service import requests, upstreams
from tests import servers

KEY = "sk-stand-in-key"
MESSAGES = [{"role": "user", "content": "What is 17 * 23?"}]


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_KEY", KEY)

    @contextmanager
    def start(*names, **options):
        settings = (
            f'url = "{models.url}"\nkey_env = "STAND_IN_KEY"\ninput_price = 1\noutput_price = 10\n'
        )
        (tmp_path / "u.toml").write_text("".join(f"[upstreams.{n}]\n{settings}" for n in names))
        with servers.serving(tmp_path / "store", upstreams=tmp_path / "u.toml", **options) as http:
            client = openai.OpenAI(base_url=f"{http.url}/v1", api_key="the caller's")
            http.models = models
            http.ask = lambda model="auto", **more: client.chat.completions.create(
                model=model, messages=MESSAGES, **more
            )
            yield http
            assert KEY not in http.get("/").text + http.get("/metrics").text
        assert not any(KEY.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())

    with servers.stand_in() as models:
        yield start


def test_a_reply_has_the_decisions_id_and_its_tokens_are_charged(proxy):
    with proxy("small", "large") as http:
        reply, chunks = http.ask(), list(http.ask(stream=True))
        said = reply.choices[0].message.content, "".join(c.choices[0].delta.content for c in chunks)
        for id in (reply.id, chunks[0].id):
            assert http.post("/feedback", json={"id": id, "labels": True}).json()["new_labels"] == 1
        for event, text in zip(http.store.held.log(), said, strict=True):
            entry = event["peers"][text.removesuffix("\u2028")]
            assert (entry["correct"], entry["cost"]) == (1, pytest.approx(0.0002))
        assert list(http.ask(stream=True, stream_options={"include_usage": True}))[-1].usage
        assert {key for _, key in http.models.calls} == {f"Bearer {KEY}"}


def test_a_conversation_or_a_name_stays_on_one_model(proxy):
    with proxy("small", "large") as http:
        assert len({http.ask().model for _ in range(8)}) == 2
        assert (
            len({http.ask(extra_headers={"X-Sigmamem-Conversation": "1"}).model for _ in range(8)})
            == 1
        )
        assert {http.ask("large").model for _ in range(4)} == {"large"}


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_upstream_is_cooled_down_and_failed_over_and_is_not_wrong(proxy, stream):
    with proxy("503", "429", "good") as http:
        replies = [http.ask(stream=stream) for _ in range(12)]
        assert {(next(reply) if stream else reply).model for reply in replies} == {"good"}
        assert sorted(model for model, _ in http.models.calls) == ["429", "503", *["good"] * 12]
        assert not any(one.evidence for one in http.store.held.standings().values())
        assert "503: answered 503" in http.get("/").text


def test_a_bad_key_a_bad_request_and_a_broken_stream_are_reported(proxy):
    with proxy("401", "400", "cut") as http:
        with pytest.raises(openai.APIStatusError, match=r"answered 401\. Check its key") as first:
            http.ask("401")
        with pytest.raises(openai.BadRequestError) as second:
            http.ask("400")
        with pytest.raises(openai.APIError, match="broke off"):
            list(http.ask("cut", stream=True))
        assert KEY not in f"{first.value}{second.value}" and len(http.models.calls) == 3


@pytest.mark.slow
def test_shadow_mode_serves_the_baseline_and_logs_the_other_choice(proxy):
    with proxy("small", "large", shadow=True, first=[requests.Baseline(peer="large")]) as http:
        for reply in (http.ask() for _ in range(10)):
            http.post("/feedback", json={"id": reply.id, "labels": False})
        assert {model for model, _ in http.models.calls} == {"large"}
        last = SigmaMem.load(http.store.folder).log()[-1]
        assert (last["shadow"], last["peers"]["large"]["propensity"]) == ("small", 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no upstreams"),
        ('[upstreams.a]\nurl = "localhost"', "no plain address"),
        ('[upstreams.a]\nurl = "http://localhost"\nkey = "sk-1"', "no setting 'key'"),
        ('[upstreams.a]\nurl = "http://localhost"\nkey_env = "sk-1"', "is not set"),
    ],
)
def test_a_bad_file_of_upstreams_is_refused_without_showing_a_key(tmp_path, text, cause):
    (tmp_path / "u.toml").write_text(text)
    with pytest.raises(InputError, match=f"u.toml: .*{cause}") as error:
        upstreams.read(tmp_path / "u.toml")
    assert "sk-1" not in str(error.value)


@pytest.mark.slow
def test_the_litellm_plugin_routes_charges_and_rests_a_failed_model(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    from sigmamem_jax.service.litellm import Plugin

    memory = SigmaMem(names := ["openai/good", "openai/bad", "openai/503"])
    monkeypatch.setattr(litellm, "callbacks", [plugin := Plugin(memory)])

    async def run(url):
        common = {
            "api_base": url,
            "api_key": KEY,
            "input_cost_per_token": 1e-6,
            "output_cost_per_token": 1e-5,
        }
        listed = [{"model_name": "chat", "litellm_params": {"model": n} | common} for n in names]
        router, said = litellm.Router(model_list=listed, plugins=[plugin]), []
        for _ in range(40):
            reply = await router.acompletion("chat", MESSAGES, metadata={"sigmamem": (made := {})})
            said.append(reply.choices[0].message.content)
            assert made["peer"] == f"openai/{said[-1]}"
            memory.feedback(made["id"], said[-1] == "good")
            await asyncio.sleep(0.01)  # LiteLLM logs in the background
        return said

    with servers.stand_in() as models:
        assert asyncio.run(run(models.url))[20:].count("good") > 17
        assert 1 <= [model for model, _ in models.calls].count("503") <= 2
    found = memory.standings()
    assert found["openai/good"].cost == pytest.approx(0.0002) and not found["openai/503"].evidence
