"""What every rule takes, gives and offers."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax.policies.directions import Change, Tasks

MAX_RANK = 256
PERIOD = 32  # events between two calls of `Rule.refresh`

BasisMaps = tuple[Float[Array, "..."], ...]  # square matrices, which compose by their product


def outcomes_of(labels: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """From −1 for wrong to 1 for right; 0 if not graded."""
    return jnp.where(jnp.isnan(labels), 0, 2 * labels - 1)


class Live(NamedTuple):
    """What a live memory knows of its one event, beyond what a recorded stream holds."""

    late: Bool[Array, " 1"]  # the clock has already ticked for it, and only labels are left
    age: Float[Array, " 1"]  # ticks since its own
    asked: Bool[Array, "1 peers"]  # whom a route paid for
    graded: Int[Array, "1 few"] | None = None  # the peers with a label, and then −1s

    def weight(self, decay: Float[Array, "*horizons"] | float) -> Float[Array, "*horizons"]:
        """What a label would have decayed to by now."""
        return jnp.power(decay, self.age[0])


class Batch(NamedTuple):
    """Consecutive events. A row with no peer present is padding."""

    clock: Int[Array, " events"]  # how many events came before
    tasks: Tasks
    present: Bool[Array, "events peers"]
    labels: Float[Array, "events peers"]  # credit from 0 to 1; NaN if not graded
    costs: Float[Array, "events peers"]  # NaN if not known
    groups: Int[Array, "events peers"]  # the peer that speaks for this one's answer; -1 if none
    kinds: Int[Array, "events peers"]  # a hash of what kind of answer it is
    chance: Float[Array, " events"]  # uniform on [0, 1), for rules that explore
    live: Live | None = None
    members: Int[Array, "events peers"] | None = None  # if columns are slots: who is in each
    grading_draw: Float[Array, " events"] | None = (
        None  # like `chance`, for a rule that buys labels
    )
    weights: Float[Array, " events"] | None = None  # of labels that were chosen for grading

    @property
    def graded(self) -> Bool[Array, "events peers"]:
        """Where there is a label."""
        return ~jnp.isnan(self.labels)

    @property
    def outcomes(self) -> Float[Array, "events peers"]:
        """The labels as `competence` takes them."""
        return outcomes_of(self.labels)

    def seen_by(self, chosen: Int[Array, " events"]) -> "Batch":
        """What is learned by asking the chosen peer alone."""
        asked = jnp.arange(self.present.shape[1])[None, :] == chosen[:, None]
        return self._replace(
            labels=jnp.where(asked, self.labels, jnp.nan),
            costs=jnp.where(asked, self.costs, jnp.nan),
        )


class Terms(NamedTuple):
    """Beside its probability, what a route weighs for each peer."""

    bonus: Float[Array, "events peers"]
    charges: Float[Array, "events peers"]
    propensities: Float[Array, "events peers"]


class Decisions(NamedTuple):
    """A choice for each event. A rule leaves out the fields that it has no value for."""

    peer: Int[Array, " events"]  # in a vote, the peer that speaks for the answer; -1 if none
    confidence: Float[Array, " events"] | None = None  # the probability of being right
    propensity: Float[Array, " events"] | None = None  # the probability of this choice
    probabilities: Float[Array, "events peers"] | None = None
    evidence: Float[Array, "events peers"] | None = None
    terms: Terms | None = None
    graded: Bool[Array, " events"] | None = None  # whether the rule bought the labels


class Rule:
    """A way of deciding and learning. Subclasses are frozen dataclasses registered as pytrees.

    Only `step` has to be overridden.
    """

    @property
    def one_at_a_time(self) -> bool:
        """Whether `step` takes single events only."""
        return False

    @property
    def periodic(self) -> bool:
        """Whether a batch has to lie within one period."""
        return type(self).refresh is not Rule.refresh

    @property
    def may_be_sparse(self) -> bool:
        """Whether `decay_idle` is all that happens to a peer that takes no part in a period."""
        return False

    @property
    def reads_age(self) -> bool:
        """Whether `step` takes a late label by `Batch.live`, apart from its event's own tick."""
        return False

    def init(self, peers: int) -> Any:
        """The state before any event."""
        return ()

    def step(self, state: Any, batch: Batch) -> tuple[Any, dict[str, Decisions]]:
        """Decide on each event and then learn from it.

        Any way of cutting a period into batches gives the same result, up to rounding.
        """
        raise NotImplementedError

    def refresh(self, state: Any) -> Any:
        """Solve again for whatever is held fixed within a period."""
        return state

    def rebase(self, state: Any, change: Change) -> Any:
        """Carry the state into new coordinates."""
        return self.apply_basis_maps(state, self.basis_maps(change))

    def basis_maps(self, change: Change) -> BasisMaps:
        """The linear maps that `apply_basis_maps` needs for this change."""
        return ()

    def apply_basis_maps(self, state: Any, basis_maps: BasisMaps) -> Any:
        return state

    def decay_idle(self, state: Any, events: Float[Array, ""]) -> Any:
        """What whole periods of so many events, without its peers, do to their part of a state."""
        return state

    def subset(self, peers: Int[Array, " columns"]) -> "Rule":
        """The rule for a pool of these peers."""
        return self
