"""Faster forms of the default rule. Each does what a scan of `Definition.run_event` does.

They differ from the definition in when they read and write the large tallies, and they hold all the
steering of XLA that the default rule needs. `_WithinPeriod` repeats the updates of an explorer's
level sums, so it has to change whenever `Explorer.tick` or `Explorer.learn` does.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from sigmamem_jax._base import captured, pytrees
from sigmamem_jax.kernels import ordering
from sigmamem_jax.policies import schedule, tally
from sigmamem_jax.policies.default import changes, posterior, voting
from sigmamem_jax.policies.default.definition import Assessment, DefaultState, Definition
from sigmamem_jax.policies.default.exploring import Explorer, ExplorerState
from sigmamem_jax.policies.default.forecast import (
    Forecast,
    Forecaster,
    ForecasterState,
    evidence_of,
    signals,
)
from sigmamem_jax.policies.default.posterior import LevelSums, TaskPrediction
from sigmamem_jax.policies.default.routing import RouterState
from sigmamem_jax.policies.default.voting import Voter
from sigmamem_jax.policies.feedback import Calls, Feedback, Request
from sigmamem_jax.policies.rule import PERIOD, Batch, Decided, Decisions
from sigmamem_jax.policies.tally import Sums, Tally

_MANY_CELLS = 1 << 13  # above this, the signals are computed once, and not within each reader
_MANY_PEERS = 256  # above this, writing a label to its own columns is faster than a product

TaskScores = Float[Array, "events horizons 2 peers"]


def stands_for(rule: Definition) -> bool:
    """Say whether these forms are right for the rule, which they are not if it overrides a step."""
    forecaster = Forecaster if isinstance(rule.forecaster, Forecaster) else Explorer
    parts = (rule, Definition), (rule.forecaster, forecaster), (rule.voter or Voter(), Voter)
    return all(
        getattr(type(part), name, None) is getattr(ours, name, None)
        for part, ours in parts
        for name in ("run_event", "assess", "predict", "decide", "tick", "learn")
    )


def step(rule: Definition, state: DefaultState, batch: Batch) -> tuple[DefaultState, Decided]:
    """Run any number of events, with no refresh."""
    events = len(batch.clock)
    if events == 1:
        return rule.run_event(state, batch)
    if isinstance(rule.forecaster, Forecaster):
        tasks, scores = _replay_tasks(rule.forecaster, state.forecaster.tasks, batch)
        return _all_at_once(rule, _with_tasks(state, tasks), (batch, scores))
    if events <= PERIOD:
        return _explore(rule, state, batch, chosen=False)
    return pytrees.scan_groups(1, rule.run_event, state, batch)


def run_periods(
    rule: Definition, state: DefaultState, events: Batch, chosen: bool
) -> tuple[DefaultState, Decided]:
    """Run any number of events from the start of a period, with a refresh after each whole one."""
    if isinstance(rule.forecaster, Explorer):
        period = partial(_explore, rule, chosen=chosen)
        return schedule.by_periods(rule.refresh, period, state, events)
    if chosen:
        singly = partial(pytrees.scan_groups, 1, partial(rule.run_event, chosen=True))
        return schedule.by_periods(rule.refresh, singly, state, events)
    # The large tallies depend on no decision and no refresh, so one pass takes all the periods.
    tasks, scores = _replay_tasks(rule.forecaster, state.forecaster.tasks, events)
    state = _with_tasks(state, tasks)
    return schedule.by_periods(rule.refresh, partial(_all_at_once, rule), state, (events, scores))


def forecasts(forecaster: Forecaster, state: ForecasterState, batch: Batch) -> Forecast:
    """Return the forecast of each event from the labels before it, with no refresh."""
    _, scores = _replay_tasks(forecaster, state.tasks, batch)
    return _forecast_all(forecaster, state, batch, scores)[1]


# When labels do not depend on the choice, the kernel reads and writes a tally for many events at
# once. All the weights are fixed until the next refresh, so the rest takes those events together.


def _replay_tasks(forecaster: Forecaster, tasks: Tally, batch: Batch) -> tuple[Tally, TaskScores]:
    directions = forecaster.directions(batch.tasks)
    return tally.replay_scores(tasks, directions, batch.labels, forecaster.decays, _weights(batch))


def _all_at_once(
    rule: Definition, state: DefaultState, rows: tuple[Batch, TaskScores]
) -> tuple[DefaultState, Decided]:
    batch, scores = rows
    assert isinstance(rule.forecaster, Forecaster)
    feedback = Feedback.of(batch)
    learned, forecast = _forecast_all(rule.forecaster, state.forecaster, batch, scores)
    state = state._replace(forecaster=learned)
    if rule.cascade and state.cascade:
        state = state._replace(cascade=rule.cascade.tabulated(state.cascade, len(batch.clock)))
    state, asked = _ask_all(rule, state, batch, forecast)
    decided = {rule.asking: asked}
    if rule.voter and state.vote:
        alone = voting.solitude(feedback, rule.lineages).labels
        errors, sums = _replay_blind(state.vote.errors, alone, voting.ERROR_DECAYS, None)
        ballot = rule.voter.ballot(
            state.vote, feedback.request, forecast.log_odds, rule.lineages, sums
        )
        decided["vote"] = rule.vote(state, feedback.request, Assessment(forecast, ballot))
        vote = rule.voter.learn_weights(state.vote._replace(errors=errors), feedback, ballot)
        state = state._replace(vote=vote)
    if rule.cascade and state.cascade:
        cascade = rule.cascade.learn(state.cascade, feedback, forecast.log_odds)
        state = state._replace(cascade=cascade._replace(novelty=None))
    return state, decided


def _forecast_all(
    forecaster: Forecaster, state: ForecasterState, batch: Batch, scores: TaskScores
) -> tuple[ForecasterState, Forecast]:
    feedback = Feedback.of(batch)
    request = feedback.request
    blind, sums = _replay_blind(state.blind, batch.labels, forecaster.blind_decays, _weights(batch))

    found = [*signals(tally.sums(scores), sums)]
    if batch.labels.size > _MANY_CELLS:
        by_task = slice(1, 1 + len(forecaster.task_decays))
        found[by_task] = ordering.apart(
            lambda scores: signals(tally.sums(scores), sums)[by_task], scores, batch.clock
        )
    forecast = forecaster.forecast(state, request, found, tally.sums(scores), sums)
    state = state._replace(blind=blind, watch=state.watch and changes.tick(state.watch, request))
    return forecaster.learn_from_errors(state, feedback, forecast), forecast


def _ask_all(
    rule: Definition, state: DefaultState, batch: Batch, forecast: Forecast
) -> tuple[DefaultState, Decisions]:
    """Only the accounts make one route depend on the last, so only they need a scan."""
    router = rule.router
    if not router.keeps_accounts:
        return state, rule.ask(state, Request.of(batch), forecast)

    def one(accounts: RouterState, row: tuple[Batch, Forecast]) -> tuple[RouterState, Decisions]:
        event, forecast = row
        request = Request.of(event)
        made = rule.ask(state.with_router(accounts), request, forecast)
        calls = Calls.of(made, event, chosen=False)
        accounts = router.tick(accounts, request, calls, forecast)
        return router.learn(accounts, Feedback.of(event, calls.routed), forecast), made

    accounts, made = pytrees.scan_groups(1, one, state.router, (batch, forecast))
    return state.with_router(accounts), made


def _replay_blind(
    blind: Tally,
    labels: Float[Array, "events peers"],
    decays: Any,
    weights: Float[Array, "events 1"] | None,
) -> tuple[Tally, Sums]:
    return tally.replay(blind, jnp.ones_like(labels[:, :1]), labels, jnp.asarray(decays), weights)


def _weights(batch: Batch) -> Float[Array, "events 1"] | None:
    return None if batch.weights is None else batch.weights[:, None]


def _with_tasks(state: DefaultState, tasks: Tally) -> DefaultState:
    return state._replace(forecaster=state.forecaster._replace(tasks=tasks))


# An explorer has to go one event at a time. But within a period only its levels move, so the
# posterior predicts all the period's tasks beforehand, and the large tally is written afterwards.


class _Open(NamedTuple):
    """An explorer's state within a period, where the sums stand in for its tally by task."""

    rest: ExplorerState
    sums: LevelSums


