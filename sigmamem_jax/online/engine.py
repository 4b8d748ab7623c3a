"""The rules' state on the device, and the few compiled calls that change it in place."""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
from jaxtyping import Array, Float, Int

from sigmamem_jax.kernels import ordering
from sigmamem_jax.online import event_rows, small_calls
from sigmamem_jax.online.small_calls import Bundle
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.default import costs, safeguards
from sigmamem_jax.policies.default.routing import Default, DefaultState
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.peer_axes import PeerAxes
from sigmamem_jax.policies.readout import Readout
from sigmamem_jax.policies.rule import Batch
from sigmamem_jax.policies.tally import Tally
from sigmamem_jax.runtime import periods

_FEW_SLOTS = 64  # up to this, a write covers every column, and overhead is most of a call
_ONE_CORE_SLOTS = 4096  # up to this, waking other cores costs more than they give


class Rules(NamedTuple):
    default: Default
    readout: Readout | None  # only to steer a judge


class EngineState(NamedTuple):
    default: DefaultState
    readout: Tally | None


class Engine:
    """The vote's state is held apart, so that an event with no answers need not pass it."""

    def __init__(
        self, rules: Rules, layout: event_rows.Layout, state: EngineState | None = None
    ) -> None:
        self.rules, self.layout = rules, layout
        self._settings, structure = jax.tree.flatten(jax.device_put(rules))
        self._calls = _calls(structure, layout)
        # Through the host, so that a new state and a restored one have the very same types.
        on_host = jax.tree.map(np.array, state or _init(rules, layout.slots))
        self._routing, self._vote_state = self._calls.bundled(on_host)
        self.idle = 0  # ticks that the vote's state has missed

    @property
    def state(self) -> EngineState:
        """A copy, which later calls leave alone."""
        return self._calls.state(self._settings, self._routing, self._vote_state)  # type: ignore[no-any-return]

    def advance(self, rows: event_rows.Row, voting: bool, labels: int, ticks: bool) -> Array:
        """Write the first of two rows, which has so many labels, and then read the second."""
        step = self._calls.step(self.layout.slots > _FEW_SLOTS and labels <= event_rows.FEW, voting)
        if voting:
            held, idle = (self._routing, self._vote_state), np.float32(self.idle)
            (self._routing, self._vote_state), packed = step(self._settings, held, rows, idle)
            self.idle = 0
        else:
            (self._routing, _), packed = step(self._settings, (self._routing, None), rows, None)
            self.idle += ticks
        return packed  # type: ignore[no-any-return]

    def refresh(self) -> None:
        self._change(_refreshed, None)

    def rebase(self, change: Change) -> None:
        self._change(_rebased, change)

    def replay(self, block: Batch) -> None:
        """Whole periods at once, by the very scan that `evaluate` runs."""
        self._change(_replayed, block)

    def reprice(self, slot: int, cost: float) -> None:
        self._change(_repriced, (np.int32(slot), np.float32(cost)))

    def amend(self, late: tuple[Any, ...]) -> None:
        """With the arguments of `costs.amended`."""
        self._change(_amended, late)

    def clear_balance(self) -> None:
        self._change(_cleared, None)

    def expected_costs(self, length: int) -> tuple[Float[np.ndarray, " slots"], float]:
        """NaN where none is known; and what a task of this length costs, relative to the usual."""
        found = self._calls.costs(self._settings, self._routing, np.float32(length or np.nan))
        return np.asarray(found[0]), float(found[1])

    def advise(self, row: event_rows.Row, terms: Any, *arguments: Any) -> tuple[int, int, float]:
        """A cascade's next step, from a reading's terms and the arguments of `Cascade.advise`."""
        held = self._routing, self._vote_state
        peer, leader, confidence = self._calls.advise(
            self._settings, held, row, terms, *arguments
        ).tolist()
        return int(peer), int(leader), confidence

    def regrouped(
        self, rules: Rules, sources: Int[np.ndarray, " slots"], keeps_account: bool = True
    ) -> "Engine":
        """An engine whose slot i has this one's column `sources[i]`."""
        default, readout = self.state
        account = (keeps_account and default.account) or safeguards.init()
        default = default._replace(account=account if rules.default.baseline else None)
        state = PeerAxes(functools.partial(_init, rules)).take(
            EngineState(default, readout), sources
        )
        engine = Engine(rules, event_rows.layout(len(sources), self.layout.rank), state)
        engine.idle = self.idle
        return engine

    def copy(self) -> Self:
        """With buffers of its own, since each call consumes those it is given."""
        twin = copy.copy(self)
        twin._routing, twin._vote_state = jax.tree.map(jnp.copy, (self._routing, self._vote_state))
        return twin

    def _change(self, how: "Edit", argument: Any) -> None:
        held, idle = (self._routing, self._vote_state), np.float32(self.idle)
        self._routing, self._vote_state = self._calls.change(how)(
            self._settings, held, idle, argument
        )
        self.idle = 0


