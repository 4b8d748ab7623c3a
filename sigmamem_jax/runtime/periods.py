"""Running a rule over many events whose labels arrive at once."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from sigmamem_jax._base import pytrees
from sigmamem_jax.policies import schedule
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.rule import PERIOD, Batch, Decided, Rule
from sigmamem_jax.runtime import single_events


def run(rule: Rule, state: Any, events: Batch, chosen: bool) -> tuple[Any, Decided]:
    """Run any number of events from the start of a period, with a refresh after each whole one.

    With `chosen`, the rule sees the label and the cost of its own choice alone.
    """
    faster = rule.run_periods(state, events, chosen)
    if faster is not None:
        return faster
    if chosen:
        singly = partial(pytrees.scan_groups, 1, partial(single_events.run, rule, chosen=True))
        return schedule.by_periods(rule.refresh, singly, state, events)
    if rule.periodic:
        return schedule.by_periods(rule.refresh, rule.step, state, events)
    return rule.step(state, events)  # One long batch passes over the state only once.


def for_the_host(decided: Decided) -> Decided:
    """Leave out the large fields that no replay reads."""
    return {name: made._replace(terms=None, scores=None) for name, made in decided.items()}


@partial(jax.jit, static_argnames="peers")
def init(rule: Rule, peers: int) -> Any:
    return rule.init(peers)


@partial(jax.jit, static_argnames="chosen", donate_argnames="state")
def run_block(rule: Rule, state: Any, block: Batch, chosen: bool) -> tuple[Any, Decided]:
    """Blocks have one size, so that they compile once. A period of padding costs nothing."""

    @jax.jit  # so that asking for its shapes does not trace it twice
    def period(state: Any, batch: Batch) -> tuple[Any, Decided]:
        state, decided = run(rule, state, batch, chosen)
        return state, for_the_host(decided)

    def unless_padding(state: Any, batch: Batch) -> tuple[Any, Decided]:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(period, state, batch)[1])
        return jax.lax.cond(  # type: ignore[no-any-return]
            batch.present.any(), period, lambda state, _: (state, nothing), state, batch
        )

    return pytrees.scan_groups(PERIOD, unless_padding, state, block)


@partial(jax.jit, donate_argnames="state")
def rebase(rule: Rule, state: Any, change: Change) -> Any:
    return rule.rebase(state, change)