@dataclass(frozen=True)
class _WithinPeriod:
    """It stands in for an explorer on one event, whose task has been predicted."""

    explorer: Explorer
    task: TaskPrediction

    def predict(self, state: _Open, request: Request) -> Forecast:
        evidence = jnp.zeros_like(self.task.shift)  # It is filled in when the period ends.
        return self.explorer.forecast(state.rest, request, state.sums, self.task, evidence)

    def tick(self, state: _Open, request: Request, calls: Calls) -> _Open:
        decay = self.explorer.decay(request)[0]
        sums = LevelSums(*(decay * total for total in state.sums))
        return _Open(self.explorer.tick_blind(state.rest, request, calls), sums)

    def learn(self, state: _Open, feedback: Feedback, forecast: Forecast) -> _Open:
        weights = feedback.weights[0]
        sums = LevelSums(
            outcomes=state.sums.outcomes + weights * (2 * feedback.credit[0] - 1),
            labels=state.sums.labels + weights,
            shifts=state.sums.shifts + weights * self.task.shift[0],
        )
        rest = self.explorer.learn_from_errors(state.rest, feedback, forecast)
        if feedback.peers is not None:
            feedback = feedback._replace(peers=ordering.after(rest.mixture, feedback.peers))
        blind = tally.write(rest.blind, feedback, self.explorer.blind_decays(feedback.request))
        return _Open(rest._replace(blind=blind), sums)