def template(rules: Rules, slots: int) -> EngineState:
    """The state's shapes."""
    return _init.eval_shape(rules, slots)  # type: ignore[no-any-return, no-untyped-call]


Held = tuple[Bundle, Any]  # all but the vote's state, and that or None
Edit = Callable[[Rules, EngineState, Any], EngineState]


class _Calls:
    """For rules of one structure and one size. `settings` are the rules' array leaves."""

    def __init__(self, structure: Any, layout: event_rows.Layout) -> None:
        self._structure, self._layout = structure, layout
        self.bundled = jax.jit(self._bundled)
        self.state = jax.jit(lambda settings, *held: self._opened(settings, held, None)[1])
        self.costs, self.advise = jax.jit(self._costs), jax.jit(self._advise)
        self.change = functools.cache(self._compiled_change)
        self.step = functools.cache(self._compiled_step)

    def _compiled_step(self, sparse: bool, voting: bool) -> Callable[..., Any]:
        return self._compiled(functools.partial(self._step, sparse), small=not voting)

    def _compiled_change(self, how: Edit) -> Callable[..., Any]:
        return self._compiled(functools.partial(self._change, how=how), small=how is _refreshed)

    def _compiled(self, function: Callable[..., Any], small: bool) -> Callable[..., Any]:
        if small and self._layout.slots <= _ONE_CORE_SLOTS:
            return small_calls.as_one_kernel(function, donated=1)
        return jax.jit(function, donate_argnums=1)

    def _step(
        self,
        sparse: bool,
        settings: list[Array],
        held: Held,
        rows: Float[Array, " rows"],
        idle: Float[Array, ""] | None,
    ) -> tuple[Held, Float[Array, "terms slots"]]:
        rules, state = self._opened(settings, held, idle)
        written, read = (self._layout.batch(row, sparse) for row in rows.reshape(2, -1))
        after, readout = _written(rules.default, state.default, written), state.readout
        if rules.readout and readout:
            readout, _ = rules.readout.step(readout, written)
        _, decided = rules.default.step(after, read)  # XLA drops this call's writes
        assert read.live is not None and read.live.stated is not None
        known = (after.costs.counts > 0) | ~jnp.isnan(read.live.stated[0])
        expected = jnp.where(known, costs.expected(after.costs, read), jnp.nan)
        return self._bundled(EngineState(after, readout)), event_rows.pack(decided, expected)

    def _costs(self, settings: list[Array], routing: Bundle, length: Array) -> tuple[Array, Array]:
        state = self._opened(settings, (routing, None), None)[1].default.costs
        factor = costs.scale(state.lengths, length)
        return jnp.where(state.counts > 0, factor * state.costs, jnp.nan), factor

    def _advise(
        self,
        settings: list[Array],
        held: Held,
        row: Float[Array, " row"],
        terms: Float[Array, "terms slots"],
        members: Int[Array, " asked"],
        rejected: Array,
        target: Array,
    ) -> Float[Array, " 3"]:
        (rule, _), (state, _) = self._opened(settings, held, None)
        event, (probabilities, *_, bonus, _) = self._layout.batch(row, False), terms
        assert rule.cascade and state.cascade
        log_odds = logit(probabilities.clip(1e-6, 1 - 1e-6))[None]
        charges = rule.call_charges(state.costs, probabilities, event)
        peer, (leader, confidence) = rule.cascade.advise(
            state.cascade,
            members,
            log_odds,
            probabilities + bonus,
            charges,
            target,
            event,
            rejected,
        )
        return jnp.stack([peer, leader[0], confidence[0]], dtype=jnp.float32)

    def _change(
        self, settings: list[Array], held: Held, idle: Float[Array, ""], argument: Any, how: Edit
    ) -> Held:
        return self._bundled(how(*self._opened(settings, held, idle), argument))

    def _bundled(self, state: EngineState) -> Held:
        routing, voting = _parts(state)
        return small_calls.bundle(routing), state.default.vote and small_calls.bundle(voting)

    def _opened(
        self, settings: list[Array], held: Held, idle: Float[Array, ""] | None
    ) -> tuple[Rules, EngineState]:
        rules = jax.tree.unflatten(self._structure, settings)
        routing, voting = _parts(template(rules, self._layout.slots))
        forecast, spending, account, readout = small_calls.unbundle(held[0], routing)
        vote, cascade = small_calls.unbundle(held[1], voting) if held[1] else (None, None)
        if idle is not None:
            vote = rules.default.voter.idle(vote, idle)
        return rules, EngineState(DefaultState(forecast, spending, vote, account, cascade), readout)


