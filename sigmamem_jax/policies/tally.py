"""Records of past labels, from which a rate of being right on any task is read.

For each peer and horizon a tally holds two of Σ-Mem's matrices. Each event multiplies both by the
horizon's decay γ. A label y on a task of direction φ then adds

    M += (2y − 1) φφᵀ        N += φφᵀ

So φᵀMφ and φᵀNφ sum the past outcomes and count them, each weighted by γ^age · (φ · its own φ)².
A tally of rank 1, written with φ = 1, ignores the task.

A lazy tally keeps its decay in one `scale` a horizon, and a label is written divided by that. So
writing to k peers touches only k columns. `folded` multiplies the scale back in.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from sigmamem_jax import competence
from sigmamem_jax.competence import Competence
from sigmamem_jax.kernels import dispatch, packing
from sigmamem_jax.policies.feedback import Feedback
from sigmamem_jax.policies.rule import outcomes_of

FASTEST_LAZY_DECAY = 0.1  # A label is divided by a period's decay, which must fit in float32.


class Tally(NamedTuple):
    """Peer p has two columns: 2p sums outcomes, and 2p + 1 counts labels."""

    packed: Float[Array, "horizons packed columns"]
    scale: Float[Array, " horizons"] | None = None

    @property
    def rank(self) -> int:
        return packing.rank_of(self.packed.shape[1])


class Sums(NamedTuple):
    """Past labels, each weighted by its age and by how like this task its own was."""

    outcomes: Float[Array, "events peers"]
    labels: Float[Array, "events peers"]

    def rates(self, prior: ArrayLike, strength: ArrayLike) -> Float[Array, "events peers"]:
        """Return the share of right answers, as if `strength` more labels had averaged `prior`."""
        right = (self.outcomes + self.labels) / 2
        return (right + strength * jnp.asarray(prior)) / (self.labels + strength)


def init(horizons: int, peers: int, rank: int) -> Tally:
    return Tally(jnp.tile(competence.init(2 * peers, rank).packed, (horizons, 1, 1)))


def read(tally: Tally, direction: Float[Array, "1 rank"] | None = None) -> list[Sums]:
    """Read every horizon for one event. A tally that ignores the task needs no direction."""
    scores = jnp.stack([dispatch.read(packed, _or_one(direction)) for packed in tally.packed])
    if tally.scale is not None:
        scores *= tally.scale[:, None]
    return sums(scores.reshape(1, len(scores), -1, 2).swapaxes(2, 3))


def decayed(tally: Tally, factors: Float[Array, " horizons"]) -> Tally:
    if tally.scale is None:
        return Tally(factors[:, None, None] * tally.packed)
    return Tally(tally.packed, factors * tally.scale)


def write(
    tally: Tally,
    feedback: Feedback,
    decays: Float[Array, " horizons"],
    direction: Float[Array, "1 rank"] | None = None,
) -> Tally:
    """Add one event's labels, at the weight to which they would have decayed by now."""
    return write_narrowed(tally, feedback.narrowed(), decays, direction)


def write_narrowed(
    tally: Tally,
    feedback: Feedback,
    decays: Float[Array, " horizons"],
    direction: Float[Array, "1 rank"] | None = None,
) -> Tally:
    """Do as `write`, with feedback that has been through `Feedback.narrowed`."""
    rates = decays ** feedback.age[0]
    if tally.scale is not None:
        rates /= tally.scale
    columns = _planes(feedback.labels, feedback.weights)[0].T.ravel()
    peers = None if feedback.peers is None else feedback.peers[0]
    packed = dispatch.write(tally.packed, _or_one(direction), columns, None, rates, peers, 2)
    return Tally(packed, tally.scale)


def replay(
    tally: Tally,
    directions: Float[Array, "events rank"],
    labels: Float[Array, "events peers"],
    decays: Float[Array, " horizons"],
    weights: Float[Array, "events 1"] | None = None,
) -> tuple[Tally, list[Sums]]:
    """Do `read`, `decayed` and `write` for each event in turn, in one call of the kernel."""
    after, scores = replay_scores(tally, directions, labels, decays, weights)
    return after, sums(scores)


def replay_scores(
    tally: Tally,
    directions: Float[Array, "events rank"],
    labels: Float[Array, "events peers"],
    decays: Float[Array, " horizons"],
    weights: Float[Array, "events 1"] | None = None,
) -> tuple[Tally, Float[Array, "events horizons 2 peers"]]:
    """Do as `replay`, but leave the scores in the kernel's layout, for `sums` to read later."""
    planes = _planes(labels, weights)
    packed, scores = dispatch.replay_horizons(_fold(tally), directions, planes, decays)
    return Tally(packed), scores


def sums(scores: Float[Array, "events horizons 2 peers"]) -> list[Sums]:
    """Return the sums at each horizon."""
    horizons = range(scores.shape[1])
    return [Sums(scores[:, h, 0], jnp.maximum(scores[:, h, 1], 0)) for h in horizons]


