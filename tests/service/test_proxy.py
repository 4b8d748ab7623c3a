"""The proxy through OpenAI's client, over stand-in models that misbehave as providers do."""

import socket
import threading
import time

import httpx
import openai
import pytest

from sigmamem_jax import InputError, SigmaMem
from sigmamem_jax.service import requests, server, upstreams
from sigmamem_jax.service.guard import CHAT
from tests import servers
from tests.service.conftest import KEY, MESSAGES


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
        to_cut = []
        http.models.acts["cut"] = to_cut.append
        with pytest.raises(openai.APIStatusError, match=r"answered 401\. Check its key") as first:
            http.ask("401")
        with pytest.raises(openai.BadRequestError) as second:
            http.ask("400")
        with pytest.raises(openai.APIError, match="broke off"):
            list(http.ask("cut", stream=True))
        assert KEY not in f"{first.value}{second.value}"
        # A broken stream is followed by one probe in the background, and is never sent again.
        servers.eventually(lambda: len(to_cut) > 1)
        assert [model for model, _ in http.models.calls] == ["401", "400", "cut", "cut"]
        assert [request["messages"] == MESSAGES for request in to_cut] == [True, False]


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


def failing(status, message="no", **headers):
    return lambda _: (status, {"error": {"message": message}}, headers)


def served(http, count=12, **fields):
    return [http.chat(f"Name river {n}.", **fields) for n in range(count)]


def entries(http, id):
    [event] = http.log(id=id)
    return event["peers"]


def test_an_account_with_no_credit_is_rested_and_no_request_fails(proxy):
    with proxy("small", "large") as http:
        http.models.acts["small"] = failing(400, "This account has no credit left.")
        assert {reply.status_code for reply in served(http, 30)} == {200}
        assert http.calls("small") <= 4
        assert "small: answered 400" in http.get("/").text
        assert len(http.log()) == http.get("/summary").json()["pending"] == 30


def test_an_upstream_that_refuses_only_long_prompts_stays_in_service(proxy):
    with proxy("small", "large") as http:
        refuse = failing(400, "At most 2048 tokens fit.")
        http.models.acts["small"] = lambda body: len(str(body)) > 5000 and refuse(body)
        assert {http.chat("barley " * 900 + str(n)).json()["model"] for n in range(8)} == {"large"}
        assert "small" in {reply.json()["model"] for reply in served(http)}


def test_a_request_that_all_refuse_is_passed_on_after_a_few_calls(proxy):
    with proxy(*"abcdefgh") as http:
        http.models.acts.update(dict.fromkeys("abcdefgh", failing(400, "Bad schema.")))
        reply = http.chat()
        assert (reply.status_code, reply.json()["error"]["message"]) == (400, "Bad schema.")
        assert len(http.models.calls) == 4


@pytest.mark.parametrize("stream", [False, True])
def test_an_error_inside_a_200_fails_over(proxy, stream):
    opening = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}
    error = {"error": {"code": 429, "message": "The host is busy."}}
    with proxy("small", "large") as http:
        http.models.acts["small"] = lambda _: (200, [opening, error] if stream else error)
        replies = served(http, stream=stream)
        assert {reply.headers["x-sigmamem-peer"] for reply in replies} == {"large"}
        assert http.calls("small")
        assert not any("error" in reply.text for reply in replies)


def test_when_all_are_busy_the_caller_is_told_how_long_to_wait(proxy):
    with proxy("small", "large") as http:
        http.models.acts.update(small=failing(429, **{"Retry-After": "40"}))
        http.models.acts.update(large=failing(429, **{"Retry-After": "20"}))
        replies = served(http, 3)
        assert {reply.status_code for reply in replies} == {429}
        assert replies[0].headers["retry-after"] == "20"
        assert len(http.models.calls) == 2


def test_nothing_is_added_that_an_upstream_rejects(proxy):
    with proxy("small", "large") as http:
        http.models.acts["small"] = lambda body: "stream_options" in body and (422, {})
        assert {reply.status_code for reply in served(http, 3, model="small", stream=True)} == {200}
        assert http.calls("small") == 4


def test_a_hung_upstream_blocks_nothing_and_a_caller_that_leaves_ends_its_call(proxy):
    release = threading.Event()
    with proxy("small", "large") as http:
        http.models.acts["small"] = lambda _: not release.wait(60)
        with pytest.raises(httpx.ReadTimeout):
            http.post(CHAT, json={"model": "small", "messages": MESSAGES}, timeout=1)
        assert {http.get(path).status_code for path in ("/healthz", "/metrics")} == {200}

        def failures():
            return [e.notes.failures for e in http.store.held._state.timeline.window]

        servers.eventually(
            lambda: failures() == [{1: "the caller left"}] or failures() == [{0: "the caller left"}]
        )
        release.set()


