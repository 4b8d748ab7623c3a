"""The compiled simulation: draw a block, run the rules on it, and keep only sums."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from sigmamem_jax.errors import InputError
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.peer_axes import PeerAxes
from sigmamem_jax.policies.rule import PERIOD, Batch, Rule
from sigmamem_jax.rule_names import is_route
from sigmamem_jax.runtime import periods
from sigmamem_jax.runtime.periods import Decided
from sigmamem_jax.runtime.sparse import Sparse
from sigmamem_jax.simulation import devices, generate
from sigmamem_jax.simulation.generate import Floats, Plan, Pool, Truth

POINTS = 500  # on a curve, at most


class Runs(NamedTuple):
    """What differs between runs. Every leaf has a leading axis of runs."""

    seeds: Int[Array, " runs"]
    floats: Floats
    rules: list[Rule]


class Totals(NamedTuple):
    right: dict[str, Float[Array, " points"]]
    regret: dict[str, Float[Array, " points"]]  # of routes: the top chance, less the chosen one's
    by_peer: Int[Array, " peers"]  # right answers


class Carry(NamedTuple):
    states: list[Any]
    sums: Totals


@dataclass(frozen=True)
class Program:
    """All that is compiled in. `names` are the decisions to measure, beside `ideal`."""

    plan: Plan
    names: tuple[str, ...]
    mesh: Mesh
    block: int  # events drawn at once
    blocks: int  # in one call of `advance`

    @property
    def spacing(self) -> int:
        """Events to a point on a curve."""
        return -(-self.plan.world.events // POINTS)

    @partial(jax.jit, static_argnums=0)
    def start(self, runs: Runs) -> tuple[Pool, Carry]:
        return _each_run(self._start, runs)  # type: ignore[no-any-return]

    @partial(jax.jit, static_argnums=0, donate_argnums=3)
    def advance(self, runs: Runs, pool: Pool, carry: Carry, clock: Int[Array, ""]) -> Carry:
        return _each_run(partial(self._advance, clock=clock), runs, pool, carry)  # type: ignore[no-any-return]

    def _start(self, run: Runs) -> tuple[Pool, Carry]:
        zeros = jnp.zeros(-(-self.plan.world.events // self.spacing), jnp.float32)
        sums = Totals(
            dict.fromkeys((*self.names, "ideal"), zeros),
            dict.fromkeys(filter(is_route, self.names), zeros),
            jnp.zeros(self.plan.padded, jnp.int32),
        )
        carry = Carry([rule.init(self.plan.padded) for rule in run.rules], sums)
        pool = generate.pool(self.plan, run.floats, run.seeds)
        return jax.tree.map(self._by_peers, pool), self._placed(run.rules, carry)

    def _advance(self, run: Runs, pool: Pool, carry: Carry, clock: Int[Array, ""]) -> Carry:
        def step(carry: Carry, first: Int[Array, ""]) -> tuple[Carry, None]:
            clocks = first + jnp.arange(self.block)
            batch, truth = generate.events(self.plan, run.floats, run.seeds, pool, clocks)
            states, decided = [], Decided()
            for rule, state in zip(run.rules, carry.states, strict=True):
                state, made = self._run(rule, state, batch)
                states.append(state)
                decided |= made
            sums = self._counted(carry.sums, decided, batch, truth)
            return self._placed(run.rules, Carry(states, sums)), None

        return jax.lax.scan(step, carry, clock + self.block * jnp.arange(self.blocks))[0]

    def _run(self, rule: Rule, state: Any, batch: Batch) -> tuple[Any, Decided]:
        chosen = self.plan.world.feedback == "chosen" and not isinstance(rule, Sparse)
        if chosen or rule.periodic or rule.one_at_a_time:
            return periods.over(PERIOD, partial(periods.run, rule, chosen=chosen), state, batch)
        return rule.step(state, batch)  # one long chunk passes over the state once

    def _counted(self, sums: Totals, decided: Decided, batch: Batch, truth: Truth) -> Totals:
        if missing := [name for name in self.names if name not in decided]:
            raise InputError(
                f"no rule made a decision named {missing[0]!r}. Use the names that each rule's "
                f"step returns: {', '.join(decided)}."
            )
        points, right = batch.clock // self.spacing, truth.right.astype(jnp.float32)
        chances = jnp.where(batch.present, truth.chances, 0)
        top = chances.max(axis=1)
        earned = {name: choice.of_peer(right, decided[name].peer) for name in self.names}
        lost = {name: top - choice.of_peer(chances, decided[name].peer) for name in sums.regret}
        by_peer = sums.by_peer
        if batch.members is None:
            by_peer += truth.right.sum(axis=0, dtype=jnp.int32)
        counted = jax.tree.map(
            lambda total, new: total.at[points].add(new),
            (sums.right, sums.regret),
            (earned | {"ideal": top}, lost),
        )
        return Totals(counted[0], counted[1], by_peer)

    def _placed(self, rules: list[Rule], carry: Carry) -> Carry:
        states = []
        for rule, state in zip(rules, carry.states, strict=True):
            leaves, structure = jax.tree.flatten(state)
            placed = map(partial(devices.split, self.mesh), leaves, PeerAxes(rule.init).axes)
            states.append(jax.tree.unflatten(structure, placed))
        sums = jax.tree.map(lambda leaf: devices.split(self.mesh, leaf, None), carry.sums)
        return Carry(states, sums._replace(by_peer=self._by_peers(carry.sums.by_peer)))

    def _by_peers(self, leaf: Array) -> Array:
        return devices.split(self.mesh, leaf, leaf.ndim - 1)


def _each_run(function: Any, runs: Runs, *arguments: Any) -> Any:
    if len(runs.seeds) > 1:
        return jax.vmap(function)(runs, *arguments)
    # Under vmap, even for one run, every branch is taken and every product is a batched one.
    alone = function(*jax.tree.map(lambda leaf: leaf[0], (runs, *arguments)))
    return jax.tree.map(lambda leaf: leaf[None], alone)
