"""From vectors to the coordinates that rules see: by a head, or by a basis of earlier tasks."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from sigmamem_jax.nn import basis
from sigmamem_jax.nn.basis import Basis
from sigmamem_jax.policies.directions import Change

if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head

# Fitted for any rank up to this, so that a rule does not depend on which others run.
COMPONENTS = 32

Vectors = Float[np.ndarray, "tasks width"]


@dataclass
class Projector:
    """Call `refit`, then `project` and `observe` on at most `room` tasks, and so on."""

    rank: int
    head: "Head | None" = None
    fit: Basis | None = None
    waiting: list[Vectors] = field(default_factory=list)  # observed since the last fit
    count: int = 0
    due: int = basis.FIRST_REFIT
    familiar: basis.Familiar | None = None  # of `fit`, kept to save time

    @classmethod
    def for_rules(cls, rank: int | None, head: "Head | None") -> "Projector":
        return cls(head.rank if head else max(rank or 0, COMPONENTS), head)

    @property
    def room(self) -> int:
        return basis.LONGEST_WAIT if self.head else self.due - self.count

    @property
    def variances(self) -> Float[np.ndarray, " rank"]:
        if self.fit is None:
            return np.full(self.rank, self.head is not None, np.float32)
        return basis.variances(self.fit, self.rank)

    def project(self, vectors: Vectors) -> Float[np.ndarray, "tasks rank"]:
        if self.head:
            return self.head.directions(vectors)
        self.fit = self.fit or basis.init(vectors.shape[1], self.rank)
        return basis.project(self.fit, vectors, self.rank)

    def familiarity(
        self, vectors: Vectors, coordinates: Float[np.ndarray, "tasks rank"]
    ) -> Float[np.ndarray, " tasks"]:
        if self.fit is None:
            return np.ones(len(vectors), np.float32)
        self.familiar = self.familiar or basis.Familiar.of(self.fit, self.rank)
        return self.familiar.familiarity(vectors, coordinates)

    def observe(self, vectors: Vectors) -> None:
        self.count += len(vectors)
        if not self.head:
            self.waiting.append(vectors)

    def refit(self) -> Change | None:
        """Refit the basis if that is due, and return the change."""
        if self.fit is None or self.count < self.due:
            return None
        old = self.fit
        old_variances = self.variances
        self.fit = basis.refit(old, np.concatenate(self.waiting))
        self.familiar = None
        self.waiting = []
        self.due = basis.next_refit(self.count)
        return Change(*basis.change(old, self.fit, self.rank), old_variances, self.variances)
