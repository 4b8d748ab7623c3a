"""The upstreams in service: whom a request may go to, and what follows from each call.

A failure gets no label, since an outage is not a wrong answer. If it may have been the request's
doing, and another upstream then served that request, a short probe tells whether to rest the first.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from sigmamem_jax._base import chats
from sigmamem_jax._base.texts import printable, shortened
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.service import guard, tokens
from sigmamem_jax.service.calls import BUSY, Call, Json, UpstreamError
from sigmamem_jax.service.dispatcher import Dispatcher, log
from sigmamem_jax.service.exchanges import Exchanges
from sigmamem_jax.service.health import Health
from sigmamem_jax.service.requests import Settle
from sigmamem_jax.service.tokens import Tokens
from sigmamem_jax.service.upstreams import Config

_PROBE = {"messages": [{"role": "user", "content": "Reply with the word OK."}]}

Calls = dict[str, Call]  # by the upstream's name


@dataclass(frozen=True)
class Chat:
    """A request that has been checked."""

    body: Json
    task: str
    prompt_tokens: float

    @classmethod
    def of(cls, body: Any) -> "Chat":
        if not (isinstance(body, dict) and chats.is_chat(body.get("messages"))):
            raise InputError(
                'the body has no "messages". Give a list of them, each with a role and content.'
            )
        if not isinstance(body.get("stream_options") or {}, dict):
            raise InputError('"stream_options" is no object. Leave it out.')
        estimate = tokens.estimated([body["messages"], body.get("tools")])
        return cls(body, chats.text(body["messages"]), estimate)

    @property
    def streams(self) -> bool:
        return self.body.get("stream") is True

    @property
    def wants_usage(self) -> bool:
        return bool((self.body.get("stream_options") or {}).get("include_usage"))

    def unstreamed(self) -> "Chat":
        body = {k: v for k, v in self.body.items() if k not in ("stream", "stream_options")}
        return Chat(body, self.task, self.prompt_tokens)


class Fleet:
    def __init__(self, dispatcher: Dispatcher, config: Config) -> None:
        self.dispatcher = dispatcher
        self.exchanges = Exchanges()
        self.health: dict[str, Health] = {}
        self._former: list[Health] = []
        self.configure(config)

    def configure(self, config: Config) -> None:
        """An upstream whose settings have changed starts afresh. Calls in progress go on."""
        self.config = config
        kept = {n: h for n, h in self.health.items() if h.upstream == config.upstreams.get(n)}
        self._former += [health for name, health in self.health.items() if name not in kept]
        self.health = {n: kept.get(n) or Health(one) for n, one in config.upstreams.items()}

    async def close(self) -> None:
        await self.exchanges.close()
        for health in (*self.health.values(), *self._former):
            await health.client.aclose()

    def ready(self, names: Sequence[str]) -> list[str]:
        """Leave out those that rest or are slow, unless that leaves nobody."""
        allowed = [name for name in names if name in self.health and not self.health[name].wait]
        well = [name for name in allowed if not self.health[name].is_resting] or allowed
        return [n for n in well if not self.health[n].is_slower(self.config.max_seconds)] or well

    def quotes(self, names: Sequence[str], chat: Chat) -> dict[str, float | None]:
        healths = {name: self.health[name] for name in names}
        return {
            name: Tokens(chat.prompt_tokens, health.output_tokens).cost(health.upstream)
            for name, health in healths.items()
        }

    def call(self, name: str, chat: Chat) -> Call:
        if name not in self.health:
            raise guard.RefusedError(503, "the upstreams were reloaded just now. Try again.")
        health = self.health[name]
        return Call(health.client, health.upstream, chat.body, chat.prompt_tokens)

    async def settle(self, id: str, calls: Calls, release: Sequence[str] = ()) -> None:
        """Charge these calls to a decision, and learn what they say of their upstreams."""
        entries: dict[str, Any] = {}
        for name, call in calls.items():
            self.note(name, call)
            unfinished = None if call.seconds else "the caller left"
            entries[name] = [call.cost, call.seconds, str(call.failure or "") or unfinished]
        await self.apply(Settle(id=id, calls=entries, release=list(release)))

    async def apply(self, request: Any) -> None:
        # The decision may have expired meanwhile, or the disk be full, which the next reply says.
        with suppress(InputError):
            await self.dispatcher.apply(request)

    def note(self, name: str, call: Call) -> None:
        metrics = self.dispatcher.metrics
        health = self.health.get(name)
        metrics.spent.labels(printable(name)).inc(call.cost)
        if call.failure:
            metrics.failures.labels(printable(name), call.failure.status or "no reply").inc()
            if health and call.failure.is_general:
                self._rest(name, health, call.failure)
        elif health and call.seconds:
            metrics.latency.labels(printable(name)).observe(call.seconds)
            health.served(call)

    def examine(self, id: str, failed: Calls) -> None:
        """Probe those that failed a request which another has served. The decision pays."""
        for name, call in failed.items():
            health = self.health.get(name)
            is_unexplained = call.failure and not call.failure.is_general
            if health and is_unexplained and health.vouched <= time.monotonic():
                health.vouched = math.inf
                self.exchanges.start(self._probe(id, name, health))

    async def _probe(self, id: str, name: str, health: Health) -> None:
        call = Call(health.client, health.upstream, _PROBE, tokens.estimated(_PROBE))
        try:
            await call.whole()
            health.trouble = ""
            health.vouched = time.monotonic() + min(health.upstream.cooldown, 2)
        except UpstreamError as failure:
            health.vouched = 0
            self._rest(name, health, failure)
        if call.cost:
            await self.apply(Settle(id=id, overhead=call.cost))
            with suppress(InputError):
                await self.dispatcher.durable()

    def _rest(self, name: str, health: Health, failure: UpstreamError) -> None:
        was_resting = health.is_resting
        health.rest(failure)
        if not was_resting:
            log.warning("Upstream %s %s", shortened(name, 60), health.trouble)

    def unserved(self, names: Sequence[str], failed: Calls) -> Response:
        """Pass on a refusal if all refused. If some are only busy, let the caller try again."""
        failures = {name: call.failure for name, call in failed.items() if call.failure}
        healths = {name: self.health[name] for name in names if name in self.health}
        refusing = [name for name, failure in failures.items() if failure.is_refusal]
        # One that is known to be broken refuses everything, so its word counts least.
        sound = [name for name in refusing if name in healths and not healths[name].trouble]
        waits = [
            health.wait or 1
            for name, health in healths.items()
            if health.wait or (name in failures and failures[name].status in BUSY)
        ]
        if refusing and not (waits and len(refusing) < 2):
            refusal = failures[(sound or refusing)[0]]
            return Response(refusal.body, refusal.status, media_type="application/json")
        causes = [
            f"upstream {excerpt(name)} {health.trouble or f'{failures[name]}.'}"
            for name, health in healths.items()
            if name in failures or health.wait
        ]
        error = UpstreamError(" ".join(causes) or "no upstream could be called.")
        if waits:
            return guard.error(429, error, {"retry-after": str(math.ceil(min(waits)))})
        # OpenAI's clients would retry, and so hide the failure.
        return guard.error(502, error, {"x-should-retry": "false"})
