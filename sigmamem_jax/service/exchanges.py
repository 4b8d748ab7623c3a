"""A reply that is produced in a task of its own, and that its caller, or a retry, follows."""

import asyncio
import json
import logging
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sigmamem_jax.errors import InputError
from sigmamem_jax.service import guard

KEPT_REPLIES = 10_000
KEPT_BYTES = 128 << 20


class Exchange:
    def __init__(self, digest: bytes) -> None:
        self.digest = digest  # of the request
        self.head: Response | None = None
        self.parts: list[bytes] = []
        self.is_whole = False  # whether it is a full answer, which a retry should get again
        self.task: asyncio.Task[None] | None = None
        self.changed = asyncio.Event()

    def reply(self, response: Response) -> None:
        self.head = response
        self.is_whole = response.status_code == 200
        self.write(bytes(response.body))

    def begin_stream(self, headers: dict[str, str]) -> None:
        self.head = Response(headers=headers, media_type="text/event-stream")
        del self.head.headers["content-length"]

    def send_event(self, data: Any) -> None:
        self.is_whole = data == "[DONE]"
        self.write(f"data: {data if self.is_whole else json.dumps(data)}\n\n".encode())

    def write(self, part: bytes) -> None:
        self.parts.append(part)
        self.changed.set()
        self.changed = asyncio.Event()


Producer = Callable[[Exchange], Coroutine[Any, Any, None]]


class Exchanges:
    """It runs the proxy's tasks, and keeps the answers to requests that came with a key."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Exchange] = OrderedDict()
        self._bytes = 0
        self._tasks: set[asyncio.Task[None]] = set()

    def respond(self, produce: Producer, digest: bytes, key: str | None) -> Response:
        """A caller that leaves cancels the work, unless it gave a key and so may come back."""
        exchange = self._kept.get(key or "")
        if exchange and exchange.digest != digest:
            raise InputError(
                "this Idempotency-Key was used for another request. Give each its own."
            )
        if not exchange:
            exchange = Exchange(digest)
            exchange.task = self.start(self._produce(produce, exchange, key))
            if key:
                self._kept[key] = exchange
        return _Following(exchange, cancels=not key)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _produce(self, produce: Producer, exchange: Exchange, key: str | None) -> None:
        try:
            await produce(exchange)
        except Exception as error:
            if not isinstance(error, InputError | guard.RefusedError):
                logging.getLogger("sigmamem").exception("A chat request failed")
                error = guard.RefusedError(500, "the proxy failed. Its log has the cause.")
            if exchange.head is None:
                exchange.reply(guard.refusal(error))
        finally:
            exchange.task = None
            exchange.write(b"")
            if key:
                self._keep(key, exchange)

    def _keep(self, key: str, exchange: Exchange) -> None:
        if not exchange.is_whole:
            del self._kept[key]
            return
        self._bytes += sum(map(len, exchange.parts))
        while self._bytes > KEPT_BYTES or len(self._kept) > KEPT_REPLIES:
            oldest = next(name for name, kept in self._kept.items() if not kept.task)
            self._bytes -= sum(map(len, self._kept.pop(oldest).parts))


class _Following(Response):
    def __init__(self, exchange: Exchange, cancels: bool) -> None:
        super().__init__()
        self._exchange = exchange
        self._cancels = cancels

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The body has been read, so the next message can only say that the caller has left.
        tasks = [asyncio.ensure_future(work) for work in (self._send(send), receive())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            if self._cancels and self._exchange.task and not self._exchange.is_whole:
                self._exchange.task.cancel()
        if self._exchange.head is None:  # Nobody reads this, but the server expects a reply.
            await Response(status_code=499)(scope, receive, send)

    async def _send(self, send: Send) -> None:
        exchange = self._exchange
        while exchange.head is None:
            await exchange.changed.wait()
        head = {"status": exchange.head.status_code, "headers": exchange.head.raw_headers}
        await send({"type": "http.response.start"} | head)
        sent = 0
        is_over = False
        while not is_over:
            changed = exchange.changed
            is_over = exchange.task is None
            body = b"".join(exchange.parts[sent:])
            sent = len(exchange.parts)
            await send({"type": "http.response.body", "body": body, "more_body": not is_over})
            if not is_over:
                await changed.wait()
