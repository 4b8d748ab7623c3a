"""The forecast when only the chosen peer is graded, with a bonus for what is still unknown.

An average over similar tasks would mislead here, since a peer is graded only where it was chosen.
So the first signal comes from the regression in `posterior.py`. The recent signals and the mixture
are as in `forecast.py`. With n labels behind a peer's level and t tries, graded or not,

    bonus = noise · (level_bonus · √(log(1 + fair / t) / t) + task_bonus · std · √(n / t))

Both n and t include the prior's seven labels. `fair` is one more than the mean number of labels of
the peers present, `std` is the posterior's deviation on this task, and `noise` is the deviation of
the residuals relative to its usual value. As in MOSS (Audibert and Bubeck, 2009), the first term
falls away once a peer has had its share of tries.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, Float

from sigmamem_jax._base import checks, pytrees
from sigmamem_jax._base.captured import Scalar
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.default import changes, mixture, posterior
from sigmamem_jax.policies.default.forecast import (
    Forecast,
    evidence_of,
    priors,
    recent_signals,
)
from sigmamem_jax.policies.default.mixture import Mixture
from sigmamem_jax.policies.default.posterior import (
    RIDGES,
    LevelSums,
    Posterior,
    Ridges,
    TaskPrediction,
)
from sigmamem_jax.policies.directions import Change, Tasks, anchored
from sigmamem_jax.policies.feedback import Calls, Feedback, Request
from sigmamem_jax.policies.tally import Sums, Tally

LARGE_POOL = 2560
PERIODS_A_SOLVE = 8  # in a pool of more peers than that
_BY_POOL_SIZE = 1.0  # as a task decay, it stands for one that follows the size of the pool
_USUAL_NOISE = 0.7  # the variance of an outcome, until it is learned
_NOISE_PRIOR = 8.0  # labels
_NOISE_DECAY = 0.9995  # applied once for each label
_RECOVERY_PRIOR = 0.5  # labels
_PENDING_DECAY = 0.99  # applied once for each event


class Tries(NamedTuple):
    pending: Float[Array, " peers"]  # recent tries that have no label, or none yet
    squares: Float[Array, ""]  # the sum of the recent residuals' squares
    residuals: Float[Array, ""]  # how many those are
    unsolved: Float[Array, ""]  # periods since the regressions were solved


class ExplorerState(NamedTuple):
    tasks: Tally  # of one horizon
    blind: Tally  # as in `ForecasterState`
    mixture: Mixture
    posterior: Posterior
    tries: Tries
    watch: changes.Watch | None


@pytrees.register("rank", "watches", "explores")
@dataclass(frozen=True)
class Explorer:
    """The part of `Default` that forecasts and explores, when only the chosen peer is graded.

    Args:
        rank: how many of a task's coordinates it reads.
        task_decays: one decay, of its record by task. 1 stands for a decay that follows the size
            of the pool. No decay may be under 0.1.
        recent_decays: one for each short record that ignores the task.
        anchor: as in `Forecaster`, from 0.01 to 100. Here it changes only the evidence.
        whitening: as in `Forecaster`.
        mixture_ridge: likewise.
        watches: whether it tests each peer for a change, and then forgets most of its record.
        level_bonus: the weight of a bonus for a peer that has had few tries.
        task_bonus: the weight of a bonus for a peer that has had few tasks like this one.
    """

    rank: int = 16
    task_decays: tuple[Scalar, ...] = (_BY_POOL_SIZE,)
    recent_decays: tuple[Scalar, ...] = (0.998, 0.99, 0.9)
    anchor: Scalar = 1.0
    whitening: Scalar = 0.0
    mixture_ridge: Scalar = 100.0  # It is stiff, as each label is from a peer picked for its score.
    watches: bool = True
    ridges: Ridges = RIDGES
    level_bonus: Scalar = 0.45
    task_bonus: Scalar = 0.3
    explores: bool = True  # This is false on a log of another router's choices.

    def __post_init__(self) -> None:
        if len(self.task_decays) != 1:
            raise InputError(
                f"task_decays is {excerpt(self.task_decays)}, but an Explorer keeps one record by "
                "task. Give one decay, as in (0.999,), and any others as recent_decays."
            )
        for name in ("task_decays", "recent_decays"):
            for decay in getattr(self, name):
                checks.number(f"one of an Explorer's {name}", decay, tally.FASTEST_LAZY_DECAY, 1)
        checks.number("an Explorer's anchor", self.anchor, 0.01, 100)

    def init(self, peers: int) -> ExplorerState:
        return ExplorerState(
            tasks=tally.init(1, peers, self.rank + 1),
            blind=tally.init(1 + len(self.recent_decays), peers, 1),
            mixture=mixture.init(self._prior()),
            posterior=posterior.init(self.rank, peers, self.ridges),
            tries=Tries(jnp.zeros(peers, jnp.float32), *jnp.zeros(3, jnp.float32)),
            watch=changes.init(peers) if self.watches else None,
        )

    def predict(self, state: ExplorerState, request: Request) -> Forecast:
        directions = self.directions(request.tasks)
        [by_task] = tally.read(state.tasks, directions)
        evidence = evidence_of(by_task, directions, request.tasks)
        sums = posterior.level_sums(state.posterior, state.tasks, self.anchor)
        task = posterior.predict(state.posterior, self.inputs(request.tasks))
        return self.forecast(state, request, tally.read(state.blind), sums, task, evidence)

    def tick(self, state: ExplorerState, request: Request, calls: Calls) -> ExplorerState:
        pending = self.pending_decay(request) * state.tries.pending + calls.tried[0]
        return state._replace(
            tasks=tally.decayed(state.tasks, self.decay(request)),
            blind=tally.decayed(state.blind, self.blind_decays(request)),
            tries=state.tries._replace(pending=pending),
            watch=state.watch and changes.tick(state.watch, request),
        )

    def learn(self, state: ExplorerState, feedback: Feedback, forecast: Forecast) -> ExplorerState:
        request = feedback.request
        directions = self.directions(request.tasks)
        state = state._replace(
            tasks=tally.write(state.tasks, feedback, self.decay(request), directions),
            blind=tally.write(state.blind, feedback, self.blind_decays(request)),
        )
        return self.learn_from_errors(state, feedback, forecast)

    def refresh(self, state: ExplorerState) -> ExplorerState:
        """In a large pool a period's few labels change little, so it is solved less often."""
        state = self.refresh_quickly(state)
        if len(state.tries.pending) <= LARGE_POOL:
            return self.solve(state)
        is_due = state.tries.unsolved >= PERIODS_A_SOLVE
        return jax.lax.cond(is_due, self.solve, lambda state: state, state)  # type: ignore[no-any-return]

    def refresh_quickly(self, state: ExplorerState) -> ExplorerState:
        """Take the quick steps, which every period has."""
        sums = posterior.level_sums(state.posterior, state.tasks, self.anchor)
        return state._replace(
            mixture=mixture.refresh(state.mixture, self._prior(), self.mixture_ridge),
            posterior=state.posterior._replace(pool_level=posterior.pool_level(sums)),
            tries=state.tries._replace(unsolved=state.tries.unsolved + 1),
        )

    def solve(self, state: ExplorerState) -> ExplorerState:
        """Restart the peers that have changed, and solve every peer's regression."""
        if state.watch is not None:
            watch, alarms = changes.refresh(state.watch)
            tasks, blind = _restarted(state.tasks, state.blind, alarms)
            state = state._replace(tasks=tasks, blind=blind, watch=watch)
        tries = state.tries._replace(unsolved=jnp.zeros_like(state.tries.unsolved))
        return self._solved(state._replace(tries=tries))

    def forecast(
        self,
        state: ExplorerState,
        request: Request,
        blind: list[Sums],
        sums: LevelSums,
        task: TaskPrediction,
        evidence: Float[Array, "1 peers"],
    ) -> Forecast:
        """Finish a prediction, from what the tallies and the posterior have given."""
        level, support = posterior.levels(state.posterior, sums)
        rate = (1 + level[None] + task.shift) / 2
        signals = [_log_odds(rate), *recent_signals(blind, priors(blind[0], request)[0])]
        mixed = mixture.predict(state.mixture, signals, request.present)

        fair = (sums.labels + 1).sum(where=request.present[0]) / _pool_sizes(request)[0]
        tries = support + state.tries.pending
        for_level = self.level_bonus * jnp.sqrt(jnp.log1p(fair.clip(1) / tries) / tries)[None]
        for_task = self.task_bonus * task.posterior_std * jnp.sqrt(support / tries)[None]
        noise = jnp.sqrt(_noise_variance(state.tries) / _USUAL_NOISE)
        bonus = noise * (for_level + for_task)
        if state.watch is not None:
            bonus = jnp.maximum(bonus, _hope(state, blind[len(blind) // 2], mixed.log_odds))
        labels = sums.labels[None]
        tried = labels + state.tries.pending[None]
        explored = bonus if self.explores else None
        return Forecast(mixed, evidence, labels, support[None], explored, rate, tried)

    def learn_from_errors(
        self, state: ExplorerState, feedback: Feedback, forecast: Forecast
    ) -> ExplorerState:
        """Teach all but the tallies."""
        assert forecast.rate is not None
        return state._replace(
            mixture=mixture.learn(state.mixture, feedback, forecast.mixed),
            tries=_after_labels(state.tries, feedback, forecast.rate),
            watch=state.watch and changes.learn(state.watch, feedback, forecast.rate.clip(0, 1)),
        )

    def inputs(self, tasks: Tasks) -> Float[Array, "events rank"]:
        """Return the regression's φ."""
        return tasks.discounted(tasks.directions(self.rank, self.whitening))

    def directions(self, tasks: Tasks) -> Float[Array, "events anchored"]:
        """Return the φ with which the tally by task is read and written."""
        return anchored(self.inputs(tasks), self.anchor)

    def decay(self, request: Request) -> Float[Array, " events"]:
        """Forgetting a peer means trying it again, which a larger pool can afford less often."""
        by_pool_size = 1 - 1 / jnp.minimum(300 * _pool_sizes(request) ** 1.5, 1e6)
        [given] = self.task_decays
        return jnp.where(jnp.equal(given, _BY_POOL_SIZE), by_pool_size, given)

    def pending_decay(self, request: Request) -> Float[Array, ""]:
        return jnp.where(request.pool_sizes[0] > 0, _PENDING_DECAY, 1)

    def blind_decays(self, request: Request) -> Float[Array, " horizons"]:
        return jnp.array([self.decay(request)[0], *self.recent_decays], jnp.float32)

    def basis_map(self, change: Change) -> Float[Array, "anchored anchored"]:
        return change.of_anchored(self.rank, self.anchor, self.whitening)

    def rebase(
        self, state: ExplorerState, transform: Float[Array, "anchored anchored"]
    ) -> ExplorerState:
        return self._solved(state._replace(tasks=tally.rebase(state.tasks, transform)))

    def _solved(self, state: ExplorerState) -> ExplorerState:
        variance = _noise_variance(state.tries)
        solved = posterior.solve(state.posterior, state.tasks, variance, self.ridges, self.anchor)
        return state._replace(posterior=solved)

    def _prior(self) -> Float[Array, " signals"]:
        """Until it learns otherwise, the mixture gives the regression's forecast."""
        return jnp.array([1] + [0] * len(self.recent_decays), jnp.float32)


def _pool_sizes(request: Request) -> Float[Array, " events"]:
    return jnp.maximum(request.pool_sizes, 1)


def _log_odds(rate: Float[Array, "events peers"]) -> Float[Array, "events peers"]:
    """A linear forecast can leave 0 to 1. Near the ends this goes on in a line, to keep order."""
    inner = rate.clip(0.04, 0.96)
    return logit(inner) + 10 * (rate - inner)


def _hope(
    state: ExplorerState, recent: Sums, log_odds: Float[Array, "1 peers"]
) -> Float[Array, "1 peers"]:
    """Return the bonus by which a peer that has fallen is judged on its recent labels alone.

    With none it is taken to have recovered, so it is tried again about once in 200 events.
    A try that awaits its label counts as wrong until that comes.
    """
    assert state.watch is not None
    pending = state.tries.pending[None]
    recent = Sums(recent.outcomes - pending, recent.labels + pending)
    hoped = recent.rates(1.0, _RECOVERY_PRIOR) - jax.nn.sigmoid(log_odds)
    return jnp.where(changes.has_fallen(state.watch)[None], hoped, 0)


def _noise_variance(tries: Tries) -> Float[Array, ""]:
    return (tries.squares + _NOISE_PRIOR * _USUAL_NOISE) / (tries.residuals + _NOISE_PRIOR)


def _after_labels(tries: Tries, feedback: Feedback, rate: Float[Array, "1 peers"]) -> Tries:
    """Each label ends the wait of one try, and its residual is a sample of the noise."""
    counts = jnp.sign(feedback.weight)[:, None] * feedback.graded
    ended = _PENDING_DECAY ** feedback.age[0] * counts[0]
    residuals = 2 * (feedback.credit - rate)  # An outcome runs from −1 to 1.
    fade = _NOISE_DECAY ** counts.sum()
    return tries._replace(
        pending=jnp.maximum(tries.pending - ended, 0),
        squares=jnp.maximum(fade * tries.squares + jnp.sum(counts * residuals**2), 0),
        residuals=fade * tries.residuals + counts.sum(),
    )


def _restarted(tasks: Tally, blind: Tally, alarms: changes.Alarms) -> tuple[Tally, Tally]:
    """A peer that has changed keeps its new level, and only as many labels as show it."""
    labels = tally.first_rows(blind)[1][0]
    kept = jnp.where(alarms.labels > 0, jnp.minimum(alarms.labels / labels.clip(1), 1), 1)
    shift = 2 * alarms.shift
    return tally.restarted(tasks, shift, kept), tally.restarted(blind, shift, kept)
