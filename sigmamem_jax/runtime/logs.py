"""A log of another router's choices: one label an event, with the probability of that choice."""

import numpy as np
from jaxtyping import Float

from sigmamem_jax.events import Stream

MAX_WEIGHT = 20.0


def is_logged(stream: Stream) -> bool:
    """Whether most graded events have one label, and a propensity for it."""
    labels, known = _by_event(stream, np.ones(len(stream.entries.peer)))
    return bool(2 * np.sum((labels == 1) & (known == 1)) > np.sum(labels > 0))


def weights(stream: Stream) -> Float[np.ndarray, " events"] | None:
    """Return the peer's share of the labels so far over its propensity, if the log has those.

    Weighted so, a peer's labels are spread over the tasks as the traffic is, and keep their number.
    """
    peer = stream.entries.peer
    propensity = stream.entries.propensity
    usable = _usable(stream)
    if not usable.any():
        return None
    events = stream.event_of_entries()[usable]
    order = np.argsort(peer[usable], kind="stable")
    earlier = np.empty(len(order))
    earlier[order] = np.arange(len(order)) - np.searchsorted(*[peer[usable][order]] * 2)
    before = np.unique(events, return_inverse=True)[1]
    each = np.zeros(len(peer))
    # The event's own propensity stands in for the share until there are earlier ones.
    each[usable] = (earlier + propensity[usable]) / (before + 1) / propensity[usable]
    counts = _by_event(stream, np.ones(len(peer)))[1]
    sums = _by_event(stream, each)[1]
    return np.where(counts > 0, sums / counts.clip(1), 1).clip(1 / MAX_WEIGHT**2, MAX_WEIGHT)


def _usable(stream: Stream) -> np.ndarray:
    return ~np.isnan(stream.entries.label) & (stream.entries.propensity > 0)  # type: ignore[no-any-return]


def _by_event(
    stream: Stream, values: Float[np.ndarray, " entries"]
) -> tuple[np.ndarray, np.ndarray]:
    """Summed over the entries with a label, and over those that also have a propensity."""
    events = stream.event_of_entries()
    graded = ~np.isnan(stream.entries.label)
    first, second = (
        np.bincount(events, values * on, len(stream)) for on in (graded, _usable(stream))
    )
    return first, second
