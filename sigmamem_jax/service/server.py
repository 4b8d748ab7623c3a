"""Starting a server, and stopping it cleanly."""

import asyncio
import gc
import signal
import socket
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sigmamem_jax._base.hosts import is_loopback
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online.memory import SigmaMem
from sigmamem_jax.policies.rule import Rule
from sigmamem_jax.service import app, requests, upstreams
from sigmamem_jax.service.dispatcher import Dispatcher
from sigmamem_jax.service.proxy import Proxy, new_peers
from sigmamem_jax.service.store import BriefingStore, Store
from sigmamem_jax.storage import formats, snapshots

HEADER_SECONDS = 10.0
_DRAIN_SECONDS = 25
_SHORTEST_TOKEN = 16


class _Impatient(HttpToolsProtocol):
    """It closes a connection whose headers do not come, which Uvicorn would hold for good."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(HEADER_SECONDS, transport.close)

    def data_received(self, data: bytes) -> None:
        is_between_requests = self.cycle is None or self.cycle.response_complete
        if is_between_requests and not self._deadline:
            self._deadline = self.loop.call_later(HEADER_SECONDS, self.transport.close)
        super().data_received(data)

    def on_headers_complete(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None
        super().on_headers_complete()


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
    path: Path, encoder: str | None, peers: Iterable[str], rule: Rule | None = None
) -> Store:
    if not snapshots.exists(path):
        SigmaMem.load_or_create(path, list(peers), encoder=encoder, rule=rule)
    if not snapshots.holds(path, formats.BRIEFING):
        return Store(path, encoder, rule)
    if rule is not None:
        raise InputError(f"{path} holds a briefing, which has no rule. Leave --rule out.")
    return BriefingStore(path)


async def serve(
    store: Store,
    listener: socket.socket,
    token: str | None,
    file: Path | None,
    shadow: bool,
    first: list[requests.Request],
    ready: Callable[[uvicorn.Server], None],
) -> None:
    """Serve until SIGTERM or SIGINT, or until the store is moved, which is an error.

    `first` are changes of settings, applied once the store is ours. `file` names the upstreams.
    """
    async with AsyncExitStack() as stack:
        stack.enter_context(store.owned())
        proxied = upstreams.read(file) if file else None
        if (first or proxied) and not isinstance(store.held, SigmaMem):
            raise InputError(f"{store.folder} holds a briefing. Leave out the flags for a memory.")
        for request in (*(new_peers(store, proxied) if proxied else ()), *first):
            store.apply(request)
        if shadow and not (proxied and store.held.settings.baseline in proxied.upstreams):
            raise InputError(
                "--shadow serves the baseline. Give --upstreams, and one as --baseline."
            )
        store.commit()
        dispatcher = Dispatcher(store)
        await stack.enter_async_context(dispatcher.running())
        proxy = Proxy(dispatcher, file, proxied, shadow) if file and proxied else None
        if proxy:
            stack.push_async_callback(proxy.fleet.close)
            proxy.log_cautions()
        config = uvicorn.Config(
            app.create(dispatcher, token, proxy),
            log_config=None,  # its own would close every log handler of the process
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            http=_Impatient,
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
