"""What every rule takes, gives and offers."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from sigmamem_jax._base import captured
from sigmamem_jax.competence import Competence
from sigmamem_jax.errors import InputError
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.directions import Change, Tasks

MAX_RANK = 256
PERIOD = 32  # events between two calls of `Rule.refresh`
INVALID = -2  # in place of a chosen peer that is absent or does not exist

Kind = Literal["route", "vote"]
BasisMaps = tuple[Float[Array, "..."], ...]  # square matrices, which compose by their product


def outcomes_of(labels: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Map labels to the range from −1 for wrong to 1 for right, with 0 for not graded."""
    return jnp.where(jnp.isnan(labels), 0, 2 * labels - 1)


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
    members: Int[Array, "events peers"] | None = None  # if columns are slots: who is in each
    weights: Float[Array, " events"] | None = None  # of labels that are no random sample
    length: Float[Array, " events"] | None = None  # of the task in characters; NaN with no text
    # The distinct values in `groups`, rising and then −1s, if they are known to be few. A user's
    # rule, which may alter the groups, is not given them.
    speakers: Int[Array, "events answers"] | None = None
    likeness: Int[Array, "events peers"] | None = None  # of answers in free text, as codes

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
        """Return a mask that is true for these peers. An index of −1 marks nobody."""
        return (jnp.arange(self.present.shape[1]) == peers[:, :, None]).any(axis=1)

    def seen_by(self, chosen: Int[Array, "events few"]) -> "Batch":
        """Return the events as they look to one who asked only these peers.

        Several peers make a cascade, which also sees no other answers than theirs.
        """
        asked = self.marks(chosen)
        return self._replace(
            labels=jnp.where(asked, self.labels, jnp.nan),
            costs=jnp.where(asked, self.costs, jnp.nan),
            groups=jnp.where(asked, self.groups, -1) if chosen.shape[1] > 1 else self.groups,
        )

    def of_first(self, peers: int) -> "Batch":
        """Keep the columns of the first so many peers, where the rest are padding."""
        by_peer = ("present", "labels", "costs", "groups", "kinds", "likeness")
        columns = {name: getattr(self, name) for name in by_peer}
        return self._replace(**jax.tree.map(lambda values: values[:, :peers], columns))

    def ungraded(self) -> "Batch":
        return self.seen_by(jnp.full_like(self.clock, -1)[:, None])

    def unanswered(self) -> "Batch":
        return self._replace(
            groups=jnp.full_like(self.groups, -1),
            kinds=0 * self.kinds,
            speakers=None,
            likeness=None,
        )


class Terms(NamedTuple):
    """Beside its probability, what a route weighs for each peer."""

    bonus: Float[Array, "events peers"]
    charges: Float[Array, "events peers"]
    propensities: Float[Array, "events peers"]


class Scores(NamedTuple):
    """What a choice was made from, so that a temperature can soften it.

    A route took the top value. A vote took the answer whose peers' values have the largest sum.
    """

    values: Float[Array, "events peers"]
    peer: Int[Array, " events"]  # the choice, by which a wrapper's change to it is noticed


class Decisions(NamedTuple):
    """A rule's choice on each event.

    Args:
        peer: the index of the chosen peer, or in a vote of a peer that gave the chosen answer. −1
            chooses nobody, and earns nothing. A score for each peer is also taken, as in `choose`.
        confidence: the probability of being right, if the rule knows it. Its calibration is then
            reported.
    """

    peer: Int[Array, " events"]
    confidence: Float[Array, " events"] | None = None
    propensity: Float[Array, " events"] | None = None  # the probability of this choice
    probabilities: Float[Array, "events peers"] | None = None
    evidence: Float[Array, "events peers"] | None = None
    terms: Terms | None = None
    asked: Int[Array, "events few"] | None = None  # in a cascade or with trials, and then −1s
    scores: Scores | None = None

    @property
    def everyone_asked(self) -> Int[Array, "events few"]:
        return self.peer[:, None] if self.asked is None else self.asked

    @property
    def served(self) -> Int[Array, " events"]:
        """The chosen peer. If none of a cascade's peers gave an answer, it is the first of them."""
        return jnp.where(self.peer >= 0, self.peer, self.everyone_asked[:, 0])


