"""Compiled loops that run a rule over a block of events, period by period."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from sigmamem_jax.policies import periods
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.periods import Decided, Step
from sigmamem_jax.policies.rule import PERIOD, Batch, Rule


@partial(jax.jit, static_argnames="peers")
def init(rule: Rule, peers: int) -> Any:
    return rule.init(peers)


@partial(jax.jit, static_argnames="chosen", donate_argnames="state")
def run(rule: Rule, state: Any, block: Batch, chosen: bool) -> tuple[Any, Decided]:
    """With `chosen`, the rule sees the label and the cost of its own choice alone."""
    step = _skipping_padding(partial(periods.run, rule, chosen=chosen))
    return periods.over(PERIOD, step, state, block)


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
