"""For chosen-peer feedback: a ridge posterior on each peer's outcome, and how unsure it is.

    outcome = level_p + slopes_p · φ + noise

An average over similar tasks would mislead here, since a peer is graded only where it was
chosen. Each peer's coefficients are drawn toward the pool's, so a task that is hard for all is not
held against the peer that was asked. An anchored tally already holds the regression's sums: its
evidence matrix is the Gram matrix, and the first row of its outcome matrix is the right-hand side.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, Float

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels import inverse, ordering, packing
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.default import changes, mixture
from sigmamem_jax.policies.default.forecast import Forecast, Forecaster, ForecastState
from sigmamem_jax.policies.rule import Batch
from sigmamem_jax.policies.tally import Tally

ANCHOR = 1.0
_BY_POOL_SIZE = 1.0  # as a task decay, it stands for one that follows the size of the pool
_FASTEST_DECAY = 0.1  # a label is divided by a period's decay, which must fit in float32

_LEVEL_RIDGE, _POOL_LEVEL_RIDGE = 7.0, 1.0
_NOISE_VARIANCE, _NOISE_PRIOR, _NOISE_DECAY = 0.7, 8.0, 0.9995  # of an outcome, until it is learned
_PENDING_DECAY = 0.99
_MANY_PEERS = 256  # above this, writing a label to its own columns is faster than a product


class Ridges(NamedTuple):
    """How strongly slopes are drawn toward their prior, in labels."""

    pool: float
    peers: float  # at first; then it is learned
    inertia: float  # how slowly


RIDGES = Ridges(pool=10.0, peers=100.0, inertia=4.0)


class Posterior(NamedTuple):
    """What is held fixed within a period. Levels are not: they follow each label at once."""

    slopes: Float[Array, "rank peers"]
    covariance: Float[Array, "packed peers"]  # in units of the noise variance
    pool_level: Float[Array, ""]
    slope_ridge: Float[Array, ""]  # learned: small in a pool of specialists
    levels: list[Float[Array, " peers"]] | None = None  # `level_sums`, while a period is open


class Trials(NamedTuple):
    pending: Float[Array, " peers"]  # recent tries that have no label, or none yet
    squares: Float[Array, ""]  # of the recent residuals
    residuals: Float[Array, ""]  # how many those are


class Along(NamedTuple):
    """What a posterior says of some tasks, whatever the levels."""

    slope: Float[Array, "events peers"]  # the slopes' part of the expected outcome
    doubt: Float[Array, "events peers"]  # the posterior deviation, in units of the noise


def init_posterior(rank: int, peers: int, ridges: Ridges) -> Posterior:
    variances = jnp.array([1 / _LEVEL_RIDGE] + [1 / ridges.peers] * rank, jnp.float32)
    covariance = jnp.tile(packing.pack(jnp.diag(variances)[None]), (1, peers))
    slopes = jnp.zeros((rank, peers), jnp.float32)
    return Posterior(slopes, covariance, jnp.float32(0), jnp.float32(ridges.peers))


def along(state: Posterior, directions: Float[Array, "events rank"]) -> Along:
    inputs = jnp.pad(directions, ((0, 0), (1, 0)), constant_values=1)
    variance = contract("td,dp->tp", packing.outer(inputs).T, state.covariance)
    slope = contract("tr,rp->tp", directions, state.slopes)
    return Along(slope, jnp.sqrt(jnp.maximum(variance, 0)))


def _unanchoring(rank: int, anchor: float) -> Float[Array, " rank"]:
    """What turns each coordinate of an anchored direction into that of the inputs [1, φ]."""
    length = math.hypot(1, anchor)
    return jnp.array([length / anchor] + [length] * (rank - 1), jnp.float32)


def _first_rows(tasks: Tally, anchor: float) -> list[Float[Array, "rank peers"]]:
    """Over each peer's labels: the sum of outcome · [1, φ], and the sum of [1, φ]."""
    scales = _unanchoring(tasks.rank, anchor)
    return [scales[0] * scales[:, None] * rows for rows in tally.first_rows(tasks)]


