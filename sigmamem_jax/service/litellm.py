"""A plug-in that lets a memory choose among a LiteLLM router's deployments."""

import asyncio
import time
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from sigmamem_jax.events import chats

__all__ = ["Plugin"]

_COOLDOWN = 30.0  # seconds


class Plugin(CustomLogger):  # type: ignore[misc]
    """Give it to `Router(plugins=)`, to route, and to `litellm.callbacks`, to be told the costs.

    Peers are named as the deployments' `litellm_params["model"]`. A model group that has no peer
    among them is left to LiteLLM. A failed call gets no label, and its peer rests for 30 seconds.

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
        self._memory = memory
        self._resumes = dict[str, float]()

    async def run(self, context: Any) -> Any:
        peers = await asyncio.to_thread(lambda: self._memory.peers)
        known = [name for name in context.candidate_models if name in peers]
        if known:
            ready = [name for name in known if self._resumes.get(name, 0) <= time.monotonic()]
            task = chats.text(context.structured_messages)
            made = await asyncio.to_thread(self._memory.route, task, available=ready or known)
            context.candidate_models = [made.peer]
            context.signals["sigmamem"] = {"id": made.id, "peer": made.peer}
            wanted = context.metadata.get("sigmamem")
            if isinstance(wanted, dict):
                wanted.update(context.signals["sigmamem"])
        return context

    async def async_log_success_event(self, kwargs: Any, *_: Any, **__: Any) -> None:
        made = _decision(kwargs)
        if made and kwargs.get("response_cost") is not None:
            costs = {made["peer"]: kwargs["response_cost"]}
            await asyncio.to_thread(self._memory.feedback, made["id"], {}, costs=costs)

    async def async_log_failure_event(self, kwargs: Any, *_: Any, **__: Any) -> None:
        made = _decision(kwargs)
        if made:
            if getattr(kwargs.get("exception"), "status_code", 0) not in (400, 413, 422):
                self._resumes[made["peer"]] = time.monotonic() + _COOLDOWN
            await asyncio.to_thread(self._memory.feedback, made["id"], {}, release=[made["peer"]])


def _decision(kwargs: Any) -> Any:
    metadata = kwargs["litellm_params"].get("metadata") or {}
    return metadata.get("routing_plugin_signals", {}).get("sigmamem")
