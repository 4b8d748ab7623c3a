"""Other ways to maintain a briefing. All get receipts, and withhold an item known to be stale."""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.revalidation import REPAIR, RETEST
from sigmamem_jax.revalidation.simulated.episode import ROUNDS, TERMS, Order, Outcome, Policy, View

NAMES = ("none", "eager", "cadence", "half_life", "random", "on_failure", "oracle", "on_touch")
EAGER = NAMES.index("eager")
ORACLE = NAMES.index("oracle")
NEVER = 1e9


class BaselineState(NamedTuple):
    age: Float[Array, " items"]  # steps since its state was known
    uses: Float[Array, " items"]
    known: Bool[Array, " items"]  # to be stale
    diagnosed: Bool[Array, " items"]
    waited: Float[Array, ""]  # steps since the last routine check
    failures: Float[Array, " items"]  # in a row, of tasks to which it was served
    touched: Bool[Array, " items"]  # since its state was known


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Baseline(Policy):
    """One class, so that all kinds and settings share one compiled program."""

    kind: ArrayLike
    interval: ArrayLike = 0.0  # the cadence, the half-life, a wait, a count of failures or a bar
    follow_up: ArrayLike = False  # mend an item as soon as a receipt shows it stale
    shelve_after: ArrayLike = NEVER  # withhold an item that has gone unseen for so long
    shelve_after_failures: ArrayLike = NEVER
    on_demand: ArrayLike = False  # check an item only just before it is used
    reserve: ArrayLike = True  # start a retest only if a repair could follow it

    def init(self, links: Int[Array, "slots items"], cap: Float[Array, ""]) -> BaselineState:
        zeros = jnp.zeros(links.shape[1], jnp.float32)
        no = jnp.zeros(links.shape[1], bool)
        return BaselineState(zeros, zeros, no, no, jnp.float32(0), zeros, no)

    def order(self, state: BaselineState, view: View) -> Order:
        items = jnp.arange(len(state.age))
        overdue = state.age >= self.interval
        doubt = jnp.where(state.known, 1, 1 - 0.5 ** (state.age / jnp.maximum(self.interval, 1)))
        lot = view.die * ROUNDS * self.interval
        urges = jnp.stack(
            [
                jnp.zeros_like(doubt),
                (items == view.need) & (state.known | (state.age > 0)),
                (state.waited >= self.interval) * (state.age + 1),
                overdue * doubt * (state.uses + 1),
                (lot < 1) & (self.on_demand | (items == jnp.floor(lot * len(items)))),
                (state.failures >= self.interval) * (state.uses + 1),
                (view.truth >= self.interval) * view.truth,
                state.touched * (state.uses + 1),
            ]
        )[self.kind]
        urges += NEVER * (self.follow_up & state.known) * (state.uses + 1)
        urges *= (items == view.need) | ~jnp.asarray(self.on_demand)
        mending = state.diagnosed & ((self.kind != EAGER) | (items == view.need))
        item = jnp.where(mending.any(), mending.argmax(), urges.argmax())
        room = view.room >= TERMS.retest + self.reserve * TERMS.repair
        return Order(
            item,
            jnp.where(mending.any(), REPAIR, RETEST),
            mending.any() | ((urges.max() > 0) & room),
        )

    def told(
        self, state: BaselineState, order: Order, done: Bool[Array, ""], stale: Bool[Array, ""]
    ) -> BaselineState:
        its = done & (jnp.arange(len(state.age)) == order.item)
        retest = order.grade == RETEST
        return state._replace(
            age=jnp.where(its, 0, state.age),
            known=jnp.where(its, stale & retest, state.known),
            diagnosed=jnp.where(its, stale & retest, state.diagnosed),
            failures=jnp.where(its, 0, state.failures),
            touched=state.touched & ~its,
            waited=jnp.where(done & retest, 0, state.waited),
        )

    def serves(self, state: BaselineState, view: View) -> Bool[Array, ""]:
        trusted = ~state.known[view.need] & (state.age[view.need] < self.shelve_after)
        trusted &= state.failures[view.need] < self.shelve_after_failures
        return jnp.where(self.kind == ORACLE, view.truth[view.need] == 0, trusted)

    def tick(self, state: BaselineState, outcome: Outcome) -> BaselineState:
        need, served, reward, receipt, stale = outcome
        failed = (reward == 0) & (stale | ~receipt)
        its = jnp.arange(len(state.age)) == need
        return state._replace(
            # An item known to be stale keeps its place in the queue.
            age=jnp.where(its & receipt & ~stale, 0, state.age) + 1,
            uses=state.uses + its,
            known=state.known | (its & stale),
            waited=state.waited + 1,
            touched=state.touched & ~(its & receipt & ~stale),
            failures=jnp.where(its & served, (state.failures + 1) * failed, state.failures),
        )

    def touched(self, state: BaselineState, items: Bool[Array, " items"]) -> BaselineState:
        return state._replace(touched=state.touched | items)


def settings(name: str) -> list[Baseline]:
    """Those among which a baseline's best is sought."""
    both = (False, True)
    waits = (1.0, 2.0, 4.0, 6.0, 9.0, 14.0, 25.0, 60.0)
    routine = {"follow_up": both, "shelve_after": (NEVER, 150.0, 300.0), "on_demand": both}
    grids: dict[str, dict[str, Any]] = {
        "none": {},
        "eager": {"reserve": both},
        "cadence": {"interval": waits, **routine},
        "half_life": {"interval": (5.0, 10.0, 20.0, 35.0, 60.0, 100.0, 160.0, 300.0), **routine},
        "random": {"interval": waits, **routine},
        "on_failure": {
            "interval": (1.0, 2.0, 3.0),
            "shelve_after_failures": (2.0, 3.0, NEVER),
            "follow_up": both,
            "on_demand": both,
        },
        "on_touch": {"follow_up": both, "on_demand": both, "reserve": both},
        "oracle": {"interval": (0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0), "on_demand": both},
    }
    grid = grids[name]
    kind = NAMES.index(name)
    return [
        Baseline(kind, **dict(zip(grid, values, strict=True)))
        for values in itertools.product(*grid.values())
    ]
