"""A live memory's compiled calls. Steps and edits reuse the state's buffers, and the rest read."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax._base import pytrees
from sigmamem_jax.kernels import ordering
from sigmamem_jax.online import event_rows, small_calls
from sigmamem_jax.online.event_rows import Layout, Written
from sigmamem_jax.online.small_calls import Bundle
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.default import cascade, costs
from sigmamem_jax.policies.default.definition import DefaultState
from sigmamem_jax.policies.default.rule import Default
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.readout import Readout
from sigmamem_jax.policies.rule import Batch
from sigmamem_jax.policies.tally import Tally
from sigmamem_jax.runtime import periods

_ONE_CORE_SLOTS = 4096  # up to this, waking other cores costs more than they give


class Rules(NamedTuple):
    default: Default
    readout: Readout | None  # only to steer a judge


class EngineState(NamedTuple):
    default: DefaultState
    readout: Tally | None


class Held(NamedTuple):
    """An `EngineState` in few arrays, since each argument of a call costs microseconds."""

    routing: Bundle  # what every event needs
    voting: Bundle | None  # what only an event with answers needs, and None on any other


Edit = Callable[[Rules, EngineState, Any], EngineState]


@functools.partial(jax.jit, static_argnames="slots")
def init(rules: Rules, slots: int) -> EngineState:
    readout = rules.readout.init(slots) if rules.readout else None
    # The readout's decay is learned, and may be too small to divide by, so it is never lazy.
    return EngineState(tally.folded(rules.default.init(slots), lazy=True), readout)


def template(rules: Rules, slots: int) -> EngineState:
    """Return the state's shapes."""
    return init.eval_shape(rules, slots)  # type: ignore[no-any-return, no-untyped-call]


def calls_for(rules: Rules, layout: Layout) -> "CompiledCalls":
    leaves, structure = jax.tree.flatten(rules)
    types = tuple((jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
    return _shared_calls(structure, types, layout)


class CompiledCalls:
    """For rules of one structure and one size. `settings` holds all the rules' numbers.

    `idle` counts the ticks that the vote's state has missed, on events with no answers.
    """

    def __init__(self, structure: Any, types: tuple[Any, ...], layout: Layout) -> None:
        self._rules = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(*one) for one in types])  # type: ignore[no-untyped-call]
        self._layout = layout
        self.held = jax.jit(self._held)
        self.state = jax.jit(lambda settings, held: self._opened(settings, held, None)[1])
        self.costs = jax.jit(self._costs)
        self.advise = jax.jit(self._advise)
        self.edit = functools.cache(self._compiled_edit)
        self.step = functools.cache(self._compiled_step)

    def _compiled_step(self, few_labels: bool, voting: bool) -> Callable[..., Any]:
        return self._compiled(functools.partial(self._step, few_labels), small=not voting)

    def _compiled_edit(self, how: Edit) -> Callable[..., Any]:
        return self._compiled(functools.partial(self._edit, how=how), small=how is refreshed)

    def _compiled(self, function: Callable[..., Any], small: bool) -> Callable[..., Any]:
        if small and self._layout.slots <= _ONE_CORE_SLOTS:
            return small_calls.as_one_kernel(function, donated=1)
        return jax.jit(function, donate_argnums=1)

    def _step(
        self,
        few_labels: bool,
        settings: Bundle,
        held: Held,
        rows: Float[Array, " rows"],
        idle: Float[Array, ""] | None,
    ) -> tuple[Held, Float[Array, "terms slots"]]:
        """Write the first of two rows, and then decide on the second."""
        rules, state = self._opened(settings, held, idle)
        first, second = rows.reshape(2, -1)
        state = _write(rules, state, self._layout.written(first, few_labels))
        request = self._layout.request(second)
        decided, _ = rules.default.decide(state.default, request)

        spending = state.default.costs
        request = pytrees.rows(request, 0)
        known = (spending.counts > 0) | ~jnp.isnan(request.quotes)
        expected = jnp.where(known, costs.expected(spending, request), jnp.nan)
        return self._held(state), event_rows.pack(decided, expected)

    def _costs(self, settings: Bundle, held: Held, length: Array) -> tuple[Array, Array]:
        state = self._opened(settings, held, None)[1].default.costs
        factor = costs.scale(state.lengths, length)
        return jnp.where(state.counts > 0, factor * state.costs, jnp.nan), factor

    def _advise(
        self,
        settings: Bundle,
        held: Held,
        row: Float[Array, " row"],
        terms: Float[Array, "terms slots"],
        members: Int[Array, " asked"],
        rejected: Bool[Array, " asked"],
        target: Float[Array, ""],
    ) -> Float[Array, " 3"]:
        (rule, _), (state, _) = self._opened(settings, held, None)
        assert rule.cascade and state.cascade
        request = self._layout.request(row)
        probabilities = terms[event_rows.PROBABILITY]
        candidates = cascade.Candidates(
            log_odds=logit(probabilities.clip(1e-6, 1 - 1e-6))[None],
            outlook=probabilities + terms[event_rows.BONUS],
            charges=rule.call_charges(state, request, probabilities, terms[event_rows.CHARGE]),
        )
        peer, belief = rule.cascade.advise(
            state.cascade, request, candidates, members, target, rejected
        )
        return jnp.stack([peer, belief.leader[0], belief.confidence[0]], dtype=jnp.float32)

    def _edit(
        self, settings: Bundle, held: Held, idle: Float[Array, ""], argument: Any, how: Edit
    ) -> Held:
        return self._held(how(*self._opened(settings, held, idle), argument))

    def _held(self, state: EngineState) -> Held:
        routing, voting = _parts(state)
        return Held(small_calls.bundle(routing), state.default.vote and small_calls.bundle(voting))

    def _opened(
        self, settings: Bundle, held: Held, idle: Float[Array, ""] | None
    ) -> tuple[Rules, EngineState]:
        rules: Rules = small_calls.unbundle(settings, self._rules)
        routing, voting = _parts(template(rules, self._layout.slots))
        forecast, spending, account, readout = small_calls.unbundle(held.routing, routing)
        state = DefaultState(forecast, spending, None, account, None)
        if held.voting is None:
            rules = rules._replace(default=replace(rules.default, voter=None, cascade=None))
            return rules, EngineState(state, readout)
        vote, of_cascade = small_calls.unbundle(held.voting, voting)
        if rules.default.voter and idle is not None:
            vote = rules.default.voter.tick(vote, idle)
        return rules, EngineState(state._replace(vote=vote, cascade=of_cascade), readout)


