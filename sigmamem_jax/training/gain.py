"""Did the head help? `route` with it and without, on events that training never saw."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sigmamem_jax._base import statistics
from sigmamem_jax.evaluation import verdicts
from sigmamem_jax.evaluation.scoring import Scorecard
from sigmamem_jax.events import Stream
from sigmamem_jax.nn.encoders.loading import OWN_VECTORS
from sigmamem_jax.nn.head import Head, in_mode
from sigmamem_jax.policies import registry
from sigmamem_jax.runtime.blocks import stream_blocks
from sigmamem_jax.runtime.replay import replay
from sigmamem_jax.training.shards import Vectors

_MIN_EVENTS = 20
_HEADLINES = {
    "better": "The head helps",
    "level": "The head makes no clear difference",
    "worse": "The head does harm",
}


def measured(head: Head, tests: Sequence[tuple[Stream, Vectors]]) -> dict[str, Any]:
    head = in_mode(head, None)
    head.encoder = OWN_VECTORS  # the tasks are already encoded
    pairs = [[_credit(*test, one) for one in (head, None)] for test in tests]
    own, other = np.concatenate([np.empty((2, 0)), *pairs], axis=1)
    known = ~np.isnan(own + other)
    if known.sum() < _MIN_EVENTS:
        reason = f"Whether the head helps is unknown: only {known.sum():,} test events can tell."
        return {"verdict": "unknown", "reason": reason}
    own = own[known]
    other = other[known]
    means = (float(own.mean()), float(other.mean()))
    more = f", on {len(own):,} tasks that training never saw"
    found = verdicts.comparison(
        statistics.difference(own, other), *means, "no head", len(own), more
    )
    reason = f"{_HEADLINES[found.verdict]}: route scores {found.reason}"
    return {"verdict": found.verdict} | found.summary() | {"reason": reason}


def _credit(stream: Stream, vectors: Vectors, head: Head | None) -> np.ndarray:
    """From an empty memory. NaN where a task is repeated, or the choice has no label."""
    rule = registry.default(registry.Options(False, head=head), ["route"])
    card = Scorecard(stream, {"route": registry.RULES["route"]})
    for block, [decided] in replay(
        [rule], stream_blocks(stream, vectors=vectors, head=head), False
    ):
        card.add(block.table, decided)
    firsts = verdicts.first_appearances(
        hash(t or v.tobytes()) for t, v in zip(stream.tasks, vectors, strict=True)
    )
    return np.where(firsts, card.records()["route"].label, np.nan)
