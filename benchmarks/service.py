"""`sigmamem serve` on loopback: routes beside an empty endpoint, the proxy, and growth.

The load comes from this process, over plain sockets so that it takes little of the machine.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import measure
import numpy as np
import psutil

from sigmamem_jax import SigmaMem
from sigmamem_jax.events import demo_stream

CLIENTS = 8
COMPLETION = {
    "id": "0",
    "object": "chat.completion",
    "created": 0,
    "model": "m",
    "choices": [
        {"index": 0, "message": {"role": "assistant", "content": "a"}, "finish_reason": "stop"}
    ],
    "usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10},
}


def other_server(upstream):
    """A stand-in model, or given one's address, LiteLLM's router behind the least endpoint."""
    import fastapi
    import uvicorn

    from sigmamem_jax.service.server import listen

    app, listener, router = fastapi.FastAPI(), listen("127.0.0.1", 0, None), None
    if upstream:
        os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        import litellm

        settings = ({"model": f"openai/{n}", "api_base": upstream, "api_key": "none"} for n in "ab")
        router = litellm.Router([{"model_name": "auto", "litellm_params": one} for one in settings])

    @app.post("/v1/chat/completions")
    async def chat(request: fastapi.Request):
        body = await request.json()
        text = (
            (await router.acompletion(**body)).model_dump_json()
            if router
            else json.dumps(COMPLETION)
        )
        return fastapi.Response(text, media_type="application/json")

    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


@contextmanager
def started(*arguments):
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield int(re.search(r"127.0.0.1:(\d+)", process.stdout.readline())[1]), process
        finally:
            process.terminate()


def load(port, path, bodies, count, clients):
    """Requests a second, and each one's seconds."""
    taken = []

    async def client(first):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for n in range(first, count, clients):
            body = json.dumps(bodies[n % len(bodies)]) if bodies else ""
            head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            start = time.perf_counter()
            writer.write((head + body).encode())
            reply = await reader.readuntil(b"\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 200"), reply
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1]))
            taken.append(time.perf_counter() - start)
        writer.close()

    async def everyone():
        await asyncio.gather(*map(client, range(clients)))

    start = time.perf_counter()
    asyncio.run(everyone())
    return count / (time.perf_counter() - start), *(1000 * np.percentile(taken, [50, 99]))


def side_by_side(name, runs, args):
    rounds = [[load(*run) for run in runs.values()] for _ in range(args.rounds)]
    headers = "requests a second", "median, ms", "99th percentile, ms"
    found = zip(runs, np.median(rounds, axis=0), strict=True)
    measure.figures(name, {row: dict(zip(headers, of, strict=True)) for row, of in found}, args)


def main():
    parser = measure.options(__doc__, rounds=3)
    parser.add_argument("--requests", type=int, default=200_000, help="to watch growth over")
    args, tasks = parser.parse_args(), demo_stream().tasks
    routes = [{"task": task} for task in tasks]
    chats = [{"model": "auto", "messages": [{"role": "user", "content": task}]} for task in tasks]
    serve = "-m", "sigmamem_jax", "serve", "--port", "0"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        SigmaMem([f"peer {p}" for p in range(29)]).save(folder / "store")
        with started(*serve, folder / "store") as (port, process):
            runs = {
                f"`/healthz`, {CLIENTS} clients": (port, "/healthz", None, 5000, CLIENTS),
                f"`/route`, {CLIENTS} clients": (port, "/route", routes, 5000, CLIENTS),
                "`/route`, one client": (port, "/route", routes, 1000, 1),
            }
            side_by_side("serving", runs, args)
            growth = {}
            for part in range(1, 5):
                load(port, "/route", routes, args.requests // 4, CLIENTS)
                journal = sum(file.stat().st_size for file in folder.glob("store/journal-*"))
                growth[f"after {part * args.requests // 4:,} more"] = {
                    "memory, MB": psutil.Process(process.pid).memory_info().rss / 1e6,
                    "journal, MB": journal / 1e6,
                }
            measure.figures("serving growth", growth, args)

        model, _ = stack.enter_context(started(__file__, "other", ""))
        url = f"http://127.0.0.1:{model}/v1"
        (folder / "u.toml").write_text("".join(f'[upstreams.{n}]\nurl = "{url}"\n' for n in "ab"))
        ours, _ = stack.enter_context(
            started(*serve, folder / "proxy", "--upstreams", folder / "u.toml")
        )
        theirs, _ = stack.enter_context(started(__file__, "other", url))
        ports = {"the stand-in alone": model, "through the proxy": ours, "through LiteLLM": theirs}
        side_by_side(
            "proxy", {n: (p, "/v1/chat/completions", chats, 400, 1) for n, p in ports.items()}, args
        )


if __name__ == "__main__":
    other_server(sys.argv[2]) if sys.argv[1:2] == ["other"] else main()