_shared_calls = functools.cache(CompiledCalls)


def _parts(state: EngineState) -> tuple[Any, Any]:
    forecast, spending, vote, account, of_cascade = state.default
    return (forecast, spending, account, state.readout), (vote, of_cascade)


def _write(rules: Rules, state: EngineState, written: Written) -> EngineState:
    """Tick if the row ends its event, and learn its labels. One program does either."""
    rule, readout = rules
    ticks, calls, feedback = written
    assessment = rule.assess(state.default, feedback.request)
    ticked = EngineState(
        rule.tick(state.default, feedback.request, calls, assessment),
        readout.tick(state.readout) if readout and state.readout else None,
    )
    state = pytrees.select(ticks, ticked, state)
    if feedback.peers is not None:
        # The few labels are written in place only if all that reads the tallies comes first.
        reads = assessment.forecast.mixed, state.default.costs
        feedback = feedback._replace(peers=ordering.after(reads, feedback.peers))
    return EngineState(
        rule.learn(state.default, feedback, assessment),
        readout.learn(state.readout, feedback) if readout and state.readout else None,
    )


# Each of the rest is an `Edit`.


def refreshed(rules: Rules, state: EngineState, _: None) -> EngineState:
    return state._replace(default=rules.default.refresh(tally.folded(state.default, lazy=True)))


def rebased(rules: Rules, state: EngineState, change: Change) -> EngineState:
    return state._replace(default=rules.default.rebase(state.default, change))


def repriced(rules: Rules, state: EngineState, price: tuple[Array, Array]) -> EngineState:
    return _with_costs(state, costs.repriced(state.default.costs, *price))


def with_late_costs(rules: Rules, state: EngineState, late: costs.LateCosts) -> EngineState:
    spending = costs.apply_late_costs(state.default.costs, rules.default.allowance, late)
    return _with_costs(state, spending)


def without_balance(rules: Rules, state: EngineState, _: None) -> EngineState:
    zero = jnp.float32(0)
    return _with_costs(state, state.default.costs._replace(balance=zero, debt=zero))


def replayed(rules: Rules, state: EngineState, block: Batch) -> EngineState:
    # The routes of a replay were never made, so neither a budget nor a baseline counts them.
    rule = replace(rules.default, allowance=None, baseline=None, trials=None)
    after, _ = periods.run_block(rule, tally.folded(state.default, lazy=False), block, False)
    readout = state.readout
    if rules.readout:
        readout, _ = periods.run_block(rules.readout, readout, block, False)
    return EngineState(tally.folded(after, lazy=True), readout)


def _with_costs(state: EngineState, spending: costs.CostState) -> EngineState:
    return state._replace(default=state.default._replace(costs=spending))
