"""ERRAND as a policy. Each switch turns one part off or on, for ablations."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax import revalidation
from sigmamem_jax.revalidation import PROXY, REPAIR, RETEST, State, scheduler
from sigmamem_jax.revalidation.simulated.episode import TERMS, Order, Outcome, Policy, View, cost_of


class Held(NamedTuple):
    scheduler: State
    wanting: Bool[Array, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scheduled(Policy):
    index: ArrayLike = True  # or else check the most doubtful item, whatever it is worth
    gate: ArrayLike = True  # or else spend whenever there is room
    receipts: ArrayLike = True
    abeyance: ArrayLike = True  # or else serve every item
    foresight: ArrayLike = True  # or else run errands before the step's need is known
    learning: ArrayLike = True  # or else keep the first guess of the drift rates
    rewards: ArrayLike = True  # or else a failed task says nothing of its item
    touches: ArrayLike = True  # or else they are ignored
    # These two earned nothing in the ablations, so they are off.
    proxies: ArrayLike = False
    bursts: ArrayLike = False  # one item's change is news of the others

    def init(self, links: Int[Array, "slots items"], cap: Float[Array, ""]) -> Held:
        state = revalidation.init(links, links.size, cap)
        assumptions = state.signs.assumptions._replace(bursts=jnp.float32(self.bursts))
        state = state._replace(signs=state.signs._replace(assumptions=assumptions))
        return Held(state, jnp.bool_(False))

    def order(self, state: Held, view: View) -> Order:
        terms = TERMS._replace(proxy_accuracy=jnp.where(self.proxies, TERMS.proxy_accuracy, 0.5))
        held = state.scheduler
        needed = jnp.arange(len(held.diagnosed)) == view.need
        choose = partial(revalidation.next_errand, held, terms, view.steps_left)
        best = jax.lax.cond(self.foresight, partial(choose, needed=needed), choose)
        doubtful = (revalidation.staleness(held) + held.diagnosed).argmax()
        plain = jnp.where(held.diagnosed[doubtful], REPAIR, RETEST)
        item = jnp.where(self.index, best.item, doubtful)
        grade = jnp.where(self.index, best.grade, plain)
        return Order(item, grade, best.funded | ~jnp.asarray(self.gate))

    def told(
        self, state: Held, order: Order, done: Bool[Array, ""], stale: Bool[Array, ""]
    ) -> Held:
        held = revalidation.pay(state.scheduler, done * cost_of(order.grade))
        accuracy = jnp.where(order.grade == PROXY, TERMS.proxy_accuracy, 1.0)
        seen = revalidation.observe(held, order.item, stale, accuracy)
        after = _either(order.grade == REPAIR, revalidation.repair(held, order.item), seen)
        return Held(_either(done, after, held), state.wanting | (order.placed & ~done))

    def serves(self, state: Held, view: View) -> Bool[Array, ""]:
        return revalidation.in_service(state.scheduler, TERMS)[view.need] | ~jnp.asarray(  # type: ignore[no-any-return]
            self.abeyance
        )

    def tick(self, state: Held, outcome: Outcome) -> Held:
        (need, served, reward, receipt, stale) = outcome
        held = state.scheduler
        seen = revalidation.observe(held, need, stale, free=True, diagnoses=False)
        held = _either(receipt & self.receipts, seen, held)
        record = jax.tree.map(lambda x: x * self.learning, held.beliefs.record)
        held = held._replace(beliefs=held.beliefs._replace(record=record))
        stakes = (TERMS.loss + TERMS.gain) * (served & self.rewards)[None]
        held = scheduler.tick(held, need[None], reward, state.wanting, stakes=stakes)
        return Held(held, jnp.bool_(False))

    def touched(self, state: Held, items: Bool[Array, " items"]) -> Held:
        # A world numbers its atoms slot by slot.
        atoms = ((state.scheduler.beliefs.links >= 0) & items[None] & self.touches).ravel()
        return state._replace(scheduler=revalidation.touch(state.scheduler, atoms))


def _either(condition: Bool[Array, ""], first: State, second: State) -> Any:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), first, second)