Decided = dict[str, Decisions]
Step = Callable[[Any, Any, Batch], tuple[Any, Decided]]  # of a rule, its state and a batch


def from_scores(scores: Float[Array, "events peers"], kind: Kind, batch: Batch) -> Decisions:
    """Choose by a score for each peer, as `Scores` describes."""
    if kind == "vote":
        peer = choice.weighted_vote(scores, batch.answers, batch.clock)
    else:
        peer = choice.best(scores, batch.present, batch.clock)
    return Decisions(peer, scores=Scores(scores, peer))


def resolved(made: Decisions, kind: Kind, batch: Batch) -> Decisions:
    """Turn the scores that a user's rule gave in place of peers into choices."""
    if getattr(made.peer, "shape", None) != batch.present.shape:
        return made
    scores = jnp.asarray(made.peer).astype(jnp.float32)
    chosen = from_scores(scores, kind, batch)
    undefined = jnp.isnan(scores).any(axis=1, where=batch.present)
    return made._replace(peer=jnp.where(undefined, INVALID, chosen.peer), scores=chosen.scores)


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
        """Return the state before any event: arrays, in any pytree.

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
        """Learn from one event, and return the state with the shapes and types that it had.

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
            request, event = events
            after = self.update(state, event)
            captured.require_same_types(f"{type(self).__name__}.update", state, after)
            after = jax.tree.map(lambda a, b: jnp.where(event.present.any(), a, b), after, state)
            return after, self.choose(state, request)

        unseen = batch.ungraded() if self.kind == "vote" else batch.ungraded().unanswered()
        state, made = jax.lax.scan(one, state, (unseen, batch))
        made = made if isinstance(made, Decisions) else Decisions(made)
        if not isinstance(made.peer, jax.Array):
            raise InputError(
                f"{type(self).__name__}.choose returned {type(made.peer).__name__}. Return an "
                "array of scores, a peer's index, or Decisions(scores, confidence)."
            )
        return state, resolved(made, self.kind, batch)

    def refresh(self, state: Any) -> Any:
        """Do the work that is too slow for every event. It is called after each 32.

        Args:
            state: at the end of such a period.
        """
        return state

    def decay_idle(self, state: Any, events: Float[Array, ""]) -> Any:
        """Bring the state of absent peers up to date. Only `may_be_sparse` needs it.

        Args:
            state: of those peers alone.
            events: how many they missed.
        """
        return state

    # The rest is no part of the public interface. The built-in rules fill it in.

    def run_periods(self, state: Any, events: Batch, chosen: bool) -> tuple[Any, Decided] | None:
        """Do what `runtime.periods.run` does in some faster way, or return None to leave it."""
        return None

    def around(self, step: Step) -> "Rule | None":
        """Return this rule with `step` in place of that of the `Default` within it, if it has one.

        A driver can then put a late label, say, through a user's wrapper to `Default.learn`.
        """
        return None

    def memory(self, state: Any) -> Memory | None:
        """Return the competence state within this state, if there is one."""
        return None

    def rebase(self, state: Any, change: Change) -> Any:
        """Carry the state into new coordinates."""
        return self.apply_basis_maps(state, self.basis_maps(change))

    def basis_maps(self, change: Change) -> BasisMaps:
        """Return the linear maps that `apply_basis_maps` needs for this change.

        They stand apart from it so that a sparse pool can compose them for a peer that was away.
        """
        return ()

    def apply_basis_maps(self, state: Any, maps: BasisMaps) -> Any:
        return state

    def subset(self, peers: Int[Array, " columns"]) -> "Rule":
        """Return the rule for a pool of only these peers."""
        return self
