"""What every rule takes, gives and offers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from sigmamem_jax._base import captured
from sigmamem_jax.competence import Competence
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.directions import Change, Tasks

MAX_RANK = 256
PERIOD = 32  # events between two calls of `Rule.refresh`
INVALID = -2  # in place of a chosen peer that is absent or does not exist

Kind = Literal["route", "vote"]
BasisMaps = tuple[Float[Array, "..."], ...]  # square matrices, which compose by their product


def outcomes_of(labels: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """From −1 for wrong to 1 for right; 0 if not graded."""
    return jnp.where(jnp.isnan(labels), 0, 2 * labels - 1)


class Live(NamedTuple):
    """What a live memory knows of its one event, beyond what a recorded stream holds."""

    late: Bool[Array, " 1"]  # the clock has already ticked for it, and only labels are left
    age: Float[Array, " 1"]  # ticks since its own
    asked: Bool[Array, "1 peers"]  # whom a route paid for
    routed: Int[Array, " 1"]  # its first choice; −1 if the event was no route
    graded: Int[Array, "1 few"] | None = None  # the peers with a label, and then −1s
    # Costs given beforehand: the request's own when it is decided, and listed ones when written.
    stated: Float[Array, "1 peers"] | None = None

    def weight(self, decay: Float[Array, "*horizons"] | float) -> Float[Array, "*horizons"]:
        """What a label would have decayed to by now."""
        return jnp.power(decay, self.age[0])


class Batch(NamedTuple):
    """Consecutive events, a row each. `choose` and `update` get one row, with no such axis.

    Attributes:
        clock: how many events came before.
        tasks: the `Tasks`.
        present: for each peer, whether it can be chosen. A row with nobody present is padding.
        labels: each peer's credit from 0 to 1, or NaN if it is not graded.
        costs: what each peer's answer cost, or NaN if that is not known.
        groups: for each peer, the index of one peer that gave the same answer, the same for all
            who did; −1 if it gave none.
        chance: a number drawn uniformly from 0 to 1.
    """

    clock: Int[Array, " events"]
    tasks: Tasks
    present: Bool[Array, "events peers"]
    labels: Float[Array, "events peers"]
    costs: Float[Array, "events peers"]
    groups: Int[Array, "events peers"]
    kinds: Int[Array, "events peers"]  # a hash of what kind of answer it is
    chance: Float[Array, " events"]
    live: Live | None = None
    members: Int[Array, "events peers"] | None = None  # if columns are slots: who is in each
    weights: Float[Array, " events"] | None = None  # of labels that are no random sample
    length: Float[Array, " events"] | None = None  # of the task in characters; NaN with no text
    # Shortcuts for the built-in rules. A user's rule, which may alter a batch, gets none.
    speakers: Int[Array, "events answers"] | None = None  # the values in `groups`, rising, or −1
    labelled: Int[Array, "events few"] | None = None  # the only peers with labels, or −1
    prepared: Any = None  # by `Rule.over_periods` or `Rule.over_period`

    @property
    def graded(self) -> Bool[Array, "*events peers"]:
        """Where there is a label."""
        return ~jnp.isnan(self.labels)

    @property
    def outcomes(self) -> Float[Array, "*events peers"]:
        """The labels as `competence` takes them: from −1 for wrong to 1, and 0 if not graded."""
        return outcomes_of(self.labels)

    @property
    def key(self) -> PRNGKeyArray:
        """A PRNG key for each event, which follows from the seed and the clock."""
        bits = jax.lax.bitcast_convert_type(self.chance, jnp.uint32)
        data = jnp.stack([bits, self.clock.astype(jnp.uint32)], axis=-1)
        return jax.random.wrap_key_data(data, impl="threefry2x32")  # type: ignore[no-any-return]

    @property
    def answers(self) -> choice.Answers:
        return choice.Answers.of(self.groups, self.speakers)

    def marks(self, peers: Int[Array, "events few"]) -> Bool[Array, "events peers"]:
        return (jnp.arange(self.present.shape[1]) == peers[:, :, None]).any(axis=1)

    def seen_by(self, chosen: Int[Array, "events few"]) -> "Batch":
        """What is learned by asking these peers alone. Several are a cascade, with its answers."""
        asked = self.marks(chosen)
        return self._replace(
            labels=jnp.where(asked, self.labels, jnp.nan),
            costs=jnp.where(asked, self.costs, jnp.nan),
            groups=jnp.where(asked, self.groups, -1) if chosen.shape[1] > 1 else self.groups,
            labelled=chosen,
        )

    def ungraded(self) -> "Batch":
        return self.seen_by(jnp.full_like(self.clock, -1)[:, None])

    def unanswered(self) -> "Batch":
        return self._replace(
            groups=jnp.full_like(self.groups, -1), kinds=0 * self.kinds, speakers=None
        )


class Terms(NamedTuple):
    """Beside its probability, what a route weighs for each peer."""

    bonus: Float[Array, "events peers"]
    charges: Float[Array, "events peers"]
    propensities: Float[Array, "events peers"]


class Decisions(NamedTuple):
    """A rule's choice on each event.

    Args:
        peer: the index of the chosen peer, or in a vote of a peer that gave the chosen answer. −1
            chooses nobody, and earns nothing.
        confidence: the probability of being right, if the rule knows it. Its calibration is then
            reported.
    """

    peer: Int[Array, " events"]
    confidence: Float[Array, " events"] | None = None
    propensity: Float[Array, " events"] | None = None  # the probability of this choice
    probabilities: Float[Array, "events peers"] | None = None
    evidence: Float[Array, "events peers"] | None = None
    terms: Terms | None = None
    asked: Int[Array, "events few"] | None = None  # by a cascade, in order, and then −1s

    @property
    def everyone_asked(self) -> Int[Array, "events few"]:
        return self.peer[:, None] if self.asked is None else self.asked


Decided = dict[str, Decisions]
Run = Callable[[Any, Batch], tuple[Any, Decided]]


class Memory(NamedTuple):
    competence: Competence
    decay: ArrayLike
    rate: ArrayLike


class Rule:
    """A way of deciding and learning, as pure JAX functions. Subclass it as a frozen dataclass.

    Write `init`, `choose` and `update`, which take one event at a time and cannot see a label too
    early. To take a whole batch at once, write `step` in place of the last two. A rule whose `rank`
    field is not 16 keeps that many coordinates of a log's tasks steady as their basis is refitted.

    Attributes:
        kind: "route" chooses a peer to ask, and "vote" chooses among the answers that all gave.
        may_be_sparse: set it to True if `decay_idle` is all that happens to an absent peer, and
            no decision depends on such a peer or on a peer's index. In a world that sets
            `present`, an event then costs in proportion to the peers present.

    Example:
        @dataclass(frozen=True)
        class Leader(Rule):
            def init(self, peers):
                return jnp.zeros(peers)

            def choose(self, state, event):
                return state

            def update(self, state, event):
                return state + event.outcomes
    """

    kind: Kind = "route"
    may_be_sparse: bool = False
    one_at_a_time: bool = False  # whether `step` takes single events only
    reads_age: bool = False  # whether `step` takes a late label by `Batch.live`, with no tick

    @property
    def outputs(self) -> dict[str, Kind]:
        """The kind of each decision that `step` returns by name, if it declares them."""
        return {}

    @property
    def periodic(self) -> bool:
        """Whether a batch has to lie within one period."""
        return type(self).refresh is not Rule.refresh

    @property
    def follows_basis(self) -> bool:
        """Whether `rebase` carries its state into new coordinates."""
        return type(self).basis_maps is not Rule.basis_maps

    def init(self, peers: int) -> Any:
        """The state before any event: arrays, in any pytree.

        Args:
            peers: how many the pool has.
        """
        return ()

    def choose(self, state: Any, event: Batch) -> Any:
        """Decide on one event.

        Args:
            state: as `init` or `update` returned it.
            event: without its labels and costs, and for a route without its answers.

        Returns:
            A score for each peer, or a peer's index, or `Decisions`. By scores, a route takes the
            top peer that is present, and a vote the answer whose peers have the largest sum.
        """
        name = type(self).__name__
        raise InputError(f"{name} has no way to decide. Give it a method choose, or step.")

    def update(self, state: Any, event: Batch) -> Any:
        """The state after learning from one event, with the shapes and types that it had.

        Args:
            state: the one that `choose` saw.
            event: with its labels. Under chosen feedback, only the chosen peer has one.
        """
        return state

    def step(self, state: Any, batch: Batch) -> tuple[Any, Any]:
        """Decide on each event of a batch, and then learn from it.

        A decision must not depend on its own labels or on any later row, and the result must not
        depend on how events are cut into batches. `check_rule` tests both.

        Args:
            state: before the first of these events.
            batch: the events, with their labels.

        Returns:
            The state after them, and `Decisions`. A rule that decides in several ways at once
            returns a dict of them, where a name that ends in "vote" or "majority" is a vote.
        """

        def one(state: Any, events: tuple[Batch, Batch]) -> tuple[Any, Any]:
            event, after = events[1], self.update(state, events[1])
            captured.require_same_types(f"{type(self).__name__}.update", state, after)
            after = jax.tree.map(lambda a, b: jnp.where(event.present.any(), a, b), after, state)
            return after, self.choose(state, events[0])

        unseen = batch.ungraded() if self.kind == "vote" else batch.ungraded().unanswered()
        state, made = jax.lax.scan(one, state, (unseen, batch))
        made = made if isinstance(made, Decisions) else Decisions(made)
        if not isinstance(made.peer, jax.Array):
            raise InputError(
                f"{type(self).__name__}.choose returned {type(made.peer).__name__}. Return an "
                "array of scores, a peer's index, or Decisions(scores, confidence)."
            )
        if made.peer.shape != batch.present.shape:
            return state, made
        scores = made.peer.astype(jnp.float32)
        if self.kind == "vote":
            peer = choice.weighted_vote(scores, batch.answers, batch.clock)
        else:
            peer = choice.best(scores, batch.present, batch.clock)
        undefined = jnp.isnan(scores).any(axis=1, where=batch.present)
        return state, made._replace(peer=jnp.where(undefined, INVALID, peer))

    def refresh(self, state: Any) -> Any:
        """The state after work that is too slow for every event. It is called after each 32.

        Args:
            state: at the end of such a period.
        """
        return state

    def decay_idle(self, state: Any, events: Float[Array, ""]) -> Any:
        """The state of peers that were absent for a while. Only `may_be_sparse` needs it.

        Args:
            state: of those peers alone.
            events: how many they missed.
        """
        return state

    def over_periods(self, state: Any, events: Batch, run: Run) -> tuple[Any, Decided]:
        """`run` steps through whole periods. Work that spans them can be done here, at once."""
        return run(state, events)

    def over_period(self, state: Any, events: Batch, chosen: bool, run: Run) -> tuple[Any, Decided]:
        """Likewise, where `run` takes the events of one period one at a time."""
        return run(state, events)

    def memory(self, state: Any) -> Memory | None:
        """The competence state within this state, if there is one."""
        return None

    def rebase(self, state: Any, change: Change) -> Any:
        """Carry the state into new coordinates."""
        return self.apply_basis_maps(state, self.basis_maps(change))

    def basis_maps(self, change: Change) -> BasisMaps:
        """The linear maps that `apply_basis_maps` needs for this change."""
        return ()

    def apply_basis_maps(self, state: Any, maps: BasisMaps) -> Any:
        return state

    def subset(self, peers: Int[Array, " columns"]) -> "Rule":
        """The rule for a pool of these peers."""
        return self


def _of_inner(name: str) -> Any:
    return property(lambda self: getattr(self.rule, name))


class Delegating(Rule):
    """It does as `self.rule` does, and keeps that rule's state."""

    rule: Any
    kind, outputs, follows_basis = map(_of_inner, ("kind", "outputs", "follows_basis"))
    one_at_a_time, reads_age = map(_of_inner, ("one_at_a_time", "reads_age"))

    @property
    def periodic(self) -> bool:
        return self.rule.periodic or type(self).refresh is not Delegating.refresh

    def init(self, peers: int) -> Any:
        return self.rule.init(peers)

    def step(self, state: Any, batch: Batch) -> Any:
        return self.rule.step(state, batch)

    def refresh(self, state: Any) -> Any:
        return self.rule.refresh(state)

    def decay_idle(self, state: Any, events: Float[Array, ""]) -> Any:
        return self.rule.decay_idle(state, events)

    def memory(self, state: Any) -> Any:
        return self.rule.memory(state)

    def basis_maps(self, change: Change) -> Any:
        return self.rule.basis_maps(change)

    def apply_basis_maps(self, state: Any, maps: BasisMaps) -> Any:
        return self.rule.apply_basis_maps(state, maps)


