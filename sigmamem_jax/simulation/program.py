"""A simulation as pure functions: draw a block of events, run the rules on it, and keep sums.

`rollout` calls these once for all the events. `simulate` calls them a stretch at a time, under
`vmap` over its runs, and reports and saves between the calls.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

from sigmamem_jax._base import pytrees
from sigmamem_jax._base.captured import Data
from sigmamem_jax.kernels import ordering
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.rule import Batch, Decided, Decisions, Kind, Rule
from sigmamem_jax.runtime import softened
from sigmamem_jax.runtime.softened import Temperature
from sigmamem_jax.simulation import drawing
from sigmamem_jax.simulation.drawing import Plan
from sigmamem_jax.simulation.placing import Placing
from sigmamem_jax.simulation.protocol import BaseWorld, Event
from sigmamem_jax.simulation.totals import Counting, Totals


class Inputs(NamedTuple):
    """All the numbers of one run. None of them is compiled in."""

    seed: Int[ArrayLike, ""]
    world: Data
    rules: list[Rule]
    temperature: Temperature = None


class Carry(NamedTuple):
    states: list[Any]
    sums: Totals
    world: Any  # its state if it reacts; any other world's is made again from the seed


def key_of(place: int, output: str) -> str:
    """Name a rule's decision within a program, which no name of the user's then changes."""
    return f"{place} {output}"


@dataclass(frozen=True)
class Program:
    """All that is compiled in. A world that reacts has one rule, or none to stand for `ideal`."""

    plan: Plan
    counting: Counting
    placing: Placing
    block: int  # events drawn at once
    blocks: int  # in one call of `advance`

    def start(self, inputs: Inputs) -> tuple[Any, Carry]:
        """Return the state of a world that does not react, and all that changes."""
        world = self.plan.bound(inputs.world)
        pool = jax.tree.map(self.placing.of_world, drawing.start(world, inputs.seed))
        states = [rule.init(self.placing.pool_of(rule)) for rule in inputs.rules]
        carry = Carry(states, self.counting.zeros(self.plan), pool if world.reacts else None)
        return None if world.reacts else pool, self._at_rest(inputs, carry)

    def advance(self, inputs: Inputs, pool: Any, carry: Carry, clock: Int[Array, ""]) -> Carry:
        """Run the blocks that begin at this event."""

        def block(carry: Carry, first: Int[Array, ""]) -> tuple[Carry, None]:
            clocks = first + jnp.arange(self.block, dtype=jnp.int32)
            carry = carry._replace(states=[*map(self.placing.at_work, inputs.rules, carry.states)])
            if self.plan.world.reacts:
                carry = self._event_by_event(inputs, carry, clocks)
            else:
                carry = self._all_at_once(inputs, pool, carry, clocks)
            return self._at_rest(inputs, carry), None

        firsts = clock + self.block * jnp.arange(self.blocks, dtype=jnp.int32)
        return jax.lax.scan(pytrees.recomputed(block), carry, firsts)[0]

    def _all_at_once(
        self, inputs: Inputs, pool: Any, carry: Carry, clocks: Int[Array, " events"]
    ) -> Carry:
        world = self.plan.bound(inputs.world)
        drawn = ordering.apart(partial(drawing.events, world, pool, inputs.seed), clocks, clocks)
        batch, truth = self.plan.batch(drawn, clocks)
        # In a world with slots, the rule's own adapter hides the labels.
        chosen = world.feedback == "chosen" and not world._slots()
        ran = [
            softened.run(rule, state, self.placing.shown(rule, batch), chosen, inputs.temperature)
            for rule, state in zip(inputs.rules, carry.states, strict=True)
        ]
        decided = self._by_key([made for _, made in ran])
        sums = self.counting.add(carry.sums, world, decided, batch, truth, inputs.temperature)
        return Carry([state for state, _ in ran], sums, None)

    def _event_by_event(self, inputs: Inputs, carry: Carry, clocks: Int[Array, " events"]) -> Carry:
        world = self.plan.bound(inputs.world)
        chosen = world.feedback == "chosen"
        temperature = inputs.temperature

        def event(carry: Carry, clock: Int[Array, " 1"]) -> tuple[Carry, None]:
            drawn = drawing.event(world, carry.world, inputs.seed, clock[0], temperature)
            batch, truth = self.plan.batch(pytrees.rows(drawn, None), clock)
            ran = [
                softened.run_event(
                    rule, state, self.placing.shown(rule, batch), chosen, temperature
                )
                for rule, state in zip(inputs.rules, carry.states, strict=True)
            ]
            decided = self._by_key([made for _, made in ran])
            sums = self.counting.add(carry.sums, world, decided, batch, truth, temperature)
            if decided:
                [(key, kind)] = self.counting.kinds
                made = decided[key]
            else:
                kind = "route"
                made = Decisions(choice.best(truth.chances, batch.present, clock))
            after = _reacted(world, carry.world, drawn, batch, made, kind, temperature)
            return Carry([state for state, _ in ran], sums, after), None

        def refresh(carry: Carry) -> Carry:
            pairs = zip(inputs.rules, carry.states, strict=True)
            return carry._replace(states=[rule.refresh(state) for rule, state in pairs])

        return softened.by_events(refresh, event, carry, clocks)[0]  # type: ignore[no-any-return]

    def _by_key(self, decided: list[Decided]) -> Decided:
        found = {
            key_of(place, output): made
            for place, of_rule in enumerate(decided)
            for output, made in of_rule.items()
        }
        return {key: found[key] for key, _ in self.counting.kinds}

    def _at_rest(self, inputs: Inputs, carry: Carry) -> Carry:
        placing = self.placing
        sums = jax.tree.map(placing.whole, carry.sums)
        return Carry(
            states=[*map(placing.at_rest, inputs.rules, carry.states)],
            sums=sums._replace(by_peer=placing.split(carry.sums.by_peer, 0)),
            world=jax.tree.map(placing.of_world, carry.world),
        )


def _reacted(
    world: BaseWorld,
    state: Any,
    drawn: Event,
    batch: Batch,
    made: Decisions,
    kind: Kind,
    temperature: Temperature,
) -> Any:
    """Return the world's state after the decision on one event."""
    # A route chooses one peer, and a vote chooses all who gave the same answer.
    teams = jnp.arange(batch.present.shape[1]) if kind == "route" else batch.groups[0]

    def after(peer: Int[Array, ""]) -> Any:
        chosen: Bool[Array, " peers"] = (teams == teams[peer]) & (peer >= 0)
        return world.react(state, drawn, chosen[: world.peers])

    if temperature is None:
        return after(made.peer[0])
    shares = softened.shares(made, kind, batch, temperature)
    return softened.mean_over_choices(after, shares[0], made.peer[0])
