"""Faster forms of the default rule. Each does what a scan of `Definition.run_event` does.

They differ from the definition in when they read and write the large tallies, and they hold all the
steering of XLA that the default rule needs. `_WithinPeriod` repeats the updates of an explorer's
sums, so it has to change whenever `Explorer.tick` or `Explorer.learn` does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sigmamem_jax._base import captured, pytrees
from sigmamem_jax.kernels import ordering
from sigmamem_jax.policies import schedule, tally
from sigmamem_jax.policies.default import changes, posterior, voting
from sigmamem_jax.policies.default.definition import Assessment, DefaultState, Definition
from sigmamem_jax.policies.default.exploring import (
    LARGE_POOL,
    PERIODS_A_SOLVE,
    Explorer,
    ExplorerState,
)
from sigmamem_jax.policies.default.forecast import (
    Forecast,
    Forecaster,
    ForecasterState,
    evidence_of,
    priors,
    signals,
    task_signals,
)
from sigmamem_jax.policies.default.mixture import Signals
from sigmamem_jax.policies.default.posterior import LevelSums, TaskPrediction
from sigmamem_jax.policies.default.routing import RouterState
from sigmamem_jax.policies.default.voting import Voter
from sigmamem_jax.policies.feedback import Calls, Feedback, Request
from sigmamem_jax.policies.rule import PERIOD, Batch, Decided, Decisions
from sigmamem_jax.policies.tally import Sums, Tally

_MANY_CELLS = 1 << 13  # above this, the signals by task are worth a branch that vectorises them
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
        return _all_at_once(rule, state, batch, lambda run, *given: run(*given))
    if events <= PERIOD:
        return _explore(rule, state, batch, chosen=False)
    return pytrees.scan_groups(1, rule.run_event, state, batch)


def run_periods(
    rule: Definition, state: DefaultState, events: Batch, chosen: bool
) -> tuple[DefaultState, Decided]:
    """Run any number of events from the start of a period, with a refresh after each whole one."""
    if isinstance(rule.forecaster, Explorer):
        return _explore_periods(rule, state, events, chosen)
    if chosen:
        singly = partial(pytrees.scan_groups, 1, partial(rule.run_event, chosen=True))
        return schedule.by_periods(rule.refresh, singly, state, events)
    return _all_at_once(rule, state, events, partial(schedule.by_periods, rule.refresh))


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
    rule: Definition, state: DefaultState, events: Batch, by_periods: Callable[..., Any]
) -> tuple[DefaultState, Decided]:
    """The large tallies come before all the periods and the routes after, each in one pass."""
    assert isinstance(rule.forecaster, Forecaster)
    tasks, scores = _replay_tasks(rule.forecaster, state.forecaster.tasks, events)
    state = state._replace(forecaster=state.forecaster._replace(tasks=tasks))
    state, (forecast, decided) = by_periods(partial(_period, rule), state, (events, scores))
    if rule.target is None:
        state, routes = _ask_all(rule, state, events, forecast)
        decided = {"route": routes} | decided
    return state, decided


def _period(
    rule: Definition, state: DefaultState, rows: tuple[Batch, TaskScores]
) -> tuple[DefaultState, tuple[Forecast, Decided]]:
    batch, scores = rows
    assert isinstance(rule.forecaster, Forecaster)
    feedback = Feedback.of(batch)
    learned, forecast = _forecast_all(rule.forecaster, state.forecaster, batch, scores)
    state = state._replace(forecaster=learned)
    decided = {}
    if rule.cascade and state.cascade:
        state = state._replace(cascade=rule.cascade.tabulated(state.cascade, len(batch.clock)))
    if rule.target is not None:
        state, decided["cascade"] = _ask_all(rule, state, batch, forecast)
    if rule.voter and state.vote:
        alone = voting.solitude(feedback, rule.lineages).labels
        errors, [sums] = _replay_blind(state.vote.errors, alone, voting.ERROR_DECAYS, None)
        ballot = rule.voter.ballot(
            state.vote, feedback.request, forecast.log_odds, rule.lineages, sums
        )
        decided["vote"] = rule.vote(state, feedback.request, Assessment(forecast, ballot))
        vote = rule.voter.learn_weights(state.vote._replace(errors=errors), feedback, ballot)
        state = state._replace(vote=vote)
    if rule.cascade and state.cascade:
        cascade = rule.cascade.learn(state.cascade, feedback, forecast.log_odds)
        state = state._replace(cascade=cascade._replace(novelty=None))
    return state, (forecast, decided)


def _forecast_all(
    forecaster: Forecaster, state: ForecasterState, batch: Batch, scores: TaskScores
) -> tuple[ForecasterState, Forecast]:
    feedback = Feedback.of(batch)
    request = feedback.request
    blind, sums = _replay_blind(state.blind, batch.labels, forecaster.blind_decays, _weights(batch))
    given = scores, *priors(sums[0], request)

    def on_task(given: Any) -> Signals:
        scores, record, strength = given
        return task_signals(tally.sums(scores), record, strength)

    is_large = batch.labels.size > _MANY_CELLS
    by_task = ordering.apart(on_task, given, batch.clock) if is_large else on_task(given)
    found = signals(by_task, sums, record=given[1])
    forecast = forecaster.forecast(state, request, found, tally.sums(scores)[0], sums[0])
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
) -> tuple[Tally, list[Sums]]:
    return tally.replay(blind, jnp.ones_like(labels[:, :1]), labels, jnp.asarray(decays), weights)


def _weights(batch: Batch) -> Float[Array, "events 1"] | None:
    return None if batch.weights is None else batch.weights[:, None]


# An explorer has to go one event at a time. But within a period only its levels move, so the
# posterior predicts all the period's tasks beforehand, and the large tally is written afterwards.


class _Moving(NamedTuple):
    """All of an explorer's sums that move within a period. The last axis is that of the peers."""

    blind: list[Sums]
    levels: LevelSums  # These stand in for the tally by task.
    pending: Float[Array, " peers"]
    watched: Float[Array, "3 peers"] | None

    def stacked(self) -> Float[Array, "sums peers"]:
        return jnp.concatenate([jnp.atleast_2d(part) for part in jax.tree.leaves(self)])

    def like(self, stacked: Float[Array, "sums columns"], scales: Array) -> "_Moving":
        """Undo `stacked`, for any number of columns. Each part reads its own rows alone."""
        parts, structure = jax.tree.flatten(self)
        found = []
        end = 0
        for part in parts:
            rows = slice(end, end + part.size // part.shape[-1])
            piece = scales[rows] * stacked[rows]
            found.append(piece if part.ndim == 2 else piece[0])
            end = rows.stop
        return jax.tree.unflatten(structure, found)  # type: ignore[no-any-return]

    def within(self, state: ExplorerState) -> ExplorerState:
        return state._replace(
            tries=state.tries._replace(pending=self.pending),
            watch=state.watch and state.watch._replace(period=self.watched),  # type: ignore[arg-type]
        )


class _Open(NamedTuple):
    """An explorer within a period. Decay goes into `scales`, so an event writes only its peers."""

    rest: ExplorerState  # whose own copies of the sums are out of date
    sums: Float[Array, "sums peers"]  # each divided by its scale
    scales: Float[Array, "sums 1"]
    tried: Float[Array, "1 peers"] | None = None  # from `tick`, for `learn` to write


@dataclass(frozen=True)
class _WithinPeriod:
    """It stands in for an explorer on one event, whose task has been predicted."""

    explorer: Explorer
    layout: _Moving
    task: TaskPrediction

    def predict(self, state: _Open, request: Request) -> Forecast:
        now = self.layout.like(state.sums, state.scales)
        evidence = jnp.zeros_like(self.task.shift)  # It is filled in when the period ends.
        rest = now.within(state.rest)
        return self.explorer.forecast(rest, request, now.blind, now.levels, self.task, evidence)

    def tick(self, state: _Open, request: Request, calls: Calls) -> _Open:
        blind = self.explorer.blind_decays(request)
        pending = self.explorer.pending_decay(request)
        decays = jnp.concatenate([blind.repeat(2), blind[:1].repeat(3), pending[None]])
        decays = jnp.pad(decays, (0, len(state.scales) - len(decays)), constant_values=1)
        rest = state.rest._replace(
            watch=state.rest.watch and changes.tick(state.rest.watch, request)
        )
        return _Open(rest, state.sums, decays[:, None] * state.scales, calls.tried)

    def learn(self, state: _Open, feedback: Feedback, forecast: Forecast) -> _Open:
        """Learn as if the peers with a label were the whole pool, and write their columns back."""
        assert state.tried is not None and forecast.rate is not None
        peers = feedback.peers
        kept = feedback.of_graded
        mixed = forecast.mixed._replace(
            log_odds=kept(forecast.log_odds), signals=[*map(kept, forecast.mixed.signals)]
        )
        forecast = forecast._replace(mixed=mixed, rate=kept(forecast.rate))
        shift = kept(self.task.shift)[0]
        tried = kept(state.tried)[0]
        before = state.sums if peers is None else state.sums[:, peers[0].clip(0)]
        feedback = feedback.narrowed()._replace(peers=None)

        old = self.layout.like(before, state.scales)
        rest = old._replace(pending=old.pending + tried).within(state.rest)
        rest = self.explorer.learn_from_errors(rest, feedback, forecast)
        labels = feedback.weights
        outcomes = labels * (2 * feedback.credit - 1)
        added = _Moving(
            blind=[Sums(outcomes, labels)] * len(old.blind),
            levels=LevelSums(outcomes[0], labels[0], labels[0] * shift),
            pending=rest.tries.pending - old.pending,
            watched=rest.watch and rest.watch.period - old.watched,  # type: ignore[operator]
        )
        steps = added.stacked() / state.scales
        if peers is None:
            sums = state.sums + steps
        else:
            reads = rest.mixture.moment[0], rest.mixture.curvature[0, 0]
            sums = _added_at(state.sums, steps, ordering.after(reads, peers[0]))
        return _Open(self.layout.within(rest), sums, state.scales)


def _added_at(
    sums: Float[Array, "sums peers"], steps: Float[Array, "sums few"], peers: Int[Array, " few"]
) -> Float[Array, "sums peers"]:
    """It goes by slices, since a scatter along the last axis would copy the whole array."""
    for place, peer in enumerate(peers.clip(0)):
        # Across devices, XLA would read a dynamic slice by gathering the whole array.
        column = jnp.take(sums, peer[None], axis=1, mode="clip") + steps[:, place, None]
        sums = jax.lax.dynamic_update_slice_in_dim(sums, column, peer, axis=1)
    return sums


def _explore_periods(
    rule: Definition, state: DefaultState, events: Batch, chosen: bool
) -> tuple[DefaultState, Decided]:
    """If the events are whole stretches between two solves, no period has to ask if one is due.

    Every driver starts a block of such a length at a multiple of that length.
    """
    explorer = rule.forecaster
    assert isinstance(explorer, Explorer)
    period = partial(_explore, rule, chosen=chosen)
    stretch = PERIODS_A_SOLVE * PERIOD
    count, peers = events.present.shape
    is_ours = type(explorer).refresh is Explorer.refresh
    if peers <= LARGE_POOL or count % stretch or not is_ours:
        return schedule.by_periods(rule.refresh, period, state, events)

    def refresh(state: DefaultState) -> DefaultState:
        # XLA drops the explorer's own refresh, whose result is replaced here.
        return rule.refresh(state)._replace(forecaster=explorer.refresh_quickly(state.forecaster))

    def until_a_solve(state: DefaultState, events: Batch) -> tuple[DefaultState, Decided]:
        state, decided = schedule.by_periods(refresh, period, state, events)
        return state._replace(forecaster=explorer.solve(state.forecaster)), decided

    return pytrees.scan_groups(stretch, until_a_solve, state, events)


def _explore(
    rule: Definition, state: DefaultState, events: Batch, chosen: bool
) -> tuple[DefaultState, Decided]:
    """Run at most one period."""
    explorer = rule.forecaster
    assert isinstance(explorer, Explorer)
    start: ExplorerState = state.forecaster
    moving = _Moving(
        blind=tally.read(start.blind),
        levels=posterior.level_sums(start.posterior, start.tasks, explorer.anchor),
        pending=start.tries.pending,
        watched=start.watch and start.watch.period,
    )

    def one(state: DefaultState, row: tuple[Batch, TaskPrediction]) -> tuple[Any, Decided]:
        event, task = row
        stand_in = {"forecaster": _WithinPeriod(explorer, moving, task)}
        within: Definition = captured.changed(rule, stand_in, checked=False)
        return within.run_event(state, event, chosen)

    stacked = moving.stacked()
    opened = _Open(start, stacked, jnp.ones_like(stacked[:, :1]))
    predicted = posterior.predict(start.posterior, explorer.inputs(events.tasks))
    state = state._replace(forecaster=opened)
    state, decided = pytrees.scan_groups(1, one, state, (events, predicted))

    asked = decided[rule.asking].everyone_asked
    feedback = Feedback.of(events.seen_by(asked), peers=asked) if chosen else Feedback.of(events)
    written, evidence = _write_period(explorer, start.tasks, feedback)
    if "route" in decided:
        decided["route"] = decided["route"]._replace(evidence=evidence)
    closed: _Open = state.forecaster
    moving = moving.like(closed.sums, closed.scales)
    end = moving.within(closed.rest)._replace(tasks=written, blind=tally.of_sums(moving.blind))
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
    written, [sums] = tally.replay(tasks, directions, feedback.labels, no_decay, weights[:, None])
    evidence = evidence_of(sums, directions, request.tasks) * jnp.append(1.0, faded[:-1])[:, None]
    if feedback.peers is None or feedback.labels.shape[1] <= _MANY_PEERS:
        return tally.decayed(written, faded[-1:]), evidence

    # If the caller discards the evidence, XLA removes the replay above, and only these writes run.
    def one(tasks: Tally, row: tuple[Feedback, Array]) -> tuple[Tally, None]:
        return tally.write_narrowed(tasks, row[0], no_decay, row[1]), None

    rows = feedback.narrowed()._replace(weight=faded[-1] * weights), directions
    # On a GPU, each turn of a loop costs a launch for its counter.
    written, _ = pytrees.scan_groups(1, one, tally.decayed(tasks, faded[-1:]), rows, unroll=8)
    return written, evidence