_calls = functools.cache(_Calls)


def _parts(state: EngineState) -> tuple[Any, Any]:
    """What every event needs, and what only an event with answers does."""
    forecast, spending, vote, account, cascade = state.default
    return (forecast, spending, account, state.readout), (vote, cascade)


@functools.partial(jax.jit, static_argnames="slots")
def _init(rules: Rules, slots: int) -> EngineState:
    readout = rules.readout.init(slots) if rules.readout else None
    # The readout's decay is learned, and may be too small to divide by, so it is never lazy.
    return EngineState(tally.folded(rules.default.init(slots), lazy=True), readout)


def _written(rule: Default, state: DefaultState, event: Batch) -> DefaultState:
    after, _ = rule.step(state, event)
    if event.live is None or event.live.graded is None:
        return after
    # The tally is taken from a second call, which can write in place.
    graded = ordering.after((after.forecast.mixture, after.costs), event.live.graded)
    again, _ = rule.step(state, event._replace(live=event.live._replace(graded=graded)))
    return after._replace(forecast=after.forecast._replace(tasks=again.forecast.tasks))


def _refreshed(rules: Rules, state: EngineState, _: None) -> EngineState:
    return state._replace(default=rules.default.refresh(tally.folded(state.default, lazy=True)))


def _rebased(rules: Rules, state: EngineState, change: Change) -> EngineState:
    return state._replace(default=rules.default.rebase(state.default, change))


def _repriced(rules: Rules, state: EngineState, price: tuple[Array, Array]) -> EngineState:
    return _with_costs(state, costs.repriced(state.default.costs, *price))


def _amended(rules: Rules, state: EngineState, late: Any) -> EngineState:
    return _with_costs(state, costs.amended(state.default.costs, rules.default.allowance, *late))


def _cleared(rules: Rules, state: EngineState, _: None) -> EngineState:
    return _with_costs(
        state, state.default.costs._replace(balance=jnp.float32(0), debt=jnp.float32(0))
    )


def _with_costs(state: EngineState, cost_state: costs.CostState) -> EngineState:
    return state._replace(default=state.default._replace(costs=cost_state))


def _replayed(rules: Rules, state: EngineState, block: Batch) -> EngineState:
    rule = replace(rules.default, baseline=None)  # history is not on the baseline's account
    after, _ = periods.run_block(rule, tally.folded(state.default, lazy=False), block, False)
    if rule.allowance is None:  # a replay then has no use for costs, and passes them over
        after = after._replace(costs=costs.followed(after.costs, block))
    readout = (
        periods.run_block(rules.readout, state.readout, block, False)[0] if rules.readout else None
    )
    return EngineState(tally.folded(after, lazy=True), readout)