def level_sums(
    state: Posterior, tasks: Tally, anchor: float = ANCHOR
) -> list[Float[Array, " peers"]]:
    """Over each peer's labels: their outcomes, their number, and the slopes' part of them."""
    outcomes, counts = _first_rows(tasks, anchor)
    return [outcomes[0], counts[0], jnp.sum(state.slopes * counts[1:], axis=0)]


def levels(
    state: Posterior, sums: list[Float[Array, " peers"]]
) -> tuple[Float[Array, " peers"], Float[Array, " peers"]]:
    """Each peer's, and how many labels stand behind it, the prior's included."""
    labels = sums[1] + _LEVEL_RIDGE
    return (sums[0] - sums[2] + _LEVEL_RIDGE * state.pool_level) / labels, labels


def solve(
    state: Posterior, tasks: Tally, noise: Float[Array, ""], ridges: Ridges, anchor: float = ANCHOR
) -> Posterior:
    moment, _ = _first_rows(tasks, anchor)
    scales = _unanchoring(tasks.rank, anchor)[None]
    entry_scales = packing.outer(scales) / packing.outer(jnp.ones_like(scales))
    gram = entry_scales * tally.counts(tasks).packed
    is_level = jnp.arange(tasks.rank) == 0
    ridge = jnp.where(is_level, _LEVEL_RIDGE, state.slope_ridge)
    covariance = inverse.of_packed(gram + packing.pack(jnp.diag(ridge)[None]))

    # How far the data, and not the prior, set each peer's coefficients is I − covariance · ridge.
    # It is 0 for a peer never graded, which is left out so that no rounding adds up.
    graded = (gram[0] > 0).astype(gram.dtype)
    summed = packing.square(contract("dp,p->d", covariance, graded)[:, None])[:, :, 0]
    determined = graded.sum() * jnp.eye(tasks.rank, dtype=gram.dtype) - summed * ridge[None]
    alone = packing.times(covariance, moment)
    pool_ridge = jnp.where(is_level, _POOL_LEVEL_RIDGE, ridges.pool)
    pool = inverse.solve(
        ridge[:, None] * determined + jnp.diag(pool_ridge), ridge * alone.sum(axis=1)
    )
    slopes = (alone + packing.times(covariance, (ridge * pool)[:, None]))[1:]

    # MacKay's evidence update, one step a period.
    spread = jnp.sum((slopes - pool[1:, None]) ** 2) / noise
    freedom = jnp.trace(determined[1:, 1:])
    learned = (freedom + ridges.inertia) / (spread + ridges.inertia / ridges.peers)
    return Posterior(slopes, covariance, pool[0], jnp.maximum(learned, 1))


