"""What a call costs: by the tokens that its upstream reports, or else by an estimate of them."""

from typing import Any, NamedTuple

from sigmamem_jax.service.upstreams import Upstream

CHARACTERS = 4  # to a token
_ATTACHMENT = 1000  # tokens for a picture, a sound or a file, whose bytes are not text
_ATTACHMENTS = ("image_url", "input_audio", "audio", "file", "source")
_MILLION = 1e6


class Tokens(NamedTuple):
    prompt: float  # with those that were cached
    output: float  # with any reasoning
    cached: float = 0

    def cost(self, upstream: Upstream) -> float:
        price = upstream.input_price
        discount = 0 if upstream.cached_price is None else price - upstream.cached_price
        of_prompt = self.prompt * price - self.cached * discount
        return (of_prompt + self.output * upstream.output_price) / _MILLION


def reported(usage: Any) -> Tokens | None:
    """Some providers leave reasoning out of `completion_tokens`, and show it only elsewhere."""
    prompt = _count(usage, "prompt_tokens")
    completion = _count(usage, "completion_tokens")
    reasoning = _count(usage, "completion_tokens_details", "reasoning_tokens")
    listed = completion + reasoning if reasoning > completion else completion
    output = max(listed, _count(usage, "total_tokens") - prompt)
    cached = _count(usage, "prompt_tokens_details", "cached_tokens")
    cached = cached or _count(usage, "prompt_cache_hit_tokens")
    return Tokens(prompt, output, min(cached, prompt)) if prompt or output else None


def estimated(value: Any) -> float:
    """Estimate the tokens in part of a request or a reply, from all the text within it."""
    if isinstance(value, str):
        return len(value) / CHARACTERS
    if isinstance(value, list):
        return sum(map(estimated, value))
    if not isinstance(value, dict):
        return 0
    parts = (part for part in value.items() if part[0] not in ("role", "type") and part[1])
    return sum(_ATTACHMENT if key in _ATTACHMENTS else estimated(inner) for key, inner in parts)


def _count(usage: Any, *path: str) -> int:
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if type(usage) is int and 0 <= usage < 1e9 else 0
