"""The example router, against a stand-in server on loopback."""

import json
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np

from sigmamem_jax import SigmaMem
from tests import worlds

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "openai_router.py"


class Specialists(BaseHTTPRequestHandler):
    """Model d0 knows the tasks of domain d0, and so on. The model `down` always fails."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        works = request["model"] != "down" and self.path == "/v1/chat/completions"
        knows = request["messages"][0]["content"].startswith(request["model"])
        self.send_response(200 if works else 503)
        self.end_headers()
        reply = {"choices": [{"message": {"content": "yes" if knows else "no"}}]}
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def test_it_learns_the_specialists_across_a_restart(tmp_path, monkeypatch, capsys):
    tasks = worlds.tasks(np.arange(150) % 2, np.random.default_rng(0))
    questions, store = tmp_path / "questions.jsonl", tmp_path / "store"
    questions.write_text("".join(json.dumps({"task": t, "gold": "yes"}) + "\n" for t in tasks))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with HTTPServer(("127.0.0.1", 0), Specialists) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"{m}=http://127.0.0.1:{server.server_port}/v1" for m in ("d0", "d1", "down")]
        monkeypatch.setattr(sys, "argv", ["router", str(questions), str(store), *urls])
        for _ in range(2):
            runpy.run_path(str(EXAMPLE), run_name="__main__")
        server.shutdown()
    right = [json.loads(line)["right"] for line in capsys.readouterr().out.splitlines()]
    assert len(right) == 300 and np.mean(right[150:]) > 0.9
    assert SigmaMem.load(store).standings()["down"].evidence == 0
