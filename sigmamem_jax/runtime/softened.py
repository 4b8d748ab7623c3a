"""Choices softened by a temperature, so that what follows from them has a gradient.

A choice becomes a share for each peer, which is the softmax of its scores over the temperature.
Whatever depends on the choice then becomes its mean over those shares.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sigmamem_jax._base import pytrees
from sigmamem_jax.errors import InputError
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import choice, schedule
from sigmamem_jax.policies.feedback import Calls
from sigmamem_jax.policies.rule import Batch, Decided, Decisions, Kind, Rule
from sigmamem_jax.runtime import periods, single_events

Temperature = Float[Array, ""] | None  # None leaves the choices as they are.


def shares(
    made: Decisions, kind: Kind, batch: Batch, temperature: Float[Array, ""]
) -> Float[Array, "events peers"]:
    """Return each peer's share of the choice. An answer's share goes to the peer that speaks."""
    if made.scores is None:
        raise InputError(
            "a temperature softens scores, and this rule gives only its choice. Return a score for "
            "each peer from choose, or Decisions(scores) from step."
        )
    values = made.scores.values / temperature
    columns = jnp.arange(values.shape[1])[None]
    if kind == "vote":
        answers = batch.answers
        by_answer = choice.softmax(answers.sums(values), answers.speakers >= 0)
        soft = jnp.where(batch.groups == columns, answers.spread(by_answer), 0)
    else:
        soft = choice.softmax(values, batch.present)
    # Where a wrapper has overruled the scores, its choice stands.
    overruled = (made.peer != made.scores.peer) | (made.peer < 0)
    return jnp.where(overruled[:, None], (columns == made.peer[:, None]).astype(soft.dtype), soft)


def run(
    rule: Rule, state: Any, events: Batch, chosen: bool, temperature: Temperature
) -> tuple[Any, Decided]:
    """Do as `periods.run`. The temperature changes what is learned only under chosen feedback."""
    if temperature is None or not chosen:
        return periods.run(rule, state, events, chosen)
    one = partial(run_event, rule, chosen=chosen, temperature=temperature)
    return by_events(rule.refresh, one, state, events)


def by_events(
    refresh: Callable[[Any], Any], one: schedule.Run, state: Any, rows: Any
) -> tuple[Any, Any]:
    """Scan `one` over single events, in periods.

    A backward pass keeps one state for each period, and one for each event of a single period.
    """
    period = partial(pytrees.scan_groups, 1, pytrees.recomputed(one))
    return schedule.by_periods(pytrees.recomputed(refresh), pytrees.recomputed(period), state, rows)


def run_event(
    rule: Rule, state: Any, event: Batch, chosen: bool, temperature: Temperature
) -> tuple[Any, Decided]:
    """Do as `single_events.run`, but a softened route sees its share of every peer's label."""
    if temperature is None or not chosen:
        return single_events.run(rule, state, event, chosen)
    decided = single_events.decide(rule, state, event)
    made = single_events.asking(rule, decided)
    share = shares(made, "route", event, temperature)
    if single_events.contains_default(rule):
        calls = Calls.of(made, event, chosen)._replace(tried=share)
        return single_events.close(rule, state, event, calls, share), decided

    def after(peer: Int[Array, ""]) -> Any:
        return rule.step(state, event.seen_by(peer[None, None]))[0]

    return mean_over_choices(after, share[0], made.peer[0]), decided


def mean_over_choices(
    outcome: Callable[[Int[Array, ""]], Any], share: Float[Array, " peers"], peer: Int[Array, ""]
) -> Any:
    """Average a pytree over the peers that might have been chosen.

    A leaf that is not a float has no mean, so it follows the peer that was chosen outright.
    """

    def mean(outright: Array, each: Array) -> Array:
        if not jnp.issubdtype(outright.dtype, jnp.floating):
            return outright
        changes = jnp.where(each == outright[None], 0, each - outright[None])  # An inf stays.
        return outright + contract("p,p...->...", share, changes).astype(outright.dtype)

    return jax.tree.map(mean, outcome(peer), jax.vmap(outcome)(jnp.arange(len(share))))
