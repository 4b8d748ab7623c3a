"""Competence states at several horizons, each with a twin that counts the evidence behind it.

A live memory decays lazily: an event multiplies one `scale` a horizon, and a label is written
divided by it. So writing to k peers touches k columns. `folded` multiplies the scale back in.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from sigmamem_jax import competence
from sigmamem_jax.competence import Competence
from sigmamem_jax.kernels import dispatch, packing
from sigmamem_jax.policies.rule import Live, outcomes_of


class Tally(NamedTuple):
    """Peer p has two columns: 2p sums outcomes, and 2p + 1 counts labels."""

    packed: Float[Array, "horizons packed columns"]
    scale: Float[Array, " horizons"] | None = None

    @property
    def rank(self) -> int:
        return packing.rank_of(self.packed.shape[1])


class Sums(NamedTuple):
    """Past labels, each weighted by its age and by how like this task its own was."""

    outcomes: Float[Array, "*horizons events peers"]
    labels: Float[Array, "*horizons events peers"]

    def at(self, horizon: int) -> "Sums":
        return Sums(self.outcomes[horizon], self.labels[horizon])

    def rates(self, prior: ArrayLike, strength: float) -> Float[Array, "*horizons events peers"]:
        """The share of right answers, as if `strength` more labels had averaged `prior`."""
        right = (self.outcomes + self.labels) / 2
        return (right + strength * jnp.asarray(prior)) / (self.labels + strength)


def init(horizons: int, peers: int, rank: int) -> Tally:
    return Tally(jnp.tile(competence.init(2 * peers, rank).packed, (horizons, 1, 1)))


def replay(
    tally: Tally,
    directions: Float[Array, "events rank"],
    labels: Float[Array, "events peers"],
    decays: Float[Array, " horizons"],
    live: Live | None = None,
    weights: Float[Array, " events"] | None = None,
) -> tuple[Tally, Sums]:
    """Read and then write each event."""
    after, scores = replay_scores(tally, directions, labels, decays, live, weights)
    return after, sums(scores)


def replay_scores(
    tally: Tally,
    directions: Float[Array, "events rank"],
    labels: Float[Array, "events peers"],
    decays: Float[Array, " horizons"],
    live: Live | None = None,
    weights: Float[Array, " events"] | None = None,
) -> tuple[Tally, Float[Array, "events horizons 2 peers"]]:
    """The same, with the scores as the kernel leaves them."""
    planes = _planes(labels) if weights is None else weights[:, None, None] * _planes(labels)
    if live is None:
        packed, scores = dispatch.replay_horizons(_fold(tally), directions, planes, decays)
        return Tally(packed), scores
    scores = jnp.stack([dispatch.read(packed, directions[0]) for packed in tally.packed])
    scores = _fold(Tally(scores[:, None], tally.scale)).reshape(1, len(decays), -1, 2)
    columns = planes.swapaxes(1, 2).reshape(1, -1)
    return _write_live(tally, directions[0], columns, decays, live), scores.swapaxes(2, 3)


def with_few(
    tally: Tally,
    directions: Float[Array, "events rank"],
    labels: Float[Array, "events peers"],
    peers: Int[Array, "events few"],
    weights: Float[Array, " events"],
) -> Tally:
    """With the labels of these peers written in place, and no decay."""

    def one(packed: Array, event: tuple[Array, ...]) -> tuple[Array, None]:
        direction, row, few, weight = event
        columns, rate = _planes(row[None])[0].T.ravel(), jnp.full(len(packed), weight)
        return dispatch.write(packed, direction, columns, None, rate, few, 2), None

    return Tally(jax.lax.scan(one, _fold(tally), (directions, labels, peers, weights))[0])


def _planes(labels: Float[Array, "events peers"]) -> Float[Array, "events 2 peers"]:
    is_count = jnp.arange(2)[None, :, None] == 1
    planes = jnp.where(is_count, 1, outcomes_of(labels)[:, None])
    return jnp.where(jnp.isnan(labels)[:, None], 0, planes)


def sums(scores: Float[Array, "events horizons 2 peers"]) -> Sums:
    return Sums(scores[:, :, 0].swapaxes(0, 1), jnp.maximum(scores[:, :, 1].swapaxes(0, 1), 0))


def decayed(tally: Tally, factors: Float[Array, " horizons"]) -> Tally:
    if tally.scale is None:
        return Tally(factors[:, None, None] * tally.packed)
    return Tally(tally.packed, factors * tally.scale)


def rebase(tally: Tally, transform: Float[Array, "rank rank"]) -> Tally:
    rebased = jax.vmap(lambda state: competence.rebase(state, transform))(Competence(tally.packed))
    return tally._replace(packed=rebased.packed)


def restarted(tally: Tally, shift: Float[Array, " peers"], kept: Float[Array, " peers"]) -> Tally:
    """The first horizon, as if each past outcome were higher by `shift`, and weighed `kept`."""
    outcomes, counts = _parted(tally.packed[0])
    first = kept[:, None] * jnp.stack([outcomes + shift * counts, counts], axis=2)
    return tally._replace(packed=tally.packed.at[0].set(first.reshape(len(first), -1)))


def outcomes(tally: Tally) -> Competence:
    """At the first horizon."""
    return Competence(_parted(_fold(tally)[0])[0])


def counts(tally: Tally) -> Competence:
    """At the first horizon."""
    return Competence(_parted(_fold(tally)[0])[1])


def matrices(
    tally: Tally,
) -> tuple[Float[Array, "peers rank rank"], Float[Array, "peers rank rank"]]:
    """At the first horizon: of the outcomes, and of the counts of labels."""
    return competence.matrices(outcomes(tally)), competence.matrices(counts(tally))


def readouts(
    tally: Tally, direction: Float[Array, " rank"]
) -> tuple[Float[Array, "peers rank"], Float[Array, "peers rank"]]:
    """Mφ for each of `matrices`."""
    outcomes, counts = map(Competence, _parted(_fold(tally)[0]))
    return competence.readouts(outcomes, direction), competence.readouts(counts, direction)


def first_rows(tally: Tally) -> tuple[Float[Array, "rank peers"], Float[Array, "rank peers"]]:
    """Of each of `matrices`, with nothing else unpacked."""
    return _parted(packing.first_row(_fold(tally)[0]))


def folded(state: Any, lazy: bool) -> Any:
    """The state with the scale of every tally in it multiplied in, and then 1 or gone."""
    return _each(
        lambda part: Tally(_fold(part), jnp.ones(len(part.packed), jnp.float32) if lazy else None),
        state,
    )


def with_total(one: Any, many: Any) -> Any:
    """A state of one peer, whose task-blind tallies are the sums of those in `many`."""
    return _each(lambda part, of: Tally(_total(of)) if part.rank == 1 else part, one, many)


def with_remainder(many: Any, total: Any) -> Any:
    """The last peer's task-blind tallies made up so that each sums to the one in `total`."""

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
    # By a reshape, which a sharded array survives in place. A strided slice would gather it.
    pairs = both.reshape(*both.shape[:-1], -1, 2)
    return pairs[..., 0], pairs[..., 1]


def _fold(tally: Tally) -> Float[Array, "horizons packed columns"]:
    return tally.packed if tally.scale is None else tally.scale[:, None, None] * tally.packed


def _write_live(
    tally: Tally,
    direction: Float[Array, " rank"],
    columns: Float[Array, "1 columns"],
    decays: Float[Array, " horizons"],
    live: Live,
) -> Tally:
    tick, weights = jnp.where(live.late, 1, decays), live.weight(decays)
    scale = None if tally.scale is None else tick * tally.scale
    decay, rate = (tick, weights) if scale is None else (None, weights / scale)
    peers = None if live.graded is None else live.graded[0]
    return Tally(dispatch.write(tally.packed, direction, columns[0], decay, rate, peers, 2), scale)
