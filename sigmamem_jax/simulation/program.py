"""The compiled simulation: draw a block, run the rules on it, and keep only sums."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from sigmamem_jax._base.captured import Captured
from sigmamem_jax.kernels import ordering
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.registry import Lineup
from sigmamem_jax.policies.rule import INVALID, Batch, Decided, Decisions
from sigmamem_jax.runtime import periods
from sigmamem_jax.simulation import devices, drawing
from sigmamem_jax.simulation.drawing import Floats, Plan
from sigmamem_jax.simulation.placing import Placing
from sigmamem_jax.simulation.protocol import Event
from sigmamem_jax.simulation.world import World

POINTS = 500  # on a curve, at most

Curves = dict[str, Float[Array, " points"]]


class Runs(NamedTuple):
    """What differs between runs. Every leaf has a leading axis of runs."""

    seeds: Int[Array, " runs"]
    floats: Floats
    lineup: Lineup


class Totals(NamedTuple):
    right: Curves
    regret: Curves  # of routes: the top chance, less the chosen one's
    by_peer: Int[Array, " peers"]  # right answers
    choices: dict[str, Int[Array, " choices"]]  # how many were invalid, of nobody, and of each peer
    metrics: dict[str, Curves]


class Carry(NamedTuple):
    states: list[Any]
    sums: Totals
    world: Any  # its state if it reacts; any other world's is made again from the seed


@dataclass(frozen=True)
class Program:
    """All that is compiled in. A world that reacts has one rule, or none to stand for `ideal`."""

    plan: Plan
    routes: tuple[str, ...]
    metrics: tuple[tuple[str, Captured], ...]
    mesh: Mesh
    block: int  # events drawn at once
    blocks: int  # in one call of `advance`
    counts_calls: bool = False  # as one more metric, since a cascade's calls vary

    @property
    def spacing(self) -> int:
        """Events to a point on a curve."""
        return -(-self.plan.world.events // POINTS)

    @property
    def placing(self) -> Placing:
        return Placing(self.mesh, self.plan.world.peers, self.plan.padded)

    @partial(jax.jit, static_argnums=0)
    def start(self, runs: Runs) -> tuple[Any, Carry]:
        """The state of a world that does not react, and all else."""
        return _each_run(self._start, runs)  # type: ignore[no-any-return]

    @partial(jax.jit, static_argnums=0, donate_argnums=3)
    def advance(self, runs: Runs, pool: Any, carry: Carry, clock: Int[Array, ""]) -> Carry:
        return _each_run(partial(self._advance, clock=clock), runs, pool, carry)  # type: ignore[no-any-return]

    def _start(self, run: Runs) -> tuple[Any, Carry]:
        world, names = self.plan.bound(run.floats), [name for name, *_ in run.lineup.sources]
        zeros = jnp.zeros(-(-world.events // self.spacing), jnp.float32)
        metrics = [metric for metric, _ in self.metrics] + ["calls"] * self.counts_calls
        sums = Totals(
            dict.fromkeys((*names, "ideal"), zeros),
            dict.fromkeys(self.routes, zeros),
            jnp.zeros(self.plan.padded, jnp.int32),
            dict.fromkeys(names, jnp.zeros(world.peers - INVALID, jnp.int32)),
            {metric: dict.fromkeys(names, zeros) for metric in metrics},
        )
        pool = jax.tree.map(self._by_peers, drawing.start(world, run.seeds))
        states = [rule.init(self.placing.pool_of(rule)) for rule in run.lineup.rules]
        carry = self._placed(run.lineup, Carry(states, sums, pool if world.reacts else None))
        return None if world.reacts else pool, carry

    def _advance(self, run: Runs, pool: Any, carry: Carry, clock: Int[Array, ""]) -> Carry:
        world = self.plan.bound(run.floats)
        chosen = world.feedback == "chosen" and not world._slots()  # where the rule sees to it
        shown = self.placing.shown

        def block(carry: Carry, clocks: Int[Array, " events"]) -> Carry:
            drawn = ordering.apart(partial(drawing.events, world, pool, run.seeds), clocks, clocks)
            batch, truth = self.plan.batch(drawn, clocks)
            pairs = zip(run.lineup.rules, carry.states, strict=True)
            ran = [periods.run(rule, state, shown(rule, batch), chosen) for rule, state in pairs]
            decided = run.lineup.named([made for _, made in ran])
            return Carry(
                [s for s, _ in ran], self._counted(carry.sums, decided, batch, truth), None
            )

        def event(carry: Carry, clock: Int[Array, ""]) -> tuple[Carry, None]:
            drawn = drawing.event(world, carry.world, run.seeds, clock)
            batch, truth = self.plan.batch(jax.tree.map(lambda x: x[None], drawn), clock[None])
            states, decided = [], Decided()
            peer = choice.best(truth.chances, batch.present, batch.clock)
            for rule, state in zip(run.lineup.rules, carry.states, strict=True):
                state, made = periods.one_event(rule, state, shown(rule, batch), chosen)
                states, decided = [periods.refreshed(rule, state, batch)], run.lineup.named([made])
            columns = jnp.arange(self.plan.padded)
            for name, made_one in decided.items():
                peer, columns = made_one.peer, columns if name in self.routes else batch.groups[0]
                peer = jnp.where(peer >= 0, columns[peer], peer)
            after = world.react(
                carry.world, drawn, ((columns == peer[0]) & (peer[0] >= 0))[: world.peers]
            )
            return Carry(states, self._counted(carry.sums, decided, batch, truth), after), None

        def step(carry: Carry, first: Int[Array, ""]) -> tuple[Carry, None]:
            clocks = first + jnp.arange(self.block)
            carry = carry._replace(
                states=[*map(self.placing.at_work, run.lineup.rules, carry.states)]
            )
            carry = jax.lax.scan(event, carry, clocks)[0] if world.reacts else block(carry, clocks)
            return self._placed(run.lineup, carry), None

        return jax.lax.scan(step, carry, clock + self.block * jnp.arange(self.blocks))[0]

    def _counted(self, sums: Totals, decided: Decided, batch: Batch, truth: Any) -> Totals:
        right, chances = truth.right.astype(jnp.float32), jnp.where(batch.present, truth.chances, 0)
        top = chances.max(axis=1)
        if type(self.plan.world) is not World:  # the host refuses what is marked here
            top = jnp.where(jnp.all((chances >= 0) & (chances <= 1 + 1e-6), axis=1), top, jnp.nan)
        earned = {name: choice.of_peer(right, made.peer) for name, made in decided.items()}
        lost = {name: top - choice.of_peer(chances, decided[name].peer) for name in self.routes}
        measured = {
            metric: {name: self._measured(code, truth, made) for name, made in decided.items()}
            for metric, code in self.metrics
        }
        if self.counts_calls:
            measured["calls"] = {
                name: (
                    made.everyone_asked >= 0
                    if made.asked is not None or name in self.routes
                    else batch.present
                ).sum(axis=1, where=batch.present.any(axis=1, keepdims=True), dtype=jnp.float32)
                for name, made in decided.items()
            }
        points = batch.clock[None] // self.spacing
        counted = jax.tree.map(
            lambda total, new: total + choice.sums_by(new[None], points, len(total))[0],
            (sums.right, sums.regret, sums.metrics),
            (earned | {"ideal": top}, lost, measured),
        )
        by_peer, peers = sums.by_peer, {name: made.peer for name, made in decided.items()}
        if (members := batch.members) is None:
            by_peer += truth.right.sum(axis=0, dtype=jnp.int32)
        else:
            rows = jnp.arange(len(members))
            peers = {name: jnp.where(p < 0, p, members[rows, p]) for name, p in peers.items()}
        real = (batch.clock < self.plan.world.events).astype(jnp.int32)
        choices = {name: sums.choices[name].at[p - INVALID].add(real) for name, p in peers.items()}
        return Totals(counted[0], counted[1], by_peer, choices, counted[2])

    def _measured(self, metric: Captured, truth: Event, made: Decisions) -> Float[Array, " events"]:
        peers = self.plan.world.peers
        unpadded = jax.tree.map(lambda x: x[:, :peers] if x.ndim > 1 else x, truth)
        values = jax.vmap(metric.value)(unpadded._replace(task=truth.task), Decisions(*made[:2]))
        return jnp.where(made.peer >= 0, jnp.asarray(values, jnp.float32), 0)

    def _placed(self, lineup: Lineup, carry: Carry) -> Carry:
        whole = partial(devices.split, self.mesh, axis=None)
        states = [*map(self.placing.at_rest, lineup.rules, carry.states)]
        by_peer = devices.split(self.mesh, carry.sums.by_peer, 0)
        sums = jax.tree.map(whole, carry.sums)._replace(by_peer=by_peer)
        return Carry(states, sums, jax.tree.map(self._by_peers, carry.world))

    def _by_peers(self, leaf: Array) -> Array:
        """A world's state is not padded, so it is split only if the pool divides evenly."""
        splits = leaf.shape[-1:] == (self.plan.world.peers,) == (self.plan.padded,)
        return devices.split(self.mesh, leaf, leaf.ndim - 1 if splits else None)


def _each_run(function: Any, runs: Runs, *arguments: Any) -> Any:
    if len(runs.seeds) > 1:
        return jax.vmap(function)(runs, *arguments)
    # Under vmap, even for one run, every branch is taken and every product is a batched one.
    alone = function(*jax.tree.map(lambda leaf: leaf[0], (runs, *arguments)))
    return jax.tree.map(lambda leaf: leaf[None], alone)
