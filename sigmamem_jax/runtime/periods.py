"""Running a rule over a period of events, with every label or with its own choices' alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.rule import PERIOD, Batch, Decisions, Rule
from sigmamem_jax.rule_names import is_route

Decided = dict[str, Decisions]
Step = Callable[[Any, Batch], tuple[Any, Decided]]


def run(rule: Rule, state: Any, period: Batch, chosen: bool) -> tuple[Any, Decided]:
    """With `chosen`, the rule sees the label and the cost of its own choice alone."""
    if chosen or rule.one_at_a_time:
        state, decided = over(1, partial(one_event, rule, chosen=chosen), state, period)
    else:
        state, decided = rule.step(state, period)
    return rule.refresh(state), {name: made._replace(terms=None) for name, made in decided.items()}


def one_event(rule: Rule, state: Any, event: Batch, chosen: bool) -> tuple[Any, Decided]:
    if not chosen:
        return rule.step(state, event)
    # XLA drops the first call's writes and the second call's choice.
    unseen = event.seen_by(jnp.full_like(event.clock, -1))
    name, routed = next(item for item in rule.step(state, unseen)[1].items() if is_route(item[0]))
    return rule.step(state, event.seen_by(routed.peer))[0], {name: routed}


def over(size: int, step: Step, state: Any, events: Batch) -> tuple[Any, Decided]:
    """Scan `step` over batches of `size` events."""
    batches = jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), events)
    state, decided = jax.lax.scan(step, state, batches)
    return state, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), decided)


@partial(jax.jit, static_argnames="peers")
def init(rule: Rule, peers: int) -> Any:
    return rule.init(peers)


@partial(jax.jit, static_argnames="chosen", donate_argnames="state")
def run_block(rule: Rule, state: Any, block: Batch, chosen: bool) -> tuple[Any, Decided]:
    """With `chosen`, the rule sees the label and the cost of its own choice alone."""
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
