"""The paper's CF@r streams, where each domain's best peer is made wrong on a share r of tasks."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError
from sigmamem_jax.events.stream import Stream

_ELIGIBLE_TENTHS = 9


def counterfactual(stream: Stream, ratio: float, seed: int = 0) -> Stream:
    """The paper's CF@r: the stream with each domain's best peer made wrong on some tasks.

    In each domain, an event is eligible when the best peer (with the most credit) is right and
    another is wrong. Events are dropped until 90% are eligible. On a share `ratio` of those kept,
    the best peer's response, answer and label are swapped with those of the wrong peer that has
    been used least. The domains are then shuffled together.

    For one seed, every ratio has the same events in the same order, and the swaps are nested.

    Args:
        stream: the events, with their domains.
        ratio: r, from 0 to 0.9; 0.5 gives CF@50.
        seed: draws the events, their order and the swaps.
    """
    checks.within("ratio", ratio, 0, _ELIGIBLE_TENTHS / 10, ", such as 0.5 for CF@50")
    checks.count("seed", seed, low=0)
    rng = np.random.default_rng(seed)
    entries = stream.entries
    event = stream.event_of_entries()
    source = np.arange(len(event))
    domains = np.unique([domain or "" for domain in stream.domains], return_inverse=True)[1]
    kept = []
    for domain in range(domains.max() + 1):
        rows = np.flatnonzero(domains[event] == domain)
        best = np.bincount(entries.peer[rows], np.nan_to_num(entries.label[rows])).argmax()
        right = rows[(entries.peer[rows] == best) & (entries.label[rows] > 0.5)]
        right = right[np.isin(event[right], event[rows[entries.label[rows] <= 0.5]])]
        right = rng.permutation(right)
        others = rng.permutation(np.setdiff1d(event[rows], event[right]))
        size = min(len(right) + len(others), len(right) * 10 // _ELIGIBLE_TENTHS)
        kept += [event[right], others[: size - len(right)]]
        _swap(stream, right[: round(ratio * size)], event, source)
    events = np.concatenate(kept)
    if not len(events):
        raise InputError(
            "no event has its domain's best peer right and another peer wrong, so there is "
            "nothing to swap. Give a stream with labels for two or more peers."
        )
    swapped = entries._replace(
        label=entries.label[source],
        answer=entries.answer[source],
        response=entries.response[source],
    )
    return replace(stream, entries=swapped).take(rng.permutation(events))


def _swap(
    stream: Stream,
    rows: Int[np.ndarray, " swaps"],
    event: Int[np.ndarray, " entries"],
    source: Int[np.ndarray, " entries"],
) -> None:
    """Exchange each of these rows of `source` with that of its event's least-used wrong peer."""
    uses = np.zeros(len(stream.peers), int)
    for row in rows:
        start, stop = stream.offsets[event[row] : event[row] + 2]
        wrong = start + np.flatnonzero(stream.entries.label[start:stop] <= 0.5)
        other = wrong[uses[stream.entries.peer[wrong]].argmin()]
        uses[stream.entries.peer[other]] += 1
        source[row] = other
        source[other] = row
