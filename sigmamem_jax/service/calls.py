"""One call to an upstream, and what came of it. Whether to make another is for the caller."""

import asyncio
import email.utils
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx

from sigmamem_jax.service import tokens
from sigmamem_jax.service.tokens import Tokens
from sigmamem_jax.service.upstreams import Upstream

MAX_REPLY = 32 << 20  # bytes, whole or streamed
LONGEST_REST = 3600.0  # seconds that an upstream may ask for
_LARGE = 1 << 18  # bytes of JSON, above which a thread reads or writes it
# By these statuses an upstream speaks of itself. Any other failure may be this request's doing.
MISCONFIGURED = (401, 402, 404)
BUSY = (429, 503, 529)
_ABOUT_ITSELF = (*MISCONFIGURED, *BUSY, 408, 502, 504)

Json = dict[str, Any]


class UpstreamError(Exception):
    """Its text is our own, since an upstream's may quote the key."""

    def __init__(
        self, cause: str, status: int = 0, body: bytes = b"", retry_after: float | None = None
    ) -> None:
        super().__init__(cause)
        self.status = status  # 0 if there was no reply
        self.body = body
        self.retry_after = retry_after

    @property
    def is_general(self) -> bool:
        """Whether any other request would have failed too."""
        return not self.status or self.status in _ABOUT_ITSELF or self.retry_after is not None

    @property
    def is_refusal(self) -> bool:
        return 400 <= self.status < 500 and not self.is_general


@dataclass
class Call:
    """It keeps what has arrived so far, so a call that is cut off can still be charged."""

    client: httpx.AsyncClient
    upstream: Upstream
    body: Json
    prompt_tokens: float  # as estimated
    usage: Tokens | None = None
    output_tokens: float = 0.0  # as estimated
    words: list[str] = field(default_factory=list)
    tool_call: str = ""  # the id of the first one
    failure: UpstreamError | None = None
    seconds: float | None = None  # until its whole reply had come

    @property
    def text(self) -> str:
        return "".join(self.words)

    @property
    def tokens(self) -> Tokens:
        """A failure is free, unless the upstream reported usage or had begun to answer."""
        if self.failure and not (self.usage or self.output_tokens):
            return Tokens(0, 0)
        usage = self.usage or Tokens(self.prompt_tokens, self.output_tokens)
        # Some report usage in every chunk, and that of a stream which was cut off may lag.
        output = usage.output if self.seconds and usage.output else self.output_tokens
        return usage._replace(output=max(usage.output, output))

    @property
    def cost(self) -> float:
        return self.tokens.cost(self.upstream)

    async def whole(self) -> Json:
        async with self._sent(self.body) as reply:
            content = await _content(reply)
            is_large = len(content) > _LARGE
            completion = await asyncio.to_thread(_parsed, content) if is_large else _parsed(content)
            self._take(completion, "message")
            if not completion["choices"]:
                raise UpstreamError("sent no completion", 200)
        return completion

    async def chunks(self, asks_for_usage: bool) -> AsyncIterator[Json]:
        """Yield nothing before the first content, so that the request can still go elsewhere."""
        body = self.body
        if asks_for_usage:
            options = body.get("stream_options") or {}
            body = body | {"stream_options": options | {"include_usage": True}}
        held: list[Json] = []
        has_ended = False
        async with self._sent(body) as reply:
            async for data in _events(reply):
                if data == b"[DONE]":
                    has_ended = True
                    break
                chunk = _parsed(data)
                self._take(chunk, "delta")
                held.append(chunk)
                has_ended |= any(choice.get("finish_reason") for choice in chunk["choices"])
                while held and (self.output_tokens or has_ended):
                    yield held.pop(0)
            if held or not has_ended:
                raise UpstreamError("broke off its stream", 200)

    def _take(self, part: Json, kind: str) -> None:
        """Note the text and the usage in a completion or a chunk, and raise any error within it."""
        self.usage = tokens.reported(part.get("usage")) or self.usage
        choices = part["choices"] = part.get("choices") or []
        if not (isinstance(choices, list) and all(isinstance(one, dict) for one in choices)):
            raise UpstreamError("sent no completion", 200)
        if part.get("error") or any(one.get("finish_reason") == "error" for one in choices):
            raise UpstreamError("sent an error in a reply marked 200", 200)
        for choice in choices:
            said = choice.get(kind)
            self.output_tokens += tokens.estimated(said)
            if isinstance(said, dict) and not choice.get("index"):
                content = said.get("content")
                self.words += [content] * isinstance(content, str)  # type: ignore[list-item]
                with suppress(LookupError, TypeError):
                    self.tool_call = self.tool_call or str(said["tool_calls"][0]["id"])

    @asynccontextmanager
    async def _sent(self, body: Json) -> AsyncIterator[httpx.Response]:
        upstream = self.upstream
        started = time.perf_counter()
        self.failure = None
        body = body | {"model": upstream.model}
        is_large = self.prompt_tokens > 1000  # as any with an attachment is
        content = await asyncio.to_thread(_encoded, body) if is_large else _encoded(body)
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        try:
            async with self.client.stream(
                "POST",
                upstream.address,
                content=content,
                headers=headers | upstream.credentials,
                timeout=httpx.Timeout(upstream.timeout, connect=min(upstream.timeout, 10)),
            ) as reply:
                if reply.status_code != 200:
                    raise await self._refusal(reply)
                yield reply
        except httpx.HTTPError as error:
            self.failure = UpstreamError(f"could not be reached ({type(error).__name__})")
            raise self.failure from None
        except UpstreamError as failure:
            self.failure = failure
            raise
        self.seconds = time.perf_counter() - started

    async def _refusal(self, reply: httpx.Response) -> UpstreamError:
        body = await _content(reply)
        key = self.upstream.key.encode()
        shown = body.replace(key, b"[key]") if key else body
        status = reply.status_code
        return UpstreamError(f"answered {status}", status, shown, _retry_after(reply.headers))


async def _pieces(reply: httpx.Response) -> AsyncIterator[bytes]:
    size = 0
    async for piece in reply.aiter_bytes():
        size += len(piece)
        if size > MAX_REPLY:
            raise UpstreamError(f"sent a reply of over {MAX_REPLY >> 20} MB", 200)
        yield piece
        await asyncio.sleep(0)  # A fast upstream must not keep the other requests waiting.


async def _content(reply: httpx.Response) -> bytes:
    return b"".join([piece async for piece in _pieces(reply)])


async def _events(reply: httpx.Response) -> AsyncIterator[bytes]:
    """Yield the data of server-sent events. Only a newline ends a line, and no other break."""
    line = bytearray()
    async for piece in _pieces(reply):
        *ends, start = piece.split(b"\n")
        for end in ends:
            line += end
            if line.startswith(b"data:") and line[5:].strip():
                yield bytes(line[5:].strip())
            line.clear()
        line += start
    if line.strip() == b"data: [DONE]":
        yield b"[DONE]"


def _encoded(body: Json) -> bytes:
    return json.dumps(body).encode()


def _parsed(content: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        found = json.loads(content)
        if isinstance(found, dict):
            return found
    raise UpstreamError("sent no completion", 200)


def _retry_after(headers: httpx.Headers) -> float | None:
    """Read the seconds to wait, which may be given as a date."""
    text = headers.get("retry-after", "")
    seconds = None
    with suppress(ValueError, TypeError):
        seconds = email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    with suppress(ValueError):
        seconds = float(text)
    return min(seconds, LONGEST_REST) if seconds is not None and seconds >= 0 else None
