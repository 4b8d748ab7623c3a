"""Selecting among responses by a judge's utilities, with who errs with whom (G) as published."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from sigmamem_jax import relations
from sigmamem_jax.policies.rule import Decisions, outcomes_of
from sigmamem_jax.relations import Relations, Selection

EVENTS = 160  # at G's decay of 0.9, anything older is below float32's rounding


def relations_after(labels: Float[np.ndarray, "events peers"]) -> Relations:
    """Return G after these events, oldest first."""
    recent = labels[-EVENTS:].astype(np.float32)
    recent = np.pad(recent, ((EVENTS - len(recent), 0), (0, 0)), constant_values=np.nan)
    return relations.replay(relations.init(recent.shape[1]), outcomes_of(jnp.asarray(recent)))


def select(
    earlier: Float[np.ndarray, "events peers"],
    candidates: Int[np.ndarray, " candidates"],
    utilities: Float[ArrayLike, " candidates"],
) -> Selection:
    """Choose among the candidates, with G read from the labels of earlier events."""
    whole = relations_after(earlier)
    among = np.asarray(whole.matrix)[np.ix_(candidates, candidates)]
    return relations.select(Relations(jnp.asarray(among)), utilities)


class Selector:
    """`select` over a stream. Each event's labels reach G only after its choice."""

    def __init__(self, peers: int) -> None:
        relations.init(peers)  # which refuses too many
        self._labels = np.empty((0, peers))

    def choose(
        self,
        present: Bool[np.ndarray, "events peers"],
        utilities: Float[np.ndarray, "events peers"],
        labels: Float[ArrayLike, "events peers"],
    ) -> Decisions:
        peers = []
        for there, row, graded in zip(present, utilities, np.asarray(labels), strict=True):
            among = np.flatnonzero(there)
            peers.append(among[select(self._labels, among, row[there]).peer] if len(among) else -1)
            self._labels = np.vstack([self._labels[-EVENTS:], graded])
        return Decisions(jnp.array(peers))
