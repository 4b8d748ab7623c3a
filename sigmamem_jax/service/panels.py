"""The proxy's models `cascade` and `vote`, which ask several upstreams and give one reply."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import stated
from sigmamem_jax.service.calls import Json, UpstreamError
from sigmamem_jax.service.exchanges import Exchange
from sigmamem_jax.service.fleet import Calls, Chat, Fleet
from sigmamem_jax.service.guard import as_json, reply_headers
from sigmamem_jax.service.judging import Judging
from sigmamem_jax.service.requests import Cascade, Reply, Vote


@dataclass
class _Panel:
    fleet: Fleet
    chat: Chat
    calls: Calls = field(default_factory=dict)
    completions: dict[str, Json] = field(default_factory=dict)
    made: Reply | None = None

    @property
    def answers(self) -> dict[str, str | None]:
        """Each peer's final answer if it states one, and otherwise all that it said."""
        texts = {name: call.text if call.seconds else "" for name, call in self.calls.items()}
        return {name: stated.answer_or_text(text) or None for name, text in texts.items()}

    async def ask(self, name: str) -> None:
        self.calls[name] = self.fleet.call(name, self.chat)
        with suppress(UpstreamError):
            self.completions[name] = await self.calls[name].whole()

    async def vote(self, ready: list[str]) -> None:
        try:
            await asyncio.gather(*map(self.ask, ready))
        finally:  # Even if the caller has left, the calls need an event to be charged to.
            request = Vote(task=self.chat.task, answers=self.answers)
            self.made = await self.fleet.dispatcher.apply(request)

    async def cascade(self, ready: list[str]) -> None:
        apply = self.fleet.dispatcher.apply
        task = self.chat.task
        quotes = self.fleet.quotes(ready, self.chat)
        self.made = await apply(Cascade(task=task, available=ready, costs=quotes))
        while self.made["ask"]:
            await self.ask(self.made["ask"])
            self.made = await apply(Cascade(task=task, answers=self.answers, join=self.made["id"]))


async def serve(
    fleet: Fleet, judging: Judging, model: str, chat: Chat, names: list[str], exchange: Exchange
) -> None:
    panel = _Panel(fleet, chat.unstreamed())
    ready = fleet.ready(names)
    try:
        if ready:
            await (panel.vote(ready) if model == "vote" else panel.cascade(ready))
    finally:
        if panel.made:
            await fleet.settle(panel.made["id"], panel.calls)
            with suppress(InputError):
                await fleet.dispatcher.durable()
    await fleet.dispatcher.durable()
    if not (panel.made and panel.completions):
        exchange.reply(fleet.unserved(names, panel.calls))
        return

    made = panel.made
    speaker = next(iter(made["supporters"] or panel.completions))
    fleet.examine(made["id"], panel.calls)
    judging.consider(made, chat, panel.calls[speaker].text)
    confidence = None if made["confidence"] is None else f"{made['confidence']:.4f}"
    fields = {"id": made["id"], "peer": speaker, "confidence": confidence}
    headers = reply_headers(fields | {"asked": list(panel.calls)})
    completion = panel.completions[speaker] | {"id": made["id"], "usage": _usage(panel.calls)}
    if chat.streams:
        _stream(completion, chat, headers, exchange)
    else:
        exchange.reply(as_json(completion, headers=headers))


def _usage(calls: Calls) -> Json:
    prompt = round(sum(call.tokens.prompt for call in calls.values()))
    output = round(sum(call.tokens.output for call in calls.values()))
    return {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}


def _stream(completion: Json, chat: Chat, headers: dict[str, str], exchange: Exchange) -> None:
    """The winner is known only at the end, so its whole answer is one chunk."""
    choice = completion["choices"][0]
    delta = {
        "index": 0,
        "delta": choice.get("message"),
        "finish_reason": choice.get("finish_reason"),
    }
    chunk = completion | {"object": "chat.completion.chunk"}
    exchange.begin_stream(headers)
    exchange.send_event(chunk | {"choices": [delta], "usage": None})
    if chat.wants_usage:
        exchange.send_event(chunk | {"choices": []})
    exchange.send_event("[DONE]")
