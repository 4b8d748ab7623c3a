"""When a rule decides, learns and refreshes. Every driver schedules its rules through here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.rule import PERIOD, Batch, Decided, Rule

Step = Callable[[Any, Any], tuple[Any, Any]]


def is_due(events: Any) -> Any:
    """Whether a rule is refreshed after so many events."""
    return events % PERIOD == 0


def run(rule: Rule, state: Any, events: Batch, chosen: bool) -> tuple[Any, Decided]:
    """Any number of events, from the start of a period.

    With `chosen`, the rule sees the label and the cost of its own choice alone.
    """
    count, singly = len(events.clock), chosen or rule.one_at_a_time
    if count > PERIOD and (singly or rule.periodic):
        whole = count - count % PERIOD
        head, tail = (jax.tree.map(lambda x, s=s: x[s], events) for s in np.s_[:whole, whole:])
        each = partial(over, PERIOD, partial(run, rule, chosen=chosen))
        state, decided = each(state, head) if singly else rule.over_periods(state, head, each)
        if whole == count:
            return state, decided
        state, rest = run(rule, state, tail, chosen)
        return state, jax.tree.map(lambda *parts: jnp.concatenate(parts), decided, rest)
    if singly:
        each = partial(over, 1, partial(one_event, rule, chosen=chosen))
        state, decided = rule.over_period(state, events, chosen, each)
    else:
        state, decided = rule.step(state, events)  # a long chunk passes over the state once
    return rule.refresh(state) if is_due(count) else state, _without_terms(decided)


def one_event(rule: Rule, state: Any, event: Batch, chosen: bool) -> tuple[Any, Decided]:
    if not chosen:
        state, decided = rule.step(state, event)
        return state, _without_terms(decided)
    # XLA drops the first call's writes and the second call's choice.
    name = next((name for name, kind in rule.outputs.items() if kind == "route"), "cascade")
    routed = rule.step(state, event.ungraded())[1][name]
    return rule.step(state, event.seen_by(routed.everyone_asked))[0], _without_terms({name: routed})


def refreshed(rule: Rule, state: Any, event: Batch) -> Any:
    """For a driver that goes by `one_event`: the state, refreshed if this event ends a period."""
    return jax.lax.cond(is_due(event.clock[0] + 1), rule.refresh, lambda state: state, state)


def over(size: int, step: Step, state: Any, events: Any) -> tuple[Any, Any]:
    """Scan `step` over batches of `size` events."""
    batches = jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), events)
    state, decided = jax.lax.scan(step, state, batches)
    return state, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), decided)


def _without_terms(decided: Decided) -> Decided:
    return {name: made._replace(terms=None) for name, made in decided.items()}


@partial(jax.jit, static_argnames="peers")
def init(rule: Rule, peers: int) -> Any:
    return rule.init(peers)


@partial(jax.jit, static_argnames="chosen", donate_argnames="state")
def run_block(rule: Rule, state: Any, block: Batch, chosen: bool) -> tuple[Any, Decided]:
    step = _skipping_padding(partial(run, rule, chosen=chosen))
    return over(PERIOD, step, state, block)


@partial(jax.jit, donate_argnames="state")
def rebase(rule: Rule, state: Any, change: Change) -> Any:
    return rule.rebase(state, change)


def _skipping_padding(step: Step) -> Step:
    """Blocks have one size, so that they compile once. A period of padding costs nothing."""
    step = jax.jit(step)  # so that asking for its shapes does not trace it twice

    def guarded(state: Any, batch: Batch) -> tuple[Any, Decided]:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, batch)[1])
        return jax.lax.cond(  # type: ignore[no-any-return]
            batch.present.any(), step, lambda state, _: (state, nothing), state, batch
        )

    return guarded
