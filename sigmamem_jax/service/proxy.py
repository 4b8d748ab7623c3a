"""`/v1/chat/completions`: find whom a model's name stands for, route, and fail over."""

import asyncio
import hashlib
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from starlette.responses import Response

from sigmamem_jax._base.texts import printable
from sigmamem_jax.errors import InputError, NoPeerError, excerpt
from sigmamem_jax.service import panels, upstreams
from sigmamem_jax.service.calls import Call, UpstreamError
from sigmamem_jax.service.dispatcher import Dispatcher, log
from sigmamem_jax.service.exchanges import Exchange
from sigmamem_jax.service.fleet import Calls, Chat, Fleet
from sigmamem_jax.service.guard import RefusedError, as_json, reply_headers
from sigmamem_jax.service.judging import Judging
from sigmamem_jax.service.requests import AddPeer, Reply, Route, Shadow
from sigmamem_jax.service.store import Store
from sigmamem_jax.service.upstreams import Config

MODELS = "auto", "cascade", "vote"
MAX_CONVERSATIONS = 100_000
MAX_REFUSALS = 4  # of one request, after which it is taken to be the caller's fault
_BROKEN = {"error": {"message": "the upstream broke off its stream", "type": "UpstreamError"}}


def new_peers(store: Store, config: Config) -> list[AddPeer]:
    """List the upstreams that the store lacks. One that was removed has to be added by name."""
    missing = [name for name in config.upstreams if name not in store.held.peers]
    for name in store.retired.intersection(missing):
        log.warning("Upstream %s was removed from the store, and is not routed to.", excerpt(name))
    return [AddPeer(name=name) for name in missing if name not in store.retired]