@dataclass(frozen=True)
class Explorer(Forecaster):
    """The part of `Default` that forecasts and explores, when only the chosen peer is graded.

    It takes the arguments of `Forecaster`, and these. It keeps one record by task, so
    `task_decays` has one decay, where 1 stands for a decay that follows the size of the pool. No
    decay may be under 0.1. The `anchor` is from 0.01 to 100, and changes only the evidence.

    Args:
        level_bonus: the weight of a bonus for a peer that has had few trials.
        task_bonus: the weight of a bonus for a peer that has had few tasks like this one.
    """

    one_at_a_time: ClassVar[bool] = True

    rank: int = 16
    task_decays: tuple[float, ...] = (_BY_POOL_SIZE,)
    anchor: float = ANCHOR
    mixture_ridge: float = 100.0  # stiff, as each label is from a peer picked for its score
    whitening: float = 0.0
    watches: bool = True
    ridges: Ridges = RIDGES
    level_bonus: float = 0.45
    task_bonus: float = 0.3
    explores: bool = True  # False on a log of another router's choices

    def __post_init__(self) -> None:
        if len(self.task_decays) != 1:
            raise InputError(
                f"task_decays is {excerpt(self.task_decays)}, but an Explorer keeps one record by "
                "task. Give one decay, as in (0.999,), and any others as recent_decays."
            )
        for name in ("task_decays", "recent_decays"):
            for decay in getattr(self, name):
                checks.number(f"one of an Explorer's {name}", decay, _FASTEST_DECAY, 1)
        checks.number("an Explorer's anchor", self.anchor, 0.01, 100)

    def init(self, peers: int) -> ForecastState:
        state = super().init(peers)
        trials = Trials(jnp.zeros(peers, jnp.float32), jnp.float32(0), jnp.float32(0))
        return state._replace(
            posterior=init_posterior(self.rank, peers, self.ridges), trials=trials
        )

    def step(self, state: ForecastState, batch: Batch) -> tuple[ForecastState, Forecast]:
        assert len(batch.clock) == 1, "a choice must see the label before it"
        posterior, tasks, evidence = state.posterior, state.tasks, jnp.zeros_like(batch.labels)
        weight = 1.0 if batch.weights is None else batch.weights[0]
        if batch.prepared is None:
            sums, task = level_sums(posterior, tasks, self.anchor), self._along(posterior, batch)
            (tasks, *_), read = self.ahead(state, batch)
            evidence = self._evidence(tally.sums(read.prepared), batch)
        else:
            sums, task, graded = posterior.levels, batch.prepared, batch.graded.astype(jnp.float32)
            new = zip(sums, (batch.outcomes, graded, graded * task.slope), strict=True)
            decayed = [self._decays(batch)[0] * old + weight * added[0] for old, added in new]
            posterior = posterior._replace(levels=decayed)
        level, labels = levels(posterior, sums)
        blind, *_, recent = self._replay_blind(state, batch)
        rate = (1 + level[None] + task.slope) / 2
        mixed, log_odds = mixture.step(state.mixture, [_log_odds(rate), *recent], batch)
        if batch.labelled is not None:  # a write that waits for the reads is made in place
            waiting = batch._replace(labelled=ordering.after(mixed, batch.labelled))
            blind = self._replay_blind(state, waiting)[0]

        # As in MOSS, the bonus falls away for a peer that has had more than its share of trials.
        fair = (sums[1] + 1).sum(where=batch.present[0]) / _pool_sizes(batch)[0]
        tries = labels + state.trials.pending
        doubts = self.level_bonus * jnp.sqrt(jnp.log1p(fair / tries) / tries)[None]
        doubts += self.task_bonus * task.doubt * jnp.sqrt(labels / tries)[None]
        bonus = jnp.sqrt(_noise(state.trials) / _NOISE_VARIANCE) * doubts if self.explores else None

        watch = state.watch and changes.step(state.watch, batch, rate.clip(0, 1))
        trials = _tried(state.trials, rate, batch)
        after = ForecastState(tasks, blind, mixed, posterior, trials, watch)
        return after, Forecast(log_odds, evidence, sums[1][None], labels[None], bonus)

    def open_period(
        self, state: ForecastState, period: Batch, chosen: bool
    ) -> tuple[ForecastState, Batch]:
        """Within a period only the levels move. So until it is closed, the large tally waits."""
        posterior = state.posterior._replace(
            levels=level_sums(state.posterior, state.tasks, self.anchor)
        )
        prepared = period._replace(prepared=self._along(posterior, period))
        blind = tally.folded(state.blind, lazy=chosen)
        return state._replace(blind=blind, posterior=posterior), prepared

    def close_period(
        self, state: ForecastState, seen: Batch
    ) -> tuple[ForecastState, Float[Array, "events peers"]]:
        """Also the evidence. Each event has its own decay, so labels are weighted in its place."""
        faded, directions = jnp.cumprod(self._decays(seen)), self.directions(seen.tasks)
        weights = 1 / faded if seen.weights is None else seen.weights / faded
        tasks, sums = tally.replay(state.tasks, directions, seen.labels, jnp.ones(1), None, weights)
        evidence = self._evidence(sums, seen) * jnp.append(1.0, faded[:-1])[:, None]
        tasks = tally.decayed(tasks, faded[-1:])
        if seen.labelled is not None and seen.labels.shape[1] > _MANY_PEERS:
            # A driver that has no use for the evidence then never runs the replay above.
            written = directions, seen.labels, seen.labelled, faded[-1] * weights
            tasks = tally.with_few(tally.decayed(state.tasks, faded[-1:]), *written)
        blind, posterior = (
            tally.folded(state.blind, lazy=False),
            state.posterior._replace(levels=None),
        )
        return state._replace(tasks=tasks, blind=blind, posterior=posterior), evidence

    def _along(self, posterior: Posterior, batch: Batch) -> Along:
        tasks = batch.tasks
        return along(posterior, tasks.discounted(tasks.directions(self.rank, self.whitening)))

    def refresh(self, state: ForecastState) -> ForecastState:
        """A peer that has changed keeps its new level, and only as many labels as show it."""
        if watch := state.watch:
            watch, alarms = changes.refresh(watch)
            tallies = jax.lax.cond(
                alarms.labels.any(), _restarted, lambda both, _: both, state[:2], alarms
            )
            state = state._replace(tasks=tallies[0], blind=tallies[1], watch=None)
        return self._solved(super().refresh(state))._replace(watch=watch)

    def rebase(
        self, state: ForecastState, transform: Float[Array, "anchored anchored"]
    ) -> ForecastState:
        return self._solved(super().rebase(state, transform))

    def _solved(self, state: ForecastState) -> ForecastState:
        assert state.posterior is not None
        return state._replace(
            posterior=solve(
                state.posterior, state.tasks, _noise(state.trials), self.ridges, self.anchor
            )
        )

    def _prior(self) -> Float[Array, " signals"]:
        return jnp.array([1] + [0] * len(self.recent_decays), jnp.float32)

    def _decays(self, batch: Batch) -> Float[Array, " events"]:
        """Forgetting a peer means trying it again, which a larger pool can afford less often."""
        if self.task_decays[0] != _BY_POOL_SIZE:
            return jnp.full(len(batch.clock), self.task_decays[0], jnp.float32)
        return 1 - 1 / jnp.minimum(300 * _pool_sizes(batch) ** 1.5, 1e6)


