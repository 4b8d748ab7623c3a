"""A plug-in that lets a memory choose among a LiteLLM router's deployments."""

import asyncio
import logging
import os
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from sigmamem_jax._base import chats
from sigmamem_jax.errors import InputError
from sigmamem_jax.service.client import Client

__all__ = ["Plugin", "served"]

_COOLDOWN = 30.0  # seconds
_REFUSALS = 3  # in a row, after which a peer is taken to refuse everything
_PATIENCE = 2.0  # seconds for which a request waits for a server
_OUTAGE = 10.0  # seconds for which LiteLLM then chooses by itself
_NARROWED = "_routing_plugin_candidate_models"


class Plugin(CustomLogger):  # type: ignore[misc]
    """Give it to `Router(plugins=)`, to route, and to `litellm.callbacks`, to be told the costs.

    Peers are named as the deployments' `litellm_params["model"]`. A model group that has no peer
    among them is left to LiteLLM. So is every request while the server of a `Client` is down. A
    failed call gets no label, and its peer rests for 30 seconds. For a status such as 400, which
    may be the request's doing, that takes three in a row.

    Args:
        memory: a `SigmaMem`, or a `Client` of a server.

    Example:
        litellm.callbacks = [plugin := Plugin(memory)]
        router = litellm.Router(model_list=deployments, plugins=[plugin])
        decision = {}
        reply = await router.acompletion("chat", messages, metadata={"sigmamem": decision})
        memory.feedback(decision["id"], True)
    """

    def __init__(self, memory: Any) -> None:
        super().__init__()
        # LiteLLM drops a callback whose class and public fields are those of an earlier one.
        self.identity = uuid.uuid4().hex
        self._memory = memory
        self._resumes = dict[str, float]()
        self._refusals = Counter[str]()
        self._down_until = 0.0

    async def run(self, context: Any) -> Any:
        # LiteLLM keeps the last attempt's choice in this list, and applies it to a fallback too.
        narrowed = context.metadata.get(_NARROWED)
        if isinstance(narrowed, list):
            narrowed[:] = context.candidate_models
        earlier = self._decision(context.metadata) or {}
        tried = earlier.get("tried", [])
        made = await self._unless_down(self._route, context, tried)
        wanted = context.metadata.get("sigmamem")
        wanted = wanted if isinstance(wanted, dict) else {}
        if made:
            context.candidate_models = [made.peer]
            wanted.update(id=made.id, peer=made.peer)
            context.signals["sigmamem"] = wanted | {
                "tried": [*tried, made.peer],
                "plugin": self.identity,
            }
        elif earlier:  # Its id is that of a call which failed, and must get no label or cost.
            wanted.update(id=None, peer=None)
            context.signals["sigmamem"] = {}
        return context

    def _route(self, context: Any, tried: list[str]) -> Any:
        peers = self._memory.peers
        known = [name for name in context.candidate_models if name in peers]
        untried = [name for name in known if name not in tried] or known
        ready = [name for name in untried if self._resumes.get(name, 0) <= time.monotonic()]
        task = chats.text(context.structured_messages)
        return self._memory.route(task, available=ready or untried) if known else None

    async def async_pre_call_deployment_hook(self, kwargs: Any, call_type: Any) -> Any:
        """Give each peer a cache of its own, so that a hit is the chosen peer's answer."""
        made = self._decision(kwargs.get("metadata") or kwargs.get("litellm_metadata"))
        if not made:
            return None
        cache = kwargs.get("cache") or {}
        return kwargs | {
            "cache": cache | {"namespace": f"{cache.get('namespace', '')}{made['peer']}"}
        }

    async def async_post_call_response_headers_hook(self, data: Any, *_: Any, **__: Any) -> Any:
        """LiteLLM's proxy adds these headers to its reply."""
        made = self._decision(data.get("metadata") or data.get("litellm_metadata"))
        return {"x-sigmamem-id": made["id"]} if made else None

    async def async_log_success_event(self, kwargs: Any, *_: Any, **__: Any) -> None:
        made = self._decision(kwargs["litellm_params"].get("metadata"))
        if not made:
            return
        if kwargs.get("cache_hit"):
            await self._report(made, release=[made["peer"]])
            return
        self._refusals[made["peer"]] = 0
        if kwargs.get("response_cost") is not None:
            await self._report(made, costs={made["peer"]: kwargs["response_cost"]})

    async def async_log_failure_event(self, kwargs: Any, *_: Any, **__: Any) -> None:
        made = self._decision(kwargs["litellm_params"].get("metadata"))
        if not made:
            return
        peer = made["peer"]
        is_refusal = getattr(kwargs.get("exception"), "status_code", 0) in (400, 403, 413, 422)
        self._refusals[peer] += is_refusal
        if not is_refusal or self._refusals[peer] >= _REFUSALS:
            self._resumes[peer] = time.monotonic() + _COOLDOWN
        await self._report(made, release=[peer])

    async def _report(self, made: Any, **fields: Any) -> None:
        with suppress(InputError):  # The decision may have expired, or been graded, meanwhile.
            await self._unless_down(lambda: self._memory.feedback(made["id"], {}, **fields))

    async def _unless_down(self, call: Callable[..., Any], *arguments: Any) -> Any:
        if time.monotonic() < self._down_until:
            return None
        patience = _PATIENCE if isinstance(self._memory, Client) else None
        try:
            return await asyncio.wait_for(asyncio.to_thread(call, *arguments), patience)
        except (TimeoutError, ConnectionError):
            logging.getLogger("sigmamem").warning("sigmamem serve is down, so LiteLLM chooses.")
            self._down_until = time.monotonic() + _OUTAGE
            return None

    def _decision(self, metadata: Any) -> Any:
        """Every plug-in of the process is told of every call, and heeds only its own."""
        made = ((metadata or {}).get("routing_plugin_signals") or {}).get("sigmamem")
        return made if made and made.get("plugin") == self.identity else None


# LiteLLM's config file can name this object, and each of its workers then has one.
served = Plugin(Client(os.environ.get("SIGMAMEM_URL", "http://127.0.0.1:8400")))
