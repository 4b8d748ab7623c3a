"""Starting a server, and stopping it cleanly."""

import asyncio
import gc
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

import uvicorn

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online.memory import SigmaMem
from sigmamem_jax.policies.rule import Rule
from sigmamem_jax.service import app, requests
from sigmamem_jax.service.dispatcher import Dispatcher
from sigmamem_jax.service.guard import is_loopback
from sigmamem_jax.service.proxy import Proxy
from sigmamem_jax.service.store import BriefingStore, Store
from sigmamem_jax.service.upstreams import Upstream
from sigmamem_jax.storage import formats, snapshots

_DRAIN_SECONDS = 25
_SHORTEST_TOKEN = 16


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if not is_loopback(host) and len(token or "") < _SHORTEST_TOKEN:
        raise InputError(
            f"{excerpt(host)} is not loopback, so it needs a token. Set SIGMAMEM_TOKEN to a secret "
            f"of {_SHORTEST_TOKEN} characters or more, which callers send as a bearer token."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot listen at {host}:{port} ({error}). Choose another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def open_store(
    path: Path, encoder: str | None, upstreams: dict[str, Upstream], rule: Rule | None = None
) -> Store:
    if not snapshots.exists(path):
        SigmaMem.load_or_create(path, list(upstreams), encoder=encoder, rule=rule)
    if not snapshots.holds(path, formats.BRIEFING):
        return Store(path, encoder, rule)
    if rule is not None:
        raise InputError(f"{path} holds a briefing, which has no rule. Leave --rule out.")
    return BriefingStore(path)


async def serve(
    store: Store,
    listener: socket.socket,
    token: str | None,
    upstreams: dict[str, Upstream],
    shadow: bool,
    first: list[requests.Request],
    ready: Callable[[uvicorn.Server], None],
) -> None:
    """Serve until SIGTERM or SIGINT, or until the store is moved, which is an error.

    `first` are changes of settings, applied once the store is ours.
    """
    async with AsyncExitStack() as stack:
        stack.enter_context(store.owned())
        if (first or upstreams) and not isinstance(store.held, SigmaMem):
            raise InputError(f"{store.folder} holds a briefing. Leave out the flags for a memory.")
        added = (requests.AddPeer(name=name) for name in upstreams if name not in store.held.peers)
        for request in (*added, *first):
            store.apply(request)
        if shadow and not (upstreams and store.held.settings.baseline in upstreams):
            raise InputError(
                "--shadow serves the baseline. Give --upstreams, and one as --baseline."
            )
        store.commit()
        dispatcher = Dispatcher(store)
        await stack.enter_async_context(dispatcher.running())
        proxy = Proxy(dispatcher, upstreams, shadow) if upstreams else None
        if proxy:
            await stack.enter_async_context(proxy.client)
        config = uvicorn.Config(
            app.create(dispatcher, token, proxy),
            log_config=None,  # its own would close every log handler of the process
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        server = uvicorn.Server(config)
        watch = asyncio.create_task(dispatcher.until_displaced())
        watch.add_done_callback(lambda _: setattr(server, "should_exit", True))
        stack.callback(watch.cancel)
        ready(server)
        await server.serve([listener])
        if dispatcher.failure and dispatcher.displaced:
            raise dispatcher.failure


def run(*arguments: object, ready: Callable[[], None]) -> None:
    """`serve`, in the main thread."""

    def started(server: uvicorn.Server) -> None:
        # Uvicorn raises the signal again when it has drained, which would skip the last snapshot.
        for one in (signal.SIGTERM, signal.SIGINT):
            signal.signal(one, server.handle_exit)
        gc.freeze()  # a collection of all that was imported would pause every request
        ready()

    asyncio.run(serve(*arguments, started))  # type: ignore[arg-type, call-arg]
