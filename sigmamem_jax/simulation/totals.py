"""The sums that a simulation keeps of its events, and how a block of events adds to them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax._base.captured import Captured
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.rule import INVALID, Batch, Decided, Decisions, Kind
from sigmamem_jax.runtime import softened
from sigmamem_jax.runtime.softened import Temperature
from sigmamem_jax.simulation.drawing import Plan
from sigmamem_jax.simulation.protocol import BaseWorld, Event
from sigmamem_jax.simulation.world import World

POINTS = 500  # on a curve, at most

Curves = dict[str, Float[Array, " points"]]


class Totals(NamedTuple):
    right: Curves  # and under "ideal", the top chances
    regret: Curves  # of routes: the top chance, less the chosen one's
    by_peer: Int[Array, " peers"]  # right answers
    choices: dict[str, Int[Array, " choices"]]  # how many were invalid, of nobody, and of each peer
    metrics: dict[str, Curves]

    def renamed(self, keys: Mapping[str, str]) -> "Totals":
        """Return the sums of these decisions alone. `keys` maps each new name to its old one."""

        def picked(sums: Mapping[str, Any]) -> dict[str, Any]:
            return {name: sums[key] for name, key in keys.items() if key in sums}

        return Totals(
            right=picked(self.right) | {"ideal": self.right["ideal"]},
            regret=picked(self.regret),
            by_peer=self.by_peer,
            choices=picked(self.choices),
            metrics={metric: picked(curves) for metric, curves in self.metrics.items()},
        )

    def beside(self, other: "Totals") -> "Totals":
        """Join the sums of other decisions on the same events."""
        return Totals(
            right=self.right | other.right,
            regret=self.regret | other.regret,
            by_peer=self.by_peer,
            choices=self.choices | other.choices,
            metrics={name: curves | other.metrics[name] for name, curves in self.metrics.items()},
        )


class Counting(NamedTuple):
    """What is counted."""

    kinds: tuple[tuple[str, Kind], ...]  # of each decision, by its key in the totals
    metrics: tuple[tuple[str, Captured], ...] = ()
    counts_calls: bool = False  # as one more metric, since a cascade's calls vary

    def zeros(self, plan: Plan) -> Totals:
        world = plan.world
        curve = jnp.zeros(-(-world.events // spacing(world)), jnp.float32)
        keys = [key for key, _ in self.kinds]
        metrics = [name for name, _ in self.metrics] + ["calls"] * self.counts_calls
        return Totals(
            right=dict.fromkeys((*keys, "ideal"), curve),
            regret={key: curve for key, kind in self.kinds if kind == "route"},
            by_peer=jnp.zeros(plan.padded, jnp.int32),
            choices=dict.fromkeys(keys, jnp.zeros(world.peers - INVALID, jnp.int32)),
            metrics={name: dict.fromkeys(keys, curve) for name in metrics},
        )

    def add(
        self,
        sums: Totals,
        world: BaseWorld,
        decided: Decided,
        batch: Batch,
        truth: Any,
        temperature: Temperature,
    ) -> Totals:
        """Add a block of events, with each decision on them."""
        chances = jnp.where(batch.present, truth.chances, 0)
        top = chances.max(axis=1)
        if type(world) is not World:  # The host refuses what is marked here.
            top = jnp.where(jnp.all((chances >= 0) & (chances <= 1 + 1e-6), axis=1), top, jnp.nan)
        earned = {"ideal": top}
        lost = {}
        for key, kind in self.kinds:
            taken = taking(decided[key], kind, batch, temperature)
            earned[key] = taken(truth.right.astype(jnp.float32))
            if kind == "route":
                lost[key] = top - taken(chances)

        points = batch.clock[None] // spacing(world)
        right, regret, metrics = jax.tree.map(
            lambda total, new: total + choice.sums_by(new[None], points, len(total))[0],
            (sums.right, sums.regret, sums.metrics),
            (earned, lost, self._measured(world, decided, batch, truth)),
        )
        by_peer = sums.by_peer
        if batch.members is None:
            by_peer += truth.right.sum(axis=0, dtype=jnp.int32)
        is_real = batch.clock < world.events
        choices = {
            key: _with_choices(counts, decided[key].peer, batch, is_real)
            for key, counts in sums.choices.items()
        }
        return Totals(right, regret, by_peer, choices, metrics)

    def _measured(
        self, world: BaseWorld, decided: Decided, batch: Batch, truth: Event
    ) -> dict[str, dict[str, Float[Array, " events"]]]:
        unpadded = jax.tree.map(lambda x: x[:, : world.peers] if x.ndim > 1 else x, truth)
        events = unpadded._replace(task=truth.task)

        def measure(metric: Captured, made: Decisions) -> Float[Array, " events"]:
            values = jax.vmap(metric.value)(events, Decisions(made.peer, made.confidence))
            return jnp.where(made.peer >= 0, jnp.asarray(values, jnp.float32), 0)

        found = {
            name: {key: measure(metric, made) for key, made in decided.items()}
            for name, metric in self.metrics
        }
        if self.counts_calls:
            found["calls"] = {key: _calls(decided[key], kind, batch) for key, kind in self.kinds}
        return found


def spacing(world: BaseWorld) -> int:
    """Return the number of events to a point on a curve."""
    return -(-world.events // POINTS)


def taking(made: Decisions, kind: Kind, batch: Batch, temperature: Temperature) -> Any:
    """Return a function that picks the chosen peer's value, or its mean over a softened choice."""
    if temperature is None:
        return lambda values: choice.of_peer(values, made.peer)
    shares = softened.shares(made, kind, batch, temperature)
    return lambda values: jnp.sum(shares * values, axis=1)


def _calls(made: Decisions, kind: Kind, batch: Batch) -> Float[Array, " events"]:
    asks_everyone = kind == "vote" and made.asked is None
    asked = batch.present if asks_everyone else made.everyone_asked >= 0
    return asked.sum(axis=1, where=batch.present.any(axis=1, keepdims=True), dtype=jnp.float32)


def _with_choices(
    counts: Int[Array, " choices"],
    peers: Int[Array, " events"],
    batch: Batch,
    is_real: Bool[Array, " events"],
) -> Int[Array, " choices"]:
    if batch.members is not None:
        peers = jnp.where(peers < 0, peers, batch.members[jnp.arange(len(peers)), peers])
    return counts.at[peers - INVALID].add(is_real.astype(jnp.int32))
