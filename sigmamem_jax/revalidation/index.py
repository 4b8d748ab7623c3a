"""What doubt is worth resolving, and the gate that funds it.

    value of resolving   min(q ℓ, (1 − q) g), which peaks at q* = g / (ℓ + g)
    index                usage × horizon × value / cost, funded when it clears the wage

Resolving alone would never touch an item that is surely stale, so a check that leads to a repair
also earns g for each use that the repair wins back.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.revalidation import chains

PROXY, RETEST, REPAIR = range(3)

PerItem = Float[ArrayLike, "..."]  # one number for all items, or one each
Items = Float[Array, "*items"]


class Terms(NamedTuple):
    """What is at stake, in task rewards, and what errands cost, in actions.

    Each is one number, or an array with one for each item.

    Args:
        loss: ℓ, from using a stale item.
        gain: g, lost by shelving a valid one.
        retest: the cost of an exact check.
        repair: the cost of a repair, once a retest has found the fault.
        proxy: the cost of a cheap noisy check.
        proxy_accuracy: how often that is right; ½ for an item that has none.
    """

    loss: PerItem = 0.337
    gain: PerItem = 0.458
    retest: PerItem = 1.0
    repair: PerItem = 1.0
    proxy: PerItem = 0.25
    proxy_accuracy: PerItem = 0.85


class Plan(NamedTuple):
    """An errand and what is expected to follow it."""

    grade: int
    worth: Items
    cost: PerItem


def resolving(stale: Items, loss: PerItem, gain: PerItem) -> Items:
    return jnp.minimum(stale * loss, (1 - stale) * gain)


def peak(loss: PerItem, gain: PerItem) -> PerItem:
    """q*. Above it an item is shelved."""
    return gain / (loss + gain)


def urgency(stale: Items, unaided: Items) -> Items:
    """The share of a check's worth that putting it off would lose; 1 for an item known to be stale.

    An item of little doubt would be checked again long before its horizon ends. So when checks are
    scarce they go as the root of usage × drift, and not all to the most used item.
    """
    return stale / (stale + 2 * unaided * (1 - stale))


def plans(
    stale: Items, uses: Items, unaided: Items, diagnosed: Bool[Array, "*items"], terms: Terms
) -> list[Plan]:
    """`uses` is usage × horizon. `unaided` is the share of those before a free receipt is due."""

    def value(doubt: Items) -> Items:
        return resolving(doubt, terms.loss, terms.gain)

    soon = jnp.where(diagnosed, 0, uses * unaided)
    # A receipt would have led to the same repair later, so only bringing it forward is charged.
    mending = (terms.retest + terms.repair) * unaided
    right = terms.proxy_accuracy
    alarmed, alarm = chains.bayes(stale, right, 1 - right)
    # The value is linear in a belief's two masses, so the calm branch needs no division.
    calm = jnp.minimum(stale * (1 - right) * terms.loss, (1 - stale) * right * terms.gain)
    found = stale * right
    return [
        Plan(REPAIR, jnp.where(diagnosed, uses * stale * terms.gain, 0), terms.repair),
        Plan(RETEST, soon * value(stale), terms.retest),
        Plan(
            RETEST,
            soon * (value(stale) + stale * terms.gain),
            (1 - stale) * terms.retest + stale * mending,
        ),
        Plan(PROXY, soon * (value(stale) - calm - alarm * value(alarmed)), terms.proxy),
        Plan(
            PROXY,
            jnp.where(
                jnp.greater(right, 0.5), soon * (value(stale) - calm + found * terms.gain), 0
            ),
            terms.proxy + (alarm - found) * terms.retest + found * mending,
        ),
    ]


def index_of(options: list[Plan]) -> Items:
    """The best return on an action."""
    best = options[0].worth / options[0].cost
    for plan in options[1:]:
        best = jnp.maximum(best, plan.worth / plan.cost)
    return best


def grade_of(options: list[Plan], wage: Float[Array, ""]) -> Int[Array, "*items"]:
    """The first errand of the plan that leaves most after its wages: the cheapest that suffices."""
    surplus = jnp.stack([plan.worth - wage * plan.cost for plan in options])
    return jnp.array([plan.grade for plan in options])[surplus.argmax(axis=0)]


def funded(index: Items, wage: Float[ArrayLike, "..."]) -> Bool[Array, "*items"]:
    return (index >= wage) & (index > 0)
