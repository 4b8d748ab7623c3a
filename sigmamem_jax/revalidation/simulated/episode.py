"""One policy in one drawn world, under `lax.scan`. The world, not the policy, holds the cap."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax.revalidation import PROXY, REPAIR, RETEST, Terms, wages
from sigmamem_jax.revalidation.simulated import worlds
from sigmamem_jax.revalidation.simulated.worlds import Draw, Steps

TERMS = Terms(worlds.WITHHELD - worlds.STALE, worlds.VALID - worlds.WITHHELD)
ROUNDS = 3  # errands before each step, at most: enough for a proxy, a retest and a repair


class View(NamedTuple):
    """What a policy may go by, beside what it has been told."""

    need: Int[Array, ""]  # the item that this step is about to use, or −1
    steps_left: Float[Array, ""]
    room: Float[Array, ""]
    die: Float[Array, ""]
    truth: Bool[Array, " items"]  # only the oracle looks


class Order(NamedTuple):
    item: Int[Array, ""]
    grade: Int[Array, ""]
    placed: Bool[Array, ""]


class Policy:
    """Subclasses are frozen dataclasses registered as pytrees, so that their settings sweep."""

    def init(self, drawn: Draw, cap: Float[Array, ""]) -> Any:
        raise NotImplementedError

    def order(self, state: Any, view: View) -> Order:
        raise NotImplementedError

    def told(self, state: Any, order: Order, done: Bool[Array, ""], stale: Bool[Array, ""]) -> Any:
        """An order that was placed and not `done` found no room."""
        raise NotImplementedError

    def serves(self, state: Any, view: View) -> Bool[Array, ""]:
        raise NotImplementedError

    def tick(
        self,
        state: Any,
        need: Int[Array, ""],
        reward: Float[Array, ""],
        receipt: Bool[Array, ""],
        stale: Bool[Array, ""],
    ) -> Any:
        """`stale` is false unless there is a receipt."""
        raise NotImplementedError


class Trace(NamedTuple):
    needed: Bool[Array, " steps"]
    served: Bool[Array, " steps"]
    stale: Bool[Array, " steps"]
    success: Bool[Array, " steps"]
    spent: Float[Array, " steps"]


class _Carry(NamedTuple):
    state: Any
    stale: Bool[Array, " items"]
    diagnosed: Bool[Array, " items"]
    window: wages.Budget


def cost_of(grade: Int[Array, ""]) -> Float[Array, ""]:
    return jnp.array([TERMS.proxy, TERMS.retest, TERMS.repair], jnp.float32)[grade]


def run(policy: Policy, drawn: Draw, cap: Float[Array, ""]) -> Trace:
    def step(carry: _Carry, now: tuple[Steps, Array]) -> tuple[_Carry, Trace]:
        (need, flips, receipt, luck, dice), left = now

        def view(carry: _Carry, die: Float[Array, ""]) -> View:
            return View(need, left, wages.room(carry.window), die, carry.stale)

        def errand(carry: _Carry, dice: Float[Array, " 2"]) -> tuple[_Carry, None]:
            order = policy.order(carry.state, view(carry, dice[1]))
            return _carried_out(policy, carry, order, dice[0]), None

        carry, _ = jax.lax.scan(errand, carry, dice.T)
        needed, stale = need >= 0, carry.stale[need]
        served = needed & policy.serves(carry.state, view(carry, dice[1, 0]))
        chance = jnp.where(served, jnp.where(stale, worlds.STALE, worlds.VALID), worlds.WITHHELD)
        success = needed & (luck < chance)
        state = policy.tick(
            carry.state, need, success.astype(jnp.float32), receipt, receipt & stale
        )
        trace = Trace(
            needed, served, served & stale, success, carry.window.spent[carry.window.place]
        )
        window = wages.tick(carry.window, jnp.nan, False)
        return _Carry(state, carry.stale | flips, carry.diagnosed, window), trace

    fresh = jnp.zeros(len(drawn.usage), bool)
    first = _Carry(policy.init(drawn, cap), fresh, fresh, wages.init(cap))
    left = jnp.arange(len(drawn.steps.need), 0, -1, dtype=jnp.float32)
    return jax.lax.scan(step, first, (drawn.steps, left))[1]


def _carried_out(policy: Policy, carry: _Carry, order: Order, die: Float[Array, ""]) -> _Carry:
    """A repair can only follow a retest that found the item stale."""
    item, cost, stale = order.item, cost_of(order.grade), carry.stale[order.item]
    done = order.placed & wages.affords(carry.window, cost)
    done &= (order.grade != REPAIR) | carry.diagnosed[item]
    its = done & (jnp.arange(len(carry.stale)) == item)
    mended = its & (order.grade == REPAIR)
    seen = done & (stale ^ ((order.grade == PROXY) & (die >= TERMS.proxy_accuracy)))
    return _Carry(
        policy.told(carry.state, order, done, seen),
        carry.stale & ~mended,
        (carry.diagnosed | (its & stale & (order.grade == RETEST))) & ~mended,
        wages.pay(carry.window, done * cost),
    )
