import json
from contextlib import contextmanager

import openai
import pytest

from tests import servers

KEY = "sk-stand-in-key"
MESSAGES = [{"role": "user", "content": "What is 17 * 23?"}]


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    """Start a proxy over stand-ins. `top` opens its file, and `each` ends each upstream's table."""
    monkeypatch.setenv("STAND_IN_KEY", KEY)

    @contextmanager
    def start(*names, top="", each="", **options):
        settings = (
            f'url = "{models.url}"\nkey_env = "STAND_IN_KEY"\ninput_price = 1\noutput_price = 10\n'
        )
        file = tmp_path / "u.toml"
        file.write_text(
            top
            + "".join(
                f"[upstreams.{json.dumps(n) if '.' in n else n}]\n{settings}{each}" for n in names
            )
        )
        with servers.serving(tmp_path / "store", upstreams=file, **options) as http:
            client = openai.OpenAI(base_url=f"{http.url}/v1", api_key="the caller's")

            def ask(model="auto", **more):
                return client.chat.completions.create(model=model, messages=MESSAGES, **more)

            def chat(content=MESSAGES[0]["content"], headers=None, **fields):
                body = {"messages": [{"role": "user", "content": content}]} | fields
                return http.post("/v1/chat/completions", json=body, headers=headers)

            http.ask = ask
            http.chat = chat
            http.models = models
            http.calls = lambda name: [model for model, _ in models.calls].count(name)
            http.log = lambda **which: [
                *map(json.loads, http.get("/log", params=which).iter_lines())
            ]
            yield http
            assert KEY not in http.get("/").text + http.get("/metrics").text
        assert not any(KEY.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())

    with servers.stand_in() as models:
        yield start
