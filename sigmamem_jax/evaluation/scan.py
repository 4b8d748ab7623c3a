"""Compiled loops that run a rule over a block of events, period by period."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.rule import PERIOD, Batch, Decisions, Rule

Decided = dict[str, Decisions]

# A judge's decisions. The last is a control, and runs only when it is asked for by name.
JUDGED = ("judge", "steered", "steered_with_g", "shuffled")


@partial(jax.jit, static_argnames="peers")
def init(rule: Rule, peers: int) -> Any:
    return rule.init(peers)


@partial(jax.jit, static_argnames="chosen")
def run(rule: Rule, state: Any, block: Batch, chosen: bool) -> tuple[Any, Decided]:
    """With `chosen`, the rule sees the label and the cost of its own choice alone."""

    def one_event(state: Any, event: Batch) -> tuple[Any, Decided]:
        # XLA drops the first call's writes and the second call's choice.
        unseen = event.seen_by(jnp.full_like(event.clock, -1))
        name, routed = next(
            item for item in rule.step(state, unseen)[1].items() if is_route(item[0])
        )
        return rule.step(state, event.seen_by(routed.peer))[0], {name: routed}

    def one_period(state: Any, batch: Batch) -> tuple[Any, Decided]:
        if chosen or rule.one_at_a_time:
            state, decided = _over(1, one_event if chosen else rule.step, state, batch)
        else:
            state, decided = rule.step(state, batch)
        return rule.refresh(state), {k: made._replace(terms=None) for k, made in decided.items()}

    return _over(PERIOD, _skipping_padding(one_period), state, block)


@jax.jit
def rebase(rule: Rule, state: Any, change: Change) -> Any:
    return rule.rebase(state, change)


def is_route(name: str) -> bool:
    """Whether the decisions of this name choose a peer, and not an answer."""
    return not name.endswith(("vote", "majority"))


Step = Callable[[Any, Batch], tuple[Any, Decided]]


def _over(size: int, step: Step, state: Any, events: Batch) -> tuple[Any, Decided]:
    batches = jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), events)
    state, decided = jax.lax.scan(step, state, batches)
    return state, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), decided)


def _skipping_padding(step: Step) -> Step:
    """Blocks have one size, so that they compile once. A period of padding costs nothing."""
    step = jax.jit(step)  # so that asking for its shapes does not trace it twice

    def guarded(state: Any, batch: Batch) -> tuple[Any, Decided]:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, batch)[1])
        return jax.lax.cond(  # type: ignore[no-any-return]
            batch.present.any(), step, lambda state, _: (state, nothing), state, batch
        )

    return guarded
