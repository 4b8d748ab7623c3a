"""The probability that each peer is right on a task, from several horizons mixed online.

A forecaster turns tallies into signals in log-odds, and `mixture` learns how to weigh them.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, Float

from sigmamem_jax.kernels import ordering
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.default import changes, mixture
from sigmamem_jax.policies.default.mixture import Mixture
from sigmamem_jax.policies.directions import Change, Tasks, anchored
from sigmamem_jax.policies.rule import Batch, Live

# Strengths of priors, in labels: a peer's record starts from the pool's, and the rest from that.
_RECORD_PRIOR, _TASK_PRIOR, _RECENT_PRIOR = 8.0, 2.0, 16.0
_MANY_CELLS = 1 << 13


class ForecastState(NamedTuple):
    tasks: tally.Tally  # conditioned on the task
    blind: tally.Tally  # of rank 1: the long record first, then the recent horizons
    mixture: Mixture
    posterior: Any = None  # only when exploring, as are the trials
    trials: Any = None
    watch: changes.Watch | None = None


class Forecast(NamedTuple):
    log_odds: Float[Array, "events peers"]
    evidence: Float[Array, "events peers"]  # past labels, weighted by likeness and age
    labels: Float[Array, "events peers"]  # on any task
    support: Float[Array, "events peers"]  # how many the estimate rests on, with its prior's
    bonus: Float[Array, "events peers"] | None = None  # optimism, added to the probability


@dataclass(frozen=True)
class Forecaster:
    """The part of `Default` that forecasts, when labels do not depend on the choice.

    Args:
        rank: how many of a task's coordinates it reads.
        task_decays: one for each record that weighs a past label by how like this task its own
            was. The first is the long one.
        recent_decays: one for each short record that ignores the task.
        anchor: a constant added to every direction, so that opposite directions are unlike.
        whitening: from 0, which leaves the coordinates alone, to 1, for equal variances.
        mixture_ridge: how strongly the weights of these records are held at their first values.
        watches: whether it also tests each peer for a change, which a live memory reports.
    """

    one_at_a_time: ClassVar[bool] = False

    rank: int = 32
    # Not 1: in float32, a count that never decays stops growing.
    task_decays: tuple[float, ...] = (0.99995, 0.995)
    recent_decays: tuple[float, ...] = (0.998, 0.99, 0.9)
    anchor: float = 0.3
    whitening: float = 0.5
    mixture_ridge: float = 10.0
    watches: bool = False

    def init(self, peers: int) -> ForecastState:
        return ForecastState(
            tally.init(len(self.task_decays), peers, self.rank + 1),
            tally.init(1 + len(self.recent_decays), peers, 1),
            mixture.init(self._prior()),
            watch=changes.init(peers) if self.watches else None,
        )

    def step(self, state: ForecastState, batch: Batch) -> tuple[ForecastState, Forecast]:
        if batch.prepared is None:
            state, batch = self.ahead(state, batch)
        blind, labels, record, recent = self._replay_blind(state, batch)

        def on_task(scores: Array) -> list[Array]:
            return _shifts(tally.sums(scores), record, _TASK_PRIOR)

        large = batch.labels.size > _MANY_CELLS
        similar = (
            ordering.apart(on_task, batch.prepared, batch.clock)
            if large
            else on_task(batch.prepared)
        )
        mixed, log_odds = mixture.step(state.mixture, [_log_odds(record), *similar, *recent], batch)
        evidence = self._evidence(tally.sums(batch.prepared), batch)
        watch = state.watch and changes.step(state.watch, batch, None)
        after = state._replace(blind=blind, mixture=mixed, watch=watch)
        return after, Forecast(log_odds, evidence, labels, evidence + _TASK_PRIOR)

    def ahead(self, state: ForecastState, batch: Batch) -> tuple[ForecastState, Batch]:
        """The large tallies depend on no decision, so they can take many periods in one pass."""
        directions, decays = self.directions(batch.tasks), self._decays(batch)
        tasks, scores = tally.replay_scores(
            state.tasks, directions, batch.labels, decays, batch.live, batch.weights
        )
        return state._replace(tasks=tasks), batch._replace(prepared=scores)

    def refresh(self, state: ForecastState) -> ForecastState:
        return state._replace(
            mixture=mixture.refresh(state.mixture, self._prior(), self.mixture_ridge),
            watch=state.watch and changes.refresh(state.watch)[0],
        )

    def basis_map(self, change: Change) -> Float[Array, "anchored anchored"]:
        return change.of_anchored(self.rank, self.anchor, self.whitening)

    def rebase(
        self, state: ForecastState, transform: Float[Array, "anchored anchored"]
    ) -> ForecastState:
        return state._replace(tasks=tally.rebase(state.tasks, transform))

    def decay_idle(self, state: ForecastState, events: Float[Array, ""]) -> ForecastState:
        blind_decays = self.task_decays[:1] + self.recent_decays
        return state._replace(
            tasks=tally.decayed(state.tasks, jnp.array(self.task_decays) ** events),
            blind=tally.decayed(state.blind, jnp.array(blind_decays) ** events),
        )

    def directions(self, tasks: Tasks) -> Float[Array, "events anchored"]:
        """Those that the task-conditioned tallies are written with."""
        return anchored(tasks.discounted(tasks.directions(self.rank, self.whitening)), self.anchor)

    def _prior(self) -> Float[Array, " signals"]:
        """Until it learns otherwise, the mixture is the long task-conditioned rate."""
        others = len(self.task_decays) - 1 + len(self.recent_decays)
        return jnp.array([1, 1] + [0] * others, jnp.float32)

    def _decays(self, batch: Batch) -> Float[Array, " horizons"]:
        return jnp.array(self.task_decays, jnp.float32)

    def _evidence(self, sums: tally.Sums, batch: Batch) -> Float[Array, "events peers"]:
        """Scaled so that a fresh label on this very task would count 1."""
        likeness_to_itself = jnp.sum(self.directions(batch.tasks) ** 2, axis=1, keepdims=True) ** 2
        return batch.tasks.discounted(sums.labels[0] / jnp.maximum(likeness_to_itself, 1e-12))

    def _replay_blind(
        self, state: ForecastState, batch: Batch
    ) -> tuple[
        tally.Tally,
        Float[Array, "events peers"],
        Float[Array, "events peers"],
        list[Float[Array, "events peers"]],
    ]:
        """Each peer's count of labels, its long record, and each recent horizon's departure."""
        decays = jnp.append(self._decays(batch)[0], jnp.array(self.recent_decays, jnp.float32))
        no_task = jnp.ones_like(batch.labels[:, :1])
        live = batch.live
        if live is None and batch.labelled is not None and len(no_task) == 1:  # write it in place
            live = Live(
                jnp.zeros(1, bool), jnp.zeros(1), batch.graded, batch.labelled[:, 0], batch.labelled
            )
        blind, sums = tally.replay(state.blind, no_task, batch.labels, decays, live, batch.weights)
        longest = sums.at(0)
        pool = tally.Sums(*(s.sum(axis=-1, keepdims=True) for s in longest)).rates(0.5, 2.0)
        record = longest.rates(pool, _RECORD_PRIOR)
        return blind, longest.labels, record, _shifts(sums, record, _RECENT_PRIOR)[1:]


def _log_odds(rates: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    # Squeezed, not clipped, so that two nearly perfect peers keep their order.
    return logit(0.005 + 0.99 * jnp.clip(rates, 0, 1))


def _shifts(
    sums: tally.Sums, record: Float[Array, "events peers"], strength: float
) -> list[Float[Array, "events peers"]]:
    """At each horizon, how far the rate departs from the record."""
    rates = (sums.at(h).rates(record, strength) for h in range(len(sums.labels)))
    return [_log_odds(rate) - _log_odds(record) for rate in rates]