def of_sums(horizons: list[Sums]) -> Tally:
    """Undo `read`, for a tally that ignores the task."""
    return Tally(jnp.stack([jnp.stack(one, axis=2).reshape(1, -1) for one in horizons]))


def _planes(
    labels: Float[Array, "events peers"], weights: Float[Array, "events columns"] | None
) -> Float[Array, "events 2 peers"]:
    """Return what each label adds to its peer's two columns."""
    is_count = jnp.arange(2)[None, :, None] == 1
    planes = jnp.where(is_count, 1, outcomes_of(labels)[:, None])
    planes = jnp.where(jnp.isnan(labels)[:, None], 0, planes)
    return planes if weights is None else weights[:, None] * planes


def _or_one(direction: Float[Array, "1 rank"] | None) -> Float[Array, " rank"]:
    return jnp.ones(1, jnp.float32) if direction is None else direction[0]


def rebase(tally: Tally, transform: Float[Array, "rank rank"]) -> Tally:
    rebased = jax.vmap(lambda state: competence.rebase(state, transform))(Competence(tally.packed))
    return tally._replace(packed=rebased.packed)


def restarted(tally: Tally, shift: Float[Array, " peers"], kept: Float[Array, " peers"]) -> Tally:
    """Rewrite the first horizon as if each past outcome were `shift` higher and weighed `kept`."""
    outcomes, counts = _parted(tally.packed[0])
    first = kept[:, None] * jnp.stack([outcomes + shift * counts, counts], axis=2)
    return tally._replace(packed=tally.packed.at[0].set(first.reshape(len(first), -1)))


def outcomes(tally: Tally) -> Competence:
    """Return each peer's M at the first horizon."""
    return Competence(_parted(_fold(tally)[0])[0])


def counts(tally: Tally) -> Competence:
    """Return each peer's N at the first horizon."""
    return Competence(_parted(_fold(tally)[0])[1])


def matrices(
    tally: Tally,
) -> tuple[Float[Array, "peers rank rank"], Float[Array, "peers rank rank"]]:
    """Return each peer's M and N at the first horizon, unpacked."""
    return competence.matrices(outcomes(tally)), competence.matrices(counts(tally))


def readouts(
    tally: Tally, direction: Float[Array, " rank"]
) -> tuple[Float[Array, "peers rank"], Float[Array, "peers rank"]]:
    """Return Mφ and Nφ at the first horizon."""
    outcomes, counts = map(Competence, _parted(_fold(tally)[0]))
    return competence.readouts(outcomes, direction), competence.readouts(counts, direction)


def first_rows(tally: Tally) -> tuple[Float[Array, "rank peers"], Float[Array, "rank peers"]]:
    """Return the first rows of M and N at the first horizon, and unpack nothing else."""
    rows = packing.first_row(tally.packed[0])
    return _parted(rows if tally.scale is None else tally.scale[0] * rows)


def folded(state: Any, lazy: bool) -> Any:
    """Multiply in the scale of every tally in a state. Those tallies are then lazy, or not."""
    return _each(
        lambda part: Tally(_fold(part), jnp.ones(len(part.packed), jnp.float32) if lazy else None),
        state,
    )


def with_total(one: Any, many: Any) -> Any:
    """Set the task-blind tallies of a state of one peer to the sums of those in `many`."""
    return _each(lambda part, of: Tally(_total(of)) if part.rank == 1 else part, one, many)


def with_remainder(many: Any, total: Any) -> Any:
    """Add to the last peer's task-blind tallies, so that each sums to the one in `total`."""

    def made_up(part: Tally, whole: Tally) -> Tally:
        if part.rank > 1:
            return part
        return Tally(part.packed.at[:, :, -2:].add(whole.packed - _total(part)))

    return _each(made_up, many, total)


def _each(change: Callable[..., Tally], state: Any, *others: Any) -> Any:
    return jax.tree.map(
        lambda part, *rest: change(part, *rest) if isinstance(part, Tally) else part,
        state,
        *others,
        is_leaf=lambda part: isinstance(part, Tally),
    )


def _total(tally: Tally) -> Float[Array, "horizons packed 2"]:
    return jnp.stack([half.sum(axis=2) for half in _parted(tally.packed)], axis=2)


def _parted(
    both: Float[Array, "*rows columns"],
) -> tuple[Float[Array, "*rows peers"], Float[Array, "*rows peers"]]:
    # A sharded array survives a reshape in place. A strided slice would gather it.
    pairs = both.reshape(*both.shape[:-1], -1, 2)
    return pairs[..., 0], pairs[..., 1]


def _fold(tally: Tally) -> Float[Array, "horizons packed columns"]:
    return tally.packed if tally.scale is None else tally.scale[:, None, None] * tally.packed
