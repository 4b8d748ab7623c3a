"""A replay in which labels arrive late. Each event has a row to decide, and later one to learn.

The default rule ticks at the first and learns at the second, as the live memory does. Any other
rule decides from a state that holds only the events whose labels have arrived.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax._base import pytrees
from sigmamem_jax.policies import schedule
from sigmamem_jax.policies.default.cascade import MAX_ASKED
from sigmamem_jax.policies.default.rule import Default
from sigmamem_jax.policies.default.trials import MAX_TRIALS
from sigmamem_jax.policies.rule import Batch, Decided, Rule
from sigmamem_jax.runtime import periods, single_events
from sigmamem_jax.runtime.blocks import Block, Blocks
from sigmamem_jax.runtime.projector import Projector


class Carry(NamedTuple):
    state: Any
    asked: Int[Array, "events few"]  # whom the rule asked on each event so far
    served: Int[Array, " events"]


class Rows(NamedTuple):
    events: Batch
    late: Bool[ArrayLike, " rows"]  # whether the row brings an earlier event's labels
    age: Float[ArrayLike, " rows"]  # of those labels


def replay(
    rules: Sequence[Rule], blocks: Blocks, chosen: bool, arrivals: Int[np.ndarray, " events"]
) -> Iterator[tuple[Block, list[Decided]]]:
    """`arrivals` has, for each event's labels, the first event that is decided with them."""
    projector = blocks.projector()
    carries = [_start(rule, len(blocks.stream.peers), len(arrivals)) for rule in rules]
    for block in replace(blocks, projector=lambda: projector):
        if block.change is not None:
            carries = [
                carry._replace(state=periods.rebase(rule, carry.state, block.change))
                for rule, carry in zip(rules, carries, strict=True)
            ]
        parts = []
        for rows, deciding in _rows(block, blocks, projector, arrivals):
            decided = []
            for i, rule in enumerate(rules):
                carries[i], of_rule = _run(rule, carries[i], rows, chosen)
                decided.append(of_rule)
            parts.append(pytrees.rows(jax.device_get(decided), deciding))
        yield block, jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


def _start(rule: Rule, peers: int, events: int) -> Carry:
    width = MAX_ASKED if "cascade" in rule.outputs else 1
    if isinstance(rule, Default) and rule.trials is not None:
        width = 1 + MAX_TRIALS
    asked = jnp.zeros((events, width), jnp.int32)
    return Carry(periods.init(rule, peers), asked, jnp.zeros(events, jnp.int32))


def _rows(
    block: Block, blocks: Blocks, projector: Projector, arrivals: Int[np.ndarray, " events"]
) -> Iterator[tuple[Rows, Int[np.ndarray, " deciding"]]]:
    """Merge the block's events with the labels that arrive among them, in pieces of its size.

    Each piece comes with the indices of the rows that decide.
    """
    size = len(block.batch.clock)
    stop = block.start + len(block.table.present)
    graded = np.arange(*np.searchsorted(arrivals, [block.start, stop]))
    decided = np.arange(block.start, stop)
    order = np.argsort(np.append(arrivals[graded], decided), kind="stable")
    for piece in np.split(order, range(size, len(order), size)):
        events = np.append(graded, decided)[piece]
        late = piece < len(graded)
        age = np.where(late, arrivals[events] - 1 - events, 0).astype(np.float32)
        padding = (0, size - len(piece))
        batch = blocks.of_events(events, projector, size)
        rows = Rows(batch, np.pad(late, padding), np.pad(age, padding))
        yield jax.device_put(rows), np.flatnonzero(~late)


@partial(jax.jit, static_argnames="chosen", donate_argnames="carry")
def _run(rule: Rule, carry: Carry, rows: Rows, chosen: bool) -> tuple[Carry, Decided]:
    @jax.jit  # so that asking for its shapes does not trace it twice
    def decide(carry: Carry, row: Rows) -> tuple[Carry, Decided]:
        event = row.events._replace(labels=jnp.full_like(row.events.labels, jnp.nan))
        ticked, decided = single_events.run(rule, carry.state, event, chosen)
        state = ticked if single_events.contains_default(rule) else carry.state
        state = jax.lax.cond(schedule.is_due(event.clock[0] + 1), rule.refresh, lambda s: s, state)
        made = single_events.asking(rule, decided)
        asked = carry.asked.at[event.clock].set(made.everyone_asked.astype(jnp.int32))
        served = carry.served.at[event.clock].set(made.served.astype(jnp.int32))
        return Carry(state, asked, served), periods.for_the_host(decided)

    def step(carry: Carry, row: Rows) -> tuple[Carry, Decided]:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(decide, carry, row)[1])

        def skip(carry: Carry, row: Any) -> tuple[Carry, Decided]:
            return carry, nothing

        def learn(carry: Carry, row: Any) -> tuple[Carry, Decided]:
            asked = carry.asked[row.events.clock]
            event = row.events.seen_by(asked) if chosen else row.events
            served = carry.served[row.events.clock]
            state = single_events.learn_late(rule, carry.state, event, served, row.age)
            return carry._replace(state=state), nothing

        branch = jnp.where(jnp.any(row.late), 2, row.events.present.any())
        return jax.lax.switch(branch, (skip, decide, learn), carry, row)  # type: ignore[no-any-return]

    return pytrees.scan_groups(1, step, carry, rows)