@dataclass(frozen=True)
class Wrapper(Delegating):
    """A rule that is another one, state and all, except for what you override.

    Args:
        rule: the one that it wraps.

    Example:
        class Forgetful(Wrapper):  # learns from every other event only
            def step(self, state, batch):
                labels = jnp.where(batch.clock[:, None] % 2, jnp.nan, batch.labels)
                return self.rule.step(state, batch._replace(labels=labels))
    """

    rule: Rule

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Rule):
            raise InputError(
                f"{type(self).__name__} wraps {excerpt(self.rule)}. Give a Rule, such as Default() "
                "or Beta()."
            )

    def choose(self, state: Any, event: Batch) -> Any:
        return self.rule.choose(state, event)

    def update(self, state: Any, event: Batch) -> Any:
        return self.rule.update(state, event)

    def step(self, state: Any, batch: Batch) -> Any:
        return Rule.step(self, state, batch) if by_events(self.rule) else super().step(state, batch)


def by_events(rule: Rule) -> bool:
    """Whether its `step` is made of its `choose` and `update`."""
    step = type(rule).step
    return step is Rule.step or (step is Wrapper.step and by_events(rule.rule))  # type: ignore[attr-defined]


def ignores_overrides(rule: Rule) -> bool:
    """Whether it has a `choose` or an `update` of its own that an inherited `step` never calls."""
    for kind in type(rule).__mro__:
        if "step" in vars(kind):
            return False
        if {"choose", "update"} & set(vars(kind)):
            return not by_events(rule) and type(rule).step.__module__.startswith("sigmamem_jax.")
    return False
