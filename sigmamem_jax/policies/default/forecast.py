"""The probability that each peer is right on a task, when labels do not depend on the choice.

It keeps tallies of past labels (see `tally.py`) at several horizons, some by task and some blind
to it. From a tally's right answers R and labels N, a rate with a prior p of strength k is

    rate(p, k) = (R + k p) / (N + k)

Each peer then gets these signals, where L is the log-odds:

    L(record)                                record = rate(the pool's rate, 8), long and blind
    L(rate(record, k)) − L(record)           for each horizon by task
    L(rate(record, 16)) − L(record)          for each recent horizon, which is blind

k is 2 for up to four peers, and grows by 2 with each doubling of the peers that are present: the
more there are, the likelier that one leads on a kind of task by luck.

The forecast is a weighted sum of the signals, and `mixture.py` learns the weights.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, ArrayLike, Float

from sigmamem_jax._base import pytrees
from sigmamem_jax._base.captured import Scalar
from sigmamem_jax.kernels import moments
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.default import changes, mixture
from sigmamem_jax.policies.default.mixture import Mixed, Mixture, Signals
from sigmamem_jax.policies.directions import Change, Tasks, anchored
from sigmamem_jax.policies.feedback import Calls, Feedback, Request
from sigmamem_jax.policies.tally import Sums, Tally

# These are the strengths of the priors, in labels.
_POOL_PRIOR = 2.0
_RECORD_PRIOR = 8.0
_TASK_PRIOR = 2.0  # for up to four peers, and as much again for each doubling of the pool
_RECENT_PRIOR = 16.0


class Forecast(NamedTuple):
    mixed: Mixed
    evidence: Float[Array, "events peers"]  # past labels, weighted by likeness and age
    label_counts: Float[Array, "events peers"]  # past labels on any task
    support: Float[Array, "events peers"]  # how many labels it rests on, with its prior's
    # Only an `Explorer` gives these three.
    bonus: Float[Array, "events peers"] | None = None  # optimism, to add to the probability
    rate: Float[Array, "events peers"] | None = None  # the regression's forecast, before mixing
    tries: Float[Array, "events peers"] | None = None  # its labels, and the tries that await one

    @property
    def log_odds(self) -> Float[Array, "*events peers"]:
        return self.mixed.log_odds


class ForecasterState(NamedTuple):
    tasks: Tally  # a horizon for each of `task_decays`
    blind: Tally  # of rank 1: the long record, and then one for each of `recent_decays`
    mixture: Mixture
    watch: changes.Watch | None


@pytrees.register("rank", "watches")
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

    rank: int = 32
    # The long decay is under 1, because in float32 a count that never decays stops growing.
    task_decays: tuple[Scalar, ...] = (0.99995, 0.995)
    recent_decays: tuple[Scalar, ...] = (0.998, 0.99, 0.9)
    anchor: Scalar = 0.3
    whitening: Scalar = 0.5
    mixture_ridge: Scalar = 10.0
    watches: bool = False

    def init(self, peers: int) -> ForecasterState:
        return ForecasterState(
            tasks=tally.init(len(self.task_decays), peers, self.rank + 1),
            blind=tally.init(1 + len(self.recent_decays), peers, 1),
            mixture=mixture.init(self._prior()),
            watch=changes.init(peers) if self.watches else None,
        )

    def predict(self, state: ForecasterState, request: Request) -> Forecast:
        by_task = tally.read(state.tasks, self.directions(request.tasks))
        blind = tally.read(state.blind)
        record, strength = priors(blind[0], request)
        found = signals(task_signals(by_task, record, strength), blind, record)
        return self.forecast(state, request, found, by_task[0], blind[0])

    def tick(self, state: ForecasterState, request: Request, calls: Calls) -> ForecasterState:
        return state._replace(
            tasks=tally.decayed(state.tasks, self.decays),
            blind=tally.decayed(state.blind, self.blind_decays),
            watch=state.watch and changes.tick(state.watch, request),
        )

    def learn(
        self, state: ForecasterState, feedback: Feedback, forecast: Forecast
    ) -> ForecasterState:
        directions = self.directions(feedback.request.tasks)
        state = state._replace(
            tasks=tally.write(state.tasks, feedback, self.decays, directions),
            blind=tally.write(state.blind, feedback, self.blind_decays),
        )
        return self.learn_from_errors(state, feedback, forecast)

    def refresh(self, state: ForecasterState) -> ForecasterState:
        return state._replace(
            mixture=mixture.refresh(state.mixture, self._prior(), self.mixture_ridge),
            watch=state.watch and changes.refresh(state.watch)[0],
        )

    def forecast(
        self, state: ForecasterState, request: Request, signals: Signals, by_task: Sums, blind: Sums
    ) -> Forecast:
        """Mix the signals, and count the labels behind them."""
        mixed = mixture.predict(state.mixture, signals, request.present)
        evidence = evidence_of(by_task, self.directions(request.tasks), request.tasks)
        return Forecast(mixed, evidence, blind.labels, support=evidence + _TASK_PRIOR)

    def learn_from_errors(
        self, state: ForecasterState, feedback: Feedback, forecast: Forecast
    ) -> ForecasterState:
        """Teach the mixture and the watch, neither of which changes a forecast until `refresh`."""
        watch = state.watch
        if watch is not None:
            watch = changes.learn(watch, feedback, changes.steady_rates(watch))
        familiarity = feedback.request.tasks.familiarity
        if familiarity is not None:
            # The rates by task cannot speak on an unfamiliar one. A burst of those would teach the
            # mixture to ignore them, and the older domains would then be misrouted.
            feedback = feedback._replace(weight=feedback.weight * familiarity**4)
        mixed = mixture.learn(state.mixture, feedback, forecast.mixed)
        return state._replace(mixture=mixed, watch=watch)

    def directions(self, tasks: Tasks) -> Float[Array, "events anchored"]:
        """Return the φ with which the tallies by task are read and written."""
        return anchored(tasks.discounted(tasks.directions(self.rank, self.whitening)), self.anchor)

    @property
    def decays(self) -> Float[Array, " horizons"]:
        return jnp.array(self.task_decays, jnp.float32)

    @property
    def blind_decays(self) -> Float[Array, " horizons"]:
        return jnp.array([self.task_decays[0], *self.recent_decays], jnp.float32)

    def basis_map(self, change: Change) -> Float[Array, "anchored anchored"]:
        return change.of_anchored(self.rank, self.anchor, self.whitening)

    def rebase(
        self, state: ForecasterState, transform: Float[Array, "anchored anchored"]
    ) -> ForecasterState:
        return state._replace(tasks=tally.rebase(state.tasks, transform))

    def decay_idle(self, state: ForecasterState, events: Float[Array, ""]) -> ForecasterState:
        return state._replace(
            tasks=tally.decayed(state.tasks, self.decays**events),
            blind=tally.decayed(state.blind, self.blind_decays**events),
        )

    def _prior(self) -> Float[Array, " signals"]:
        """Until it learns otherwise, the mixture gives the long rate by task."""
        others = len(self.task_decays) - 1 + len(self.recent_decays)
        return jnp.array([1, 1] + [0] * others, jnp.float32)


def priors(
    own: Sums, request: Request
) -> tuple[Float[Array, "events peers"], Float[Array, "events 1"]]:
    """Return each peer's record, and the strength k of that as a prior for its rates by task."""
    sums = moments.totals([*own, request.present.astype(jnp.float32)])
    outcomes, labels, present = (total[:, None] for total in sums)
    record = own.rates(Sums(outcomes, labels).rates(0.5, _POOL_PRIOR), _RECORD_PRIOR)
    return record, _TASK_PRIOR * jnp.log2(jnp.maximum(present / 2, 2))