class Proxy:
    def __init__(self, dispatcher: Dispatcher, path: Path, config: Config, shadow: bool) -> None:
        self._dispatcher = dispatcher
        self._path = path
        self.shadow = shadow
        self.fleet = Fleet(dispatcher, config)
        self._judging = Judging(self.fleet)
        self._conversations: OrderedDict[int, str] = OrderedDict()
        self._dropped: set[str] = set()  # names and models that the file once had

    @property
    def serving(self) -> list[str]:
        peers = self._dispatcher.store.held.peers
        return [name for name in self.fleet.config.upstreams if name in peers]

    def cautions(self) -> list[str]:
        """Say where the file keeps the store's baseline or its allowance from working."""
        settings = self._dispatcher.store.held.settings
        listed = self.fleet.config.upstreams
        found = []
        if settings.baseline is not None and settings.baseline not in listed:
            found.append(
                f"The baseline, {excerpt(settings.baseline)}, has no upstream, so nothing is held "
                "to its accuracy or compared with it. Add it to the file, or set another baseline."
            )
        has_allowance = settings.budget is not None or settings.give_up is not None
        if has_allowance and not any(u.input_price or u.output_price for u in listed.values()):
            found.append(
                "No upstream has a price, so every call counts as free and nothing is saved. Add "
                "input_price and output_price to the file."
            )
        return found

    def log_cautions(self) -> None:
        for caution in self.cautions():
            log.warning("%s", caution)

    async def reload(self) -> Reply:
        """Read the file again. If it is bad, the old settings stay."""
        config = await asyncio.to_thread(upstreams.read, self._path)
        for request in new_peers(self._dispatcher.store, config):
            await self._dispatcher(request)
        for name, upstream in self.fleet.config.upstreams.items():
            self._dropped |= {name, upstream.model}
        self.fleet.configure(config)
        self.log_cautions()
        removed = [name for name in config.upstreams if name not in self.serving]
        return {"upstreams": self.serving, "removed": removed}

    def chat(
        self, chat: Chat, content: bytes, conversation: str | None, key: str | None
    ) -> Response:
        model = chat.body.get("model")
        names = self._named(model if isinstance(model, str) else "auto")
        # A panel compares single answers, so it cannot weigh calls of tools or several choices.
        is_plain = not (chat.body.get("tools") or chat.body.get("functions"))
        is_plain &= chat.body.get("n") in (None, 1)
        if model in MODELS[1:] and model not in self.fleet.config.upstreams and is_plain:
            produce = partial(panels.serve, self.fleet, self._judging, model, chat, names)
        else:
            produce = partial(self._serve, chat, names, conversation)
        digest = hashlib.sha256(content).digest() if key else b""
        return self.fleet.exchanges.respond(produce, digest, key)

    def _named(self, model: str) -> list[str]:
        """Return the upstreams that a request for this model may go to."""
        config = self.fleet.config
        store = self._dispatcher.store
        serving = self.serving
        own = [model] if model in config.upstreams else []
        if model not in MODELS:
            own = own or [name for name, one in config.upstreams.items() if one.model == model]
        found = [name for name in own if name in serving]
        if found:
            return found
        was_known = model in self._dropped or model in store.retired or model in store.held.peers
        if own or (model not in MODELS and (was_known or config.strict)):
            raise RefusedError(
                404,
                f"the model {excerpt(model)} is not served here. Choose from "
                f"{excerpt([*MODELS, *serving], 400)}.",
            )
        if not serving:
            raise NoPeerError("no upstream is a peer of the store any more. Add one back.")
        return serving

    async def _serve(
        self, chat: Chat, names: list[str], conversation: str | None, exchange: Exchange
    ) -> None:
        fleet = self.fleet
        failed: Calls = {}
        while sum(bool(c.failure and c.failure.is_refusal) for c in failed.values()) < MAX_REFUSALS:
            ready = fleet.ready([name for name in names if name not in failed])
            if not ready:
                break
            made = await self._route(chat, ready, conversation or _tool_loop(chat))
            name = made["peer"]
            call = fleet.call(name, chat)
            try:
                await self._deliver(made, chat, call, exchange)
            except UpstreamError:
                if exchange.head is None:
                    failed[name] = call
                    continue
                exchange.send_event(_BROKEN)
                fleet.examine(made["id"], {name: call})
                return
            self._dispatcher.metrics.routes.labels(printable(name)).inc()
            fleet.examine(made["id"], failed)
            for thread in filter(
                None, (conversation, call.tool_call and chat.task + call.tool_call)
            ):
                self._remember(thread, name)
            self._judging.consider(made, chat, call.text)
            return
        await self._dispatcher.durable()
        exchange.reply(fleet.unserved(names, failed))

    async def _route(self, chat: Chat, ready: list[str], thread: str | None) -> Reply:
        kept = self._conversations.get(hash(thread))
        ready = [kept] if kept in ready else ready
        fields = {"task": chat.task, "available": ready, "costs": self.fleet.quotes(ready, chat)}
        is_shadowed = self.shadow and self._dispatcher.store.held.settings.baseline in ready
        request = (Shadow if is_shadowed else Route).of(fields)
        return await self._dispatcher.apply(request, counts=False)

    async def _deliver(self, made: Reply, chat: Chat, call: Call, exchange: Exchange) -> None:
        """Make the call and pass on its reply. However it ends, it is charged."""
        headers = reply_headers({key: made.get(key) for key in ("id", "peer", "shadow")})
        completion: dict[str, Any] = {}
        try:
            if chat.streams:
                await self._relay(made, chat, call, exchange, headers)
            else:
                completion = await call.whole()
        finally:
            runs_trials = call.seconds and self._judging.takes(call.text)
            unused = () if runs_trials else made.get("trials", ())
            await self.fleet.settle(made["id"], {made["peer"]: call}, unused)
            if exchange.head or not call.seconds:
                with suppress(InputError):  # The disk is full, and the cost waits to be written.
                    await self._dispatcher.durable()
        if chat.streams:
            exchange.send_event("[DONE]")
        else:
            await self._dispatcher.durable()
            exchange.reply(as_json(completion | {"id": made["id"]}, headers=headers))

    async def _relay(
        self, made: Reply, chat: Chat, call: Call, exchange: Exchange, headers: dict[str, str]
    ) -> None:
        """Ask for the stream's usage, unless this upstream has been found to reject that."""
        health = self.fleet.health[made["peer"]]

        async def relay(asks_for_usage: bool) -> None:
            async for chunk in call.chunks(asks_for_usage):
                if exchange.head is None:
                    await self._dispatcher.durable()
                    exchange.begin_stream(headers)
                if chunk["choices"] or chat.wants_usage:
                    exchange.send_event(chunk | {"id": made["id"]})

        adds_option = health.takes_usage_option and not chat.wants_usage
        try:
            await relay(adds_option)
        except UpstreamError as failure:
            if not (adds_option and failure.is_refusal):
                raise
            await relay(False)
            health.takes_usage_option = False

    def _remember(self, thread: str, peer: str) -> None:
        self._conversations[hash(thread)] = peer
        self._conversations.move_to_end(hash(thread))
        if len(self._conversations) > MAX_CONVERSATIONS:
            self._conversations.popitem(last=False)


def _tool_loop(chat: Chat) -> str | None:
    """If the request brings the results of tools, name the reply that called for them."""
    messages = chat.body["messages"]
    if messages[-1].get("role") != "tool":
        return None
    with suppress(LookupError, TypeError, StopIteration):
        calls = next(one["tool_calls"] for one in reversed(messages) if one.get("tool_calls"))
        return f"{chat.task}{calls[0]['id']}"
    return None
