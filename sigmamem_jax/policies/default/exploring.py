"""For chosen-peer feedback: a ridge posterior on each peer's outcome, and how unsure it is.

    outcome = level_p + slopes_p · φ + noise

An average over similar tasks would mislead here, since a peer is graded only where it was
chosen. Each peer's coefficients are drawn toward the pool's, so a task that is hard for all is not
held against the peer that was asked. An anchored tally already holds the regression's sums: its
evidence matrix is the Gram matrix, and the first row of its outcome matrix is the right-hand side.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sigmamem_jax.kernels import packing
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.default import mixture
from sigmamem_jax.policies.default.forecast import Forecast, Forecaster, ForecastState
from sigmamem_jax.policies.rule import Batch
from sigmamem_jax.policies.tally import Tally

ANCHOR = 1.0
_SCALE = 1 + ANCHOR**2  # undoes the scaling of anchored directions to unit length

_LEVEL_RIDGE = 1.0  # for a peer and for the pool
_NOISE_VARIANCE = 0.7


class Ridges(NamedTuple):
    """How strongly slopes are drawn toward their prior, in labels."""

    pool: float
    peers: float  # at first; then it is learned
    inertia: float  # how slowly


RIDGES = Ridges(pool=6.0, peers=64.0, inertia=8.0)


class Posterior(NamedTuple):
    """What is held fixed within a period. Levels are not: they follow each label at once."""

    slopes: Float[Array, "rank peers"]
    covariance: Float[Array, "packed peers"]  # in units of the noise variance
    pool_level: Float[Array, ""]
    slope_ridge: Float[Array, ""]  # learned: small in a pool of specialists


class Belief(NamedTuple):
    outcome: Float[Array, "events peers"]  # expected, from about −1 to 1
    labels: Float[Array, " peers"]  # how many stand behind the level, the prior's included
    task_doubt: Float[Array, "events peers"]  # the posterior deviation, in units of the noise


def init_posterior(tasks: Tally, ridges: Ridges) -> Posterior:
    return _solve(tasks, jnp.float32(ridges.peers), ridges)


def refresh_posterior(state: Posterior, tasks: Tally, ridges: Ridges) -> Posterior:
    return _solve(tasks, state.slope_ridge, ridges)


def read_posterior(
    state: Posterior, tasks: Tally, directions: Float[Array, "events rank"]
) -> Belief:
    outcomes, counts = (_SCALE * rows for rows in tally.first_rows(tasks))
    labels, explained = counts[0] + _LEVEL_RIDGE, jnp.sum(state.slopes * counts[1:], axis=0)
    level = (outcomes[0] - explained + _LEVEL_RIDGE * state.pool_level) / labels
    inputs = jnp.pad(directions, ((0, 0), (1, 0)), constant_values=1)
    variance = contract("td,dp->tp", packing.outer(inputs).T, state.covariance)
    outcome = level[None] + contract("tr,rp->tp", directions, state.slopes)
    return Belief(outcome, labels, jnp.sqrt(jnp.maximum(variance, 0)))


def _solve(tasks: Tally, slope_ridge: Float[Array, ""], ridges: Ridges) -> Posterior:
    outcomes, counts = tally.matrices(tasks)
    moment, gram = _SCALE * outcomes[:, 0], _SCALE * counts
    is_level = jnp.arange(tasks.rank) == 0
    ridge = jnp.where(is_level, _LEVEL_RIDGE, slope_ridge)
    with jax.default_matmul_precision("highest"):
        covariance = jnp.linalg.inv(gram + jnp.diag(ridge)[None])

    # How far the data, and not the prior, set each peer's coefficients: 0 for a peer never graded.
    determined = contract("pij,pjk->pik", covariance, gram)
    alone = contract("pij,pj->pi", covariance, moment)
    pool_ridge = jnp.where(is_level, _LEVEL_RIDGE, ridges.pool)
    pool = jnp.linalg.solve(
        ridge[:, None] * determined.sum(axis=0) + jnp.diag(pool_ridge), ridge * alone.sum(axis=0)
    )
    own = alone - contract("pij,j->pi", determined, pool)

    # MacKay's evidence update, one step a period.
    freedom = jnp.trace(determined[:, 1:, 1:], axis1=1, axis2=2).sum()
    spread = jnp.sum(own[:, 1:] ** 2) / _NOISE_VARIANCE
    learned = (freedom + ridges.inertia) / (spread + ridges.inertia / ridges.peers)
    slopes = (own + pool[None])[:, 1:].T
    return Posterior(slopes, packing.pack(covariance), pool[0], jnp.maximum(learned, 1))


@dataclass(frozen=True)
class Explorer(Forecaster):
    """The part of `Default` that forecasts and explores, when only the chosen peer is graded.

    It takes the arguments of `Forecaster`, and these.

    Args:
        level_bonus: the weight of a bonus for a peer that has had few trials.
        task_bonus: the weight of a bonus for a peer that has had few tasks like this one.
    """

    one_at_a_time: ClassVar[bool] = True

    rank: int = 16
    task_decays: tuple[float, ...] = (1.0,)  # one horizon, whose decay `_decays` sets
    anchor: float = ANCHOR
    mixture_ridge: float = 100.0  # stiff, as each label is from a peer picked for its score
    whitening: float = 0.0
    ridges: Ridges = RIDGES
    level_bonus: float = 0.35
    task_bonus: float = 0.15

    def init(self, peers: int) -> ForecastState:
        state = super().init(peers)
        return state._replace(posterior=init_posterior(state.tasks, self.ridges))

    def step(self, state: ForecastState, batch: Batch) -> tuple[ForecastState, Forecast]:
        assert state.posterior is not None
        assert len(batch.clock) == 1, "a choice must see the label before it"
        belief = read_posterior(
            state.posterior, state.tasks, batch.tasks.directions(self.rank, self.whitening)
        )
        tasks, _, evidence = self._replay_tasks(state, batch)
        blind, _, recent = self._replay_blind(state, batch)
        # Near an even chance, the log-odds are twice the expected outcome.
        signals = jnp.concatenate([2 * belief.outcome[None], recent])
        mixed, log_odds = mixture.step(
            state.mixture, signals, batch.labels, batch.present, batch.live, batch.weights
        )

        # As in MOSS, the bonus falls away for a peer that has had more than its share of trials.
        fair = belief.labels.sum(where=batch.present[0]) / _pool_size(batch)
        level_doubt = jnp.sqrt(jnp.log1p(fair / belief.labels) / belief.labels)
        bonus = self.level_bonus * level_doubt[None] + self.task_bonus * belief.task_doubt
        state = ForecastState(tasks, blind, mixed, state.posterior)
        return state, Forecast(log_odds, evidence, bonus)

    def refresh(self, state: ForecastState) -> ForecastState:
        return self._solved(super().refresh(state))

    def rebase(
        self, state: ForecastState, transform: Float[Array, "anchored anchored"]
    ) -> ForecastState:
        return self._solved(super().rebase(state, transform))

    def _solved(self, state: ForecastState) -> ForecastState:
        assert state.posterior is not None
        return state._replace(
            posterior=refresh_posterior(state.posterior, state.tasks, self.ridges)
        )

    def _prior(self) -> Float[Array, " signals"]:
        return jnp.array([1] + [0.1] * len(self.recent_decays), jnp.float32)

    def _decays(self, batch: Batch) -> Float[Array, " horizons"]:
        """Forgetting a peer means trying it again, which a larger pool can afford less often."""
        horizon = jnp.minimum(300 * _pool_size(batch) ** 1.5, 1e6)
        return 1 - 1 / horizon[None]


def _pool_size(batch: Batch) -> Float[Array, ""]:
    return jnp.maximum(batch.present.sum(axis=1).max(), 1).astype(jnp.float32)
