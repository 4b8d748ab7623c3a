"""`/v1/chat/completions`: route, call the upstream, and charge its tokens.

An upstream that fails is cooled down, and the request is routed again among the rest. It gets no
label, since an outage is not a wrong answer.
"""

import json
import re
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import anyio
import httpx
from starlette.responses import Response, StreamingResponse

from sigmamem_jax._base.texts import printable, shortened
from sigmamem_jax.errors import InputError, NoPeerError, excerpt
from sigmamem_jax.events import chats
from sigmamem_jax.service.dispatcher import Dispatcher, log
from sigmamem_jax.service.guard import as_json, error
from sigmamem_jax.service.requests import Feedback, Reply, Route, Shadow
from sigmamem_jax.service.upstreams import Upstream

MAX_CONVERSATIONS = 100_000
_CHARACTERS = 4  # to a token, until an upstream says how many there were
_MISCONFIGURED = (401, 403, 404)


class UpstreamError(Exception):
    """Its text is our own: an upstream's may quote the key."""

    def __init__(self, cause: str, status: int = 0) -> None:
        super().__init__(cause)
        self.status = status


class Proxy:
    def __init__(
        self, dispatcher: Dispatcher, upstreams: dict[str, Upstream], shadow: bool
    ) -> None:
        self._dispatcher = dispatcher
        self.upstreams = upstreams
        self._shadow = shadow
        self.client = httpx.AsyncClient(limits=httpx.Limits(max_connections=None))
        self._conversations: OrderedDict[int, str] = OrderedDict()

    def troubles(self) -> list[str]:
        return [f"{name}: {one.trouble}" for name, one in self.upstreams.items() if one.trouble]

    async def chat(self, body: Any, conversation: str | None) -> Response:
        if not (isinstance(body, dict) and chats.is_chat(body.get("messages"))):
            raise InputError(
                'the body has no "messages". Give a list of them, each with a role and content.'
            )
        if not isinstance(body.get("stream_options") or {}, dict):
            raise InputError('"stream_options" is no object. Leave it out.')
        named = body.get("model")
        peers = self._dispatcher.store.held.peers
        left = [name for name in self.upstreams if name in peers]
        left = [name for name in left if name == named] or left
        if not left:
            raise NoPeerError("no upstream is a peer of the store any more. Add one back.")
        tokens = len(json.dumps(body["messages"], ensure_ascii=False)) / _CHARACTERS
        failures = []
        while left:
            made = await self._route(chats.text(body["messages"]), left, tokens, conversation)
            try:
                response = await self._call(made, body)
                if conversation:
                    self._remember(conversation, made["peer"])
                return response
            except UpstreamError as failure:
                self._cool(made["peer"], failure)
                await self._settle(made, release=[made["peer"]])
                left.remove(made["peer"])
                failures.append(
                    f"upstream {excerpt(made['peer'])} {self.upstreams[made['peer']].trouble}"
                )
                if failure.status in _MISCONFIGURED:
                    break
        # OpenAI's clients would retry, and so hide the failure.
        return error(502, UpstreamError(" ".join(failures)), {"x-should-retry": "false"})

    async def _route(
        self, task: str, left: list[str], tokens: float, conversation: str | None
    ) -> Reply:
        ready = [name for name in left if self.upstreams[name].resumes <= time.monotonic()] or left
        if conversation and (kept := self._conversations.get(hash(conversation))) in ready:
            ready = [kept]
        costs: Any = {
            n: self.upstreams[n].cost(tokens, self.upstreams[n].output_tokens) for n in ready
        }
        if self._shadow and self._dispatcher.store.held.settings.baseline in ready:
            return await self._dispatcher.apply(Shadow(task=task, available=ready, costs=costs))
        return await self._dispatcher.apply(
            Route.of({"task": task, "available": ready, "costs": costs})
        )

    async def _call(self, made: Reply, body: dict[str, Any]) -> Response:
        upstream = self.upstreams[made["peer"]]
        started = time.perf_counter()
        streams = body.get("stream") is True
        options = body.get("stream_options") or {}
        sent = body | {"model": upstream.model}
        if streams:
            sent["stream_options"] = options | {"include_usage": True}
        keys = {"authorization": f"Bearer {upstream.key}"} if upstream.key else {}
        request = self.client.build_request(
            "POST",
            f"{upstream.url.rstrip('/')}/chat/completions",
            content=json.dumps(sent),
            headers=keys | {"content-type": "application/json"},
            timeout=httpx.Timeout(upstream.timeout, connect=min(upstream.timeout, 10)),
        )
        headers = {
            f"x-sigmamem-{k}": quote(printable(made[k]))
            for k in ("id", "peer", "shadow")
            if k in made
        }
        answer = None
        try:
            answer = await self.client.send(request, stream=True)
            status = answer.status_code
            if streams and status == 200:
                chunks = _chunks(answer)
                first = await anext(chunks, None)  # until this arrives, it can still fail over
                if not _is_completion(first):
                    raise UpstreamError("sent no completion")
                await self._dispatcher.durable()
                relayed = self._relay(
                    made, first, chunks, answer, bool(options.get("include_usage")), started
                )
                answer = None
                return StreamingResponse(relayed, headers=headers, media_type="text/event-stream")
            content = await answer.aread()
        except httpx.HTTPError as failure:
            raise UpstreamError(f"could not be reached ({type(failure).__name__})") from None
        finally:
            if answer is not None:
                await answer.aclose()
        if 400 <= status < 500 and status not in (
            *_MISCONFIGURED,
            402,
            408,
            429,
        ):  # the caller's fault
            await self._settle(made, release=[made["peer"]])
            shown = content.replace(upstream.key.encode(), b"[key]") if upstream.key else content
            return Response(shown, status, headers, "application/json")
        if status != 200:
            raise UpstreamError(f"answered {status}", status)
        completion = _decoded(content)
        if not _is_completion(completion):
            raise UpstreamError("sent no completion")
        await self._charge(made, completion.get("usage"), started)
        return as_json(completion | {"id": made["id"]}, headers=headers)

    async def _relay(
        self,
        made: Reply,
        chunk: Any,
        rest: AsyncIterator[Any],
        answer: httpx.Response,
        wants_usage: bool,
        started: float,
    ) -> AsyncIterator[str]:
        usage = None
        ended = False
        try:
            while chunk is not None:
                if not _is_completion(chunk):
                    raise UpstreamError("sent an error in its stream")
                usage = chunk.get("usage") or usage
                if chunk["choices"] or wants_usage:
                    yield f"data: {json.dumps(chunk | {'id': made['id']})}\n\n"
                chunk = await anext(rest, None)
            await self._charge(made, usage, started)
            ended = True
        except (httpx.HTTPError, UpstreamError):
            self._cool(made["peer"], UpstreamError("broke off its stream"))
        except InputError:  # the disk is full, and the cost waits to be written
            ended = True
        finally:
            with anyio.CancelScope(shield=True):  # the caller may have hung up
                await answer.aclose()
        broken = {
            "error": {"message": "the upstream broke off its stream", "type": "UpstreamError"}
        }
        yield f"data: {'[DONE]' if ended else json.dumps(broken)}\n\n"

    async def _charge(self, made: Reply, usage: Any, started: float) -> None:
        """Without a count of tokens, the expected cost stands."""
        name = made["peer"]
        metrics = self._dispatcher.metrics
        upstream = self.upstreams[name]
        upstream.trouble = ""
        metrics.latency.labels(printable(name)).observe(time.perf_counter() - started)
        counts: list[Any] = [
            usage.get(f"{k}_tokens") for k in ("prompt", "completion") if isinstance(usage, dict)
        ]
        if not (counts and all(type(count) is int and 0 <= count < 1e9 for count in counts)):
            return await self._dispatcher.durable()
        upstream.output_tokens += 0.05 * (counts[1] - upstream.output_tokens)
        metrics.spent.labels(printable(name)).inc(cost := upstream.cost(*counts))
        return await self._settle(made, costs={name: cost})

    async def _settle(self, made: Reply, **fields: Any) -> None:
        with suppress(InputError):  # the decision may have expired, or been given a cost, meanwhile
            await self._dispatcher.apply(Feedback(id=made["id"], labels={}, **fields))
        await self._dispatcher.durable()

    def _cool(self, name: str, failure: UpstreamError) -> None:
        upstream = self.upstreams[name]
        remedy = " Check its key, url and model." * (failure.status in _MISCONFIGURED)
        upstream.resumes = time.monotonic() + upstream.cooldown
        upstream.trouble = f"{failure}.{remedy}"
        self._dispatcher.metrics.failures.labels(
            printable(name), failure.status or "no reply"
        ).inc()
        log.warning("Upstream %s %s", shortened(name, 60), upstream.trouble)

    def _remember(self, conversation: str, peer: str) -> None:
        self._conversations[hash(conversation)] = peer
        self._conversations.move_to_end(hash(conversation))
        if len(self._conversations) > MAX_CONVERSATIONS:
            self._conversations.popitem(last=False)


async def _chunks(answer: httpx.Response) -> AsyncIterator[Any]:
    """Of server-sent events. Lines end at a newline alone: text may hold other line separators."""
    rest = b""
    finished = False
    async for piece in answer.aiter_bytes():
        *lines, rest = (rest + piece).split(b"\n")
        for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
            finished |= data == b"[DONE]" or bool(re.search(rb'"finish_reason": ?"', data))
            if data != b"[DONE]":
                yield _decoded(data)
    if not finished:
        raise UpstreamError("broke off its stream")


def _decoded(content: bytes) -> Any:
    try:
        return json.loads(content) or {}
    except (ValueError, RecursionError):
        return {}


def _is_completion(found: Any) -> bool:
    return isinstance(found, dict) and isinstance(found.get("choices"), list)