def test_a_large_picture_passes_and_is_not_charged_as_text(proxy):
    picture = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + "A" * 27_000_000},
    }
    chunk = {"choices": [{"index": 0, "delta": {"content": "A cat."}, "finish_reason": "stop"}]}
    with proxy("small", "large") as http:
        http.models.acts["small"] = lambda _: (200, [chunk, "[DONE]"])
        reply = http.chat([picture], model="small", stream=True)
        assert 0 < entries(http, reply.headers["x-sigmamem-id"])["small"]["cost"] < 0.01


def test_reasoning_and_cached_tokens_are_charged_at_their_prices(proxy):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 4010}
    usage |= {"prompt_tokens_details": {"cached_tokens": 800}}
    usage |= {"completion_tokens_details": {"reasoning_tokens": 3000}}
    with proxy("small", "large", each="cached_price = 0.25\n") as http:
        http.models.acts["large"] = lambda _: servers.completion("391", usage)
        cost = entries(http, http.chat(model="large").json()["id"])["large"]["cost"]
        assert cost == pytest.approx((200 * 1 + 800 * 0.25 + 3010 * 10) / 1e6)


def test_a_retry_with_the_same_key_buys_one_answer(proxy):
    with proxy("small", "large") as http:
        replies = [http.chat(headers={"Idempotency-Key": "k"}).text for _ in range(3)]
        assert len(set(replies)) == len(http.models.calls) == 1
        assert http.chat("Another?", headers={"Idempotency-Key": "k"}).status_code == 422


def test_names_and_a_reload(proxy, tmp_path):
    file = tmp_path / "u.toml"
    with proxy("small", "large") as http:
        file.write_text(
            file.read_text().replace("[upstreams.large]", '[upstreams.large]\nmodel = "big-1"')
        )
        assert http.post("/reload").json() == {"upstreams": ["small", "large"], "removed": []}
        assert {reply.json()["model"] for reply in served(http, 4, model="big-1")} == {"big-1"}
        assert http.chat(model="unheard-of").status_code == 200
        http.post("/peers/remove", json={"name": "small"})
        assert http.chat(model="small").status_code == 404
        file.write_text("strict = true\n" + file.read_text())
        assert http.post("/reload").json() == {"upstreams": ["large"], "removed": ["small"]}
        assert http.chat(model="unheard-of").status_code == 404
        file.write_text("[upstreams")
        assert (http.post("/reload").status_code, http.chat().status_code) == (422, 200)


def test_a_tool_loop_stays_on_one_model(proxy):
    call = {"id": "call-1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    with proxy("small", "large") as http:
        for name in ("small", "large"):
            http.models.acts[name] = lambda _: servers.completion(None, tool_calls=[call])
        first = http.chat()
        result = {"role": "tool", "tool_call_id": "call-1", "content": "391"}
        messages = [*MESSAGES, first.json()["choices"][0]["message"], result]
        later = [http.post(CHAT, json={"messages": messages}) for _ in range(10)]
        assert len({reply.headers["x-sigmamem-peer"] for reply in (first, *later)}) == 1


def test_a_latency_limit_avoids_the_slow_upstream(proxy):
    with proxy("small", "large", top="max_seconds = 0.5\n") as http:
        http.models.acts["small"] = lambda _: time.sleep(0.6)
        served(http, 3, model="small")
        assert {reply.json()["model"] for reply in served(http)} == {"large"}


def test_azure_gets_its_version_and_its_own_header(monkeypatch):
    monkeypatch.setenv("K", KEY)
    azure = upstreams.Upstream("https://x.example/openai/deployments/d?api-version=1", "d", "K")
    assert azure.address == "https://x.example/openai/deployments/d/chat/completions?api-version=1"
    assert azure.credentials == {"api-key": KEY}


def test_half_sent_headers_are_timed_out(proxy, monkeypatch):
    monkeypatch.setattr(server, "HEADER_SECONDS", 0.3)
    with (
        proxy("small", "large") as http,
        socket.create_connection(("127.0.0.1", http.base_url.port), 30) as connection,
    ):
        connection.sendall(b"POST /route HTTP/1.1\r\nHost: loc")
        assert connection.recv(1) == b""
