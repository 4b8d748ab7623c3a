"""`sigmamem serve`."""

import logging
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import options, own_code, process


def serve(
    store: options.Store,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs SIGMAMEM_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="0 takes any that is free.")] = 8400,
    upstreams: Annotated[
        Path | None, Option(metavar="FILE.toml", help="The models behind /v1/chat/completions.")
    ] = None,
    baseline: Annotated[str | None, Option(metavar="PEER", help=options.BASELINE)] = None,
    shadow: Annotated[
        bool, Option("--shadow", help="Serve the baseline, and log the other choice.")
    ] = False,
    pending_seconds: Annotated[
        float | None, Option(metavar="N", help=options.PENDING_SECONDS)
    ] = None,
    encoder: options.Encoder = None,
    rule: options.Rule = None,
) -> None:
    """Serve a memory or a briefing over HTTP. If there is no store, it makes an empty memory."""
    process.prepare()
    from sigmamem_jax.service import requests, server
    from sigmamem_jax.service.upstreams import read

    token = os.environ.get("SIGMAMEM_TOKEN") or None
    models = read(upstreams).upstreams if upstreams else {}
    process.allow_many_connections()
    logging.basicConfig(format="sigmamem: %(message)s")
    with server.listen(host, port, token) as listener:
        opened = server.open_store(store, encoder, models, own_code.rule(rule))
        first: list[requests.Request] = []
        if baseline is not None:
            kept = getattr(getattr(opened.held, "settings", None), "max_loss", 0.01)
            first.append(requests.Baseline(peer=baseline, max_loss=kept))
        if pending_seconds is not None:
            first.append(requests.Expiry(seconds=pending_seconds))
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        line = printable(f"Serving {store} at {url}. Its status is at /, and its routes at /docs.")
        server.run(
            opened, listener, token, upstreams, shadow, first, ready=lambda: print(line, flush=True)
        )