def _explore(
    rule: Definition, state: DefaultState, events: Batch, chosen: bool
) -> tuple[DefaultState, Decided]:
    """Run at most one period."""
    explorer = rule.forecaster
    assert isinstance(explorer, Explorer)
    start: ExplorerState = state.forecaster

    def one(state: DefaultState, row: tuple[Batch, TaskPrediction]) -> tuple[Any, Decided]:
        event, task = row
        stand_in = {"forecaster": _WithinPeriod(explorer, task)}
        within: Definition = captured.changed(rule, stand_in, checked=False)
        return within.run_event(state, event, chosen)

    opened = _Open(
        start._replace(blind=tally.folded(start.blind, lazy=chosen)),
        posterior.level_sums(start.posterior, start.tasks, explorer.anchor),
    )
    predicted = posterior.predict(start.posterior, explorer.inputs(events.tasks))
    state = state._replace(forecaster=opened)
    state, decided = pytrees.scan_groups(1, one, state, (events, predicted))

    asked = decided[rule.asking].everyone_asked
    feedback = Feedback.of(events.seen_by(asked), peers=asked) if chosen else Feedback.of(events)
    written, evidence = _write_period(explorer, start.tasks, feedback)
    if "route" in decided:
        decided["route"] = decided["route"]._replace(evidence=evidence)
    end: ExplorerState = state.forecaster.rest
    end = end._replace(tasks=written, blind=tally.folded(end.blind, lazy=False))
    return state._replace(forecaster=end), decided


def _write_period(
    explorer: Explorer, tasks: Tally, feedback: Feedback
) -> tuple[Tally, Float[Array, "events peers"]]:
    """Write the period's labels to the tally, and return it with each event's evidence.

    The kernel takes one decay, so each label is divided by the cumulative decay instead.
    """
    request = feedback.request
    directions = explorer.directions(request.tasks)
    faded = jnp.cumprod(explorer.decay(request))
    weights = feedback.weight / faded
    no_decay = jnp.ones(1, jnp.float32)
    written, sums = tally.replay(tasks, directions, feedback.labels, no_decay, weights[:, None])
    evidence = evidence_of(sums, directions, request.tasks) * jnp.append(1.0, faded[:-1])[:, None]
    if feedback.peers is None or feedback.labels.shape[1] <= _MANY_PEERS:
        return tally.decayed(written, faded[-1:]), evidence

    # If the caller discards the evidence, XLA removes the replay above, and only these writes run.
    def one(tasks: Tally, row: tuple[Feedback, Array]) -> tuple[Tally, None]:
        return tally.write(tasks, row[0], no_decay, row[1]), None

    rows = feedback._replace(weight=faded[-1] * weights), directions
    return pytrees.scan_groups(1, one, tally.decayed(tasks, faded[-1:]), rows)[0], evidence