def signals(on_task: Signals, blind: list[Sums], record: Float[Array, "events peers"]) -> Signals:
    """Return the signals that the top of this file lists."""
    return [_log_odds(record), *on_task, *recent_signals(blind, record)]


def task_signals(
    by_task: list[Sums], record: Float[Array, "events peers"], strength: Float[Array, "events 1"]
) -> Signals:
    return _departures(by_task, record, strength)


def recent_signals(blind: list[Sums], record: Float[Array, "events peers"]) -> Signals:
    return _departures(blind[1:], record, _RECENT_PRIOR)


def evidence_of(
    by_task: Sums, directions: Float[Array, "events anchored"], tasks: Tasks
) -> Float[Array, "events peers"]:
    """Count the long record's labels, so that a fresh one on this very task would count 1."""
    likeness_to_itself = jnp.sum(directions**2, axis=1, keepdims=True) ** 2
    return tasks.discounted(by_task.labels / jnp.maximum(likeness_to_itself, 1e-12))


def _departures(
    sums: list[Sums], record: Float[Array, "events peers"], strength: ArrayLike
) -> Signals:
    """Return how far the rate at each horizon departs from the record, in log-odds."""
    return [_log_odds(one.rates(record, strength)) - _log_odds(record) for one in sums]


def _log_odds(rates: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    # Rates are squeezed away from 0 and 1, so that two nearly perfect peers keep their order.
    return logit(0.005 + 0.99 * jnp.clip(rates, 0, 1))
