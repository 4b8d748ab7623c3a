"""One policy in one drawn world, under `lax.scan`. The world, not the policy, holds the cap."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.revalidation import PROXY, REPAIR, RETEST, Terms, wages
from sigmamem_jax.revalidation.simulated import worlds
from sigmamem_jax.revalidation.simulated.worlds import Draw, Steps

TERMS = Terms(worlds.WITHHELD - worlds.STALE, worlds.VALID - worlds.WITHHELD)
ROUNDS = 3  # errands before each step, at most: enough for a proxy, a retest and a repair


class View(NamedTuple):
    """What a `Policy` may go by, beside what it has been told.

    Attributes:
        need: the item that this step is about to use, or −1.
        steps_left: in the run.
        room: the actions that the budget has left.
        die: a random number from 0 to 1.
        truth: zeros. Only the oracle is shown what repairing each stale item is worth.
    """

    need: Int[Array, ""]
    steps_left: Float[Array, ""]
    room: Float[Array, ""]
    die: Float[Array, ""]
    truth: Float[Array, " items"]


class Order(NamedTuple):
    """An errand that a `Policy` asks for.

    Args:
        item: its index.
        grade: `PROXY`, `RETEST`, or `REPAIR`, which must follow a retest that found the fault.
        placed: False to ask for nothing.
    """

    item: Int[Array, ""]
    grade: Int[Array, ""]
    placed: Bool[Array, ""]


class Policy:
    """A way to maintain a briefing, for `compare`. Subclass it; each method is traced by JAX.

    Before each step, `order` and `told` are called three times. Then come `serves`, `tick` and
    `touched`.
    """

    def init(self, links: Int[Array, "slots items"], cap: Float[Array, ""]) -> Any:
        """The policy's first state, which is any pytree.

        Args:
            links: item i rests on the atoms `links[:, i]`, padded with −1.
            cap: the most actions in any 100 steps.
        """
        return ()

    def order(self, state: Any, view: View) -> Order:
        """What to check now.

        Args:
            state: the policy's.
            view: of this step.
        """
        raise NotImplementedError

    def told(self, state: Any, order: Order, done: Bool[Array, ""], stale: Bool[Array, ""]) -> Any:
        """The state after an order.

        Args:
            state: the policy's.
            order: the one that it gave.
            done: False if it was not placed, or found no room.
            stale: what a check found.
        """
        return state

    def serves(self, state: Any, view: View) -> Bool[Array, ""]:
        """Whether to serve the item that is needed. By default it always is.

        Args:
            state: the policy's.
            view: of this step.
        """
        return jnp.array(True)

    def tick(self, state: Any, outcome: "Outcome") -> Any:
        """The state after the step.

        Args:
            state: the policy's.
            outcome: of the step.
        """
        return state

    def touched(self, state: Any, items: Bool[Array, " items"]) -> Any:
        """The state after the step's touches, which only a world with `matter` has.

        Args:
            state: the policy's.
            items: those that may have changed.
        """
        return state


class Outcome(NamedTuple):
    """How a step went.

    Attributes:
        need: the item that it needed, or −1.
        served: whether that was served.
        reward: 1 or 0, or NaN if no item was needed.
        receipt: whether the work showed the item's state.
        stale: whether it showed it to be stale.
    """

    need: Int[Array, ""]
    served: Bool[Array, ""]
    reward: Float[Array, ""]
    receipt: Bool[Array, ""]
    stale: Bool[Array, ""]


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


def run(policy: Policy, drawn: Draw, cap: Float[Array, ""], oracle: ArrayLike = False) -> Trace:
    worth = oracle * drawn.usage / jnp.maximum(drawn.drift, 1 / len(drawn.steps.need))

    def step(carry: _Carry, now: tuple[Steps, Array]) -> tuple[_Carry, Trace]:
        (need, flips, receipt, luck, dice, touches), left = now

        def view(carry: _Carry, die: Float[Array, ""]) -> View:
            return View(need, left, wages.room(carry.window), die, carry.stale * worth)

        def errand(carry: _Carry, dice: Float[Array, " 2"]) -> tuple[_Carry, None]:
            order = Order(*map(jnp.asarray, policy.order(carry.state, view(carry, dice[1]))))
            return _carried_out(policy, carry, order, dice[0]), None

        carry, _ = jax.lax.scan(errand, carry, dice.T)
        needed = need >= 0
        stale = carry.stale[need]
        served = needed & policy.serves(carry.state, view(carry, dice[1, 0]))
        chance = drawn.chances[jnp.where(served, stale, 2)]
        success = needed & (luck < chance)
        reward = jnp.where(needed, success.astype(jnp.float32), jnp.nan)
        state = policy.tick(carry.state, Outcome(need, served, reward, receipt, receipt & stale))
        state = policy.touched(state, touches)
        trace = Trace(
            needed, served, served & stale, success, carry.window.spent[carry.window.place]
        )
        window = wages.tick(carry.window, jnp.nan, False)
        return _Carry(state, carry.stale | flips, carry.diagnosed, window), trace

    fresh = jnp.zeros(len(drawn.usage), bool)
    first = _Carry(policy.init(drawn.links, cap), fresh, fresh, wages.init(cap))
    left = jnp.arange(len(drawn.steps.need), 0, -1, dtype=jnp.float32)
    return jax.lax.scan(step, first, (drawn.steps, left))[1]


def _carried_out(policy: Policy, carry: _Carry, order: Order, die: Float[Array, ""]) -> _Carry:
    """A repair can only follow a retest that found the item stale."""
    item = order.item
    cost = cost_of(order.grade)
    stale = carry.stale[order.item]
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