def _pool_sizes(batch: Batch) -> Float[Array, " events"]:
    return jnp.maximum(batch.present.sum(axis=1), 1).astype(jnp.float32)


def _log_odds(rate: Float[Array, "events peers"]) -> Float[Array, "events peers"]:
    """A linear forecast can leave 0 to 1. Near the ends it goes on in a line, to keep order."""
    inner = rate.clip(0.04, 0.96)
    return logit(inner) + 10 * (rate - inner)


def _noise(trials: Trials) -> Float[Array, ""]:
    return (trials.squares + _NOISE_PRIOR * _NOISE_VARIANCE) / (trials.residuals + _NOISE_PRIOR)


def _tried(trials: Trials, rate: Float[Array, "1 peers"], event: Batch) -> Trials:
    graded, live = event.graded.astype(jnp.float32), event.live
    graded *= 1 if event.weights is None else jnp.sign(event.weights)[:, None]
    asked = jnp.zeros_like(event.present) if event.labelled is None else event.marks(event.labelled)
    tick, faded = jnp.where(event.present.any(), _PENDING_DECAY, 1), 1.0
    if live is not None:
        asked, tick = live.asked, jnp.where(live.late[0], 1, tick)
        faded = live.weight(_PENDING_DECAY)  # type: ignore[assignment]
    pending = jnp.maximum(
        tick * trials.pending + (asked.astype(jnp.float32) - faded * graded)[0], 0
    )
    squares = jnp.sum(graded * 4 * (event.labels - rate) ** 2, where=event.graded)
    fade = _NOISE_DECAY ** graded.sum()
    return Trials(
        pending, (fade * trials.squares + squares).clip(0), fade * trials.residuals + graded.sum()
    )


def _restarted(tallies: tuple[Tally, Tally], alarms: changes.Alarms) -> tuple[Tally, ...]:
    labels = tally.first_rows(tallies[1])[1][0]
    kept = jnp.where(alarms.labels > 0, jnp.minimum(alarms.labels / labels.clip(1), 1), 1)
    return tuple(tally.restarted(one, 2 * alarms.shift, kept) for one in tallies)
