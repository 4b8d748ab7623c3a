"""What the proxy has lately seen of an upstream, and whether it should be called."""

import statistics
import time
from collections import deque
from dataclasses import dataclass, field

import httpx

from sigmamem_jax._base.hosts import is_loopback
from sigmamem_jax.service.calls import MISCONFIGURED, Call, UpstreamError
from sigmamem_jax.service.upstreams import Upstream

_TIMED_CALLS = 9
_FEWEST_TIMED = 3
_TIMING_SECONDS = 300.0  # A timing counts for so long, so a slow upstream is tried again.


@dataclass
class Health:
    upstream: Upstream
    trouble: str = ""  # until a call succeeds
    since: float = 0.0  # the time at which that began
    resumes: float = 0.0  # on the monotonic clock, as are the next two
    insists: float = 0.0  # Until then it has asked not to be called at all.
    vouched: float = 0.0  # Until then a probe has shown that it works, or is finding out.
    takes_usage_option: bool = True
    output_tokens: float = 200.0  # a running mean
    timings: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_TIMED_CALLS))

    def __post_init__(self) -> None:
        # Each has its own connections, so that one which hangs slows no other.
        self.client = httpx.AsyncClient(
            limits=httpx.Limits(max_connections=None),
            trust_env=not is_loopback(self.upstream.address.host),
        )

    @property
    def is_resting(self) -> bool:
        return self.resumes > time.monotonic()

    @property
    def wait(self) -> float:
        """The seconds for which it must not be called."""
        return max(self.insists - time.monotonic(), 0)

    def is_slower(self, limit: float | None) -> bool:
        oldest = time.monotonic() - _TIMING_SECONDS
        seconds = [taken for at, taken in self.timings if at > oldest]
        return len(seconds) >= _FEWEST_TIMED and statistics.median(seconds) > (limit or 1e99)

    def served(self, call: Call) -> None:
        self.trouble = ""
        self.resumes = 0
        self.output_tokens += 0.05 * (call.tokens.output - self.output_tokens)
        self.timings.append((time.monotonic(), call.seconds or 0))

    def rest(self, failure: UpstreamError) -> None:
        asked = failure.retry_after
        self.resumes = time.monotonic() + (self.upstream.cooldown if asked is None else asked)
        self.insists = 0 if asked is None else self.resumes
        self.since = self.since if self.trouble else time.time()
        needs_mending = failure.status in MISCONFIGURED or failure.is_refusal
        self.trouble = f"{failure}." + " Check its key, credit, url and model." * needs_mending
