"""Servers on loopback: ours in a thread or a process, and stand-ins for models."""

import asyncio
import json
import queue
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from sigmamem_jax.service import server
from sigmamem_jax.service.upstreams import read as read_upstreams


@contextmanager
def serving(path, token=None, upstreams=None, shadow=False, first=()):
    """An HTTP client of a server in this process."""
    store = server.open_store(path, None, read_upstreams(upstreams).upstreams if upstreams else {})
    started = queue.Queue()

    def run():
        try:
            asyncio.run(server.serve(store, listener, token, upstreams, shadow, first, started.put))
        except Exception as error:
            started.put(error)

    with server.listen("127.0.0.1", 0, token) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        if isinstance(running := started.get(), Exception):
            raise running
        try:
            with httpx.Client(base_url=url, timeout=120) as http:
                http.url = url
                http.store = store
                http.thread = thread
                yield http
        finally:
            running.should_exit = True
            thread.join()
        if not started.empty():
            raise started.get()


def started(store, *flags, **options):
    """The process of `sigmamem serve`, and its address."""
    command = [sys.executable, "-m", "sigmamem_jax", "serve", store, *flags]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
    with process.stdout:
        return process, re.search(r"http://[\d.]+:\d+", process.stdout.readline())[0]


class StandIn(BaseHTTPRequestHandler):
    """A model says its name. One named by a number fails with that status, and `cut` breaks off.

    A function in the server's `acts` can answer for a model instead. It gives a status, a body or
    a list of chunks, and perhaps headers; or None, to leave the model as it is.
    """

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model, key = request["model"], self.headers["Authorization"]
        self.server.calls.append((model, key))
        act = self.server.acts.get(model)
        scripted = act and act(request)
        if scripted:
            self.send_scripted(*scripted)
            return
        streams = request.get("stream") and not model.isdigit()
        self.send_response(int(model) if model.isdigit() else 200)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        common = {"id": "theirs", "created": 0, "model": model}
        if model.isdigit():
            self.wfile.write(json.dumps({"error": {"message": f"bad {key}"}}).encode())
        elif streams:
            chunks = [
                {"choices": [{"index": 0, "delta": {"content": c}}]} for c in f"{model}\u2028"
            ]
            chunks += [{"choices": [], "usage": usage}] * ("stream_options" in request)
            lines = [json.dumps(common | chunk, ensure_ascii=False) for chunk in chunks]
            lines = lines[:1] if model == "cut" else [*lines, "[DONE]"]
            self.wfile.write("".join(f"data: {line}\n\n" for line in lines).encode())
        else:
            message = {"role": "assistant", "content": model}
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            self.wfile.write(json.dumps(common | {"choices": choices, "usage": usage}).encode())

    def send_scripted(self, status, body, headers=()):
        self.send_response(status)
        streams = isinstance(body, list)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        for header in dict(headers).items():
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):
            for part in body if streams else [body]:
                text = part if part == "[DONE]" else json.dumps(part)
                self.wfile.write((f"data: {text}\n\n" if streams else text).encode())

    def log_message(self, *_):
        pass


def completion(text, usage=None, **message):
    message = {"role": "assistant", "content": text} | message
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    usage = usage or {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return 200, {"id": "theirs", "created": 0, "model": "m", "choices": choices, "usage": usage}


def eventually(condition, seconds=60):
    """Wait for work in the background, and return the condition's value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


@contextmanager
def stand_in():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as models:
        models.calls = []
        models.acts = {}
        models.url = f"http://127.0.0.1:{models.server_port}/v1"
        threading.Thread(target=models.serve_forever, args=[0.02], daemon=True).start()
        yield models
        models.shutdown()
