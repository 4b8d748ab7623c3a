"""A replay in which labels arrive late. Each event has a row to decide, and later one to learn.

A rule that reads a label's age ticks at the first and learns at the second, as the live memory
does. Any other rule decides from a state that holds only the events whose labels have arrived.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from sigmamem_jax.policies.default.cascade import MAX_ASKED
from sigmamem_jax.policies.rule import Batch, Decided, Live, Rule
from sigmamem_jax.runtime import periods
from sigmamem_jax.runtime.blocks import Block, Blocks

Carry = tuple[Any, Int[Array, "events few"]]  # the rule's state, and whom it has asked so far


def replay(
    rules: Sequence[Rule], blocks: Blocks, chosen: bool, arrivals: Int[np.ndarray, " events"]
) -> Iterator[tuple[Block, list[Decided]]]:
    """`arrivals` has, for each event's labels, the first event that is decided with them."""
    projector, peers = blocks.projector(), len(blocks.stream.peers)
    widths = (MAX_ASKED if "cascade" in rule.outputs else 1 for rule in rules)
    asked = (jnp.zeros((len(arrivals), width), jnp.int32) for width in widths)
    carries = [(periods.init(rule, peers), one) for rule, one in zip(rules, asked, strict=True)]
    for block in replace(blocks, projector=lambda: projector):
        size, stop = len(block.batch.clock), block.start + len(block.table.present)
        if block.change is not None:
            pairs = zip(rules, carries, strict=True)
            carries = [(periods.rebase(r, state, block.change), made) for r, (state, made) in pairs]
        graded = np.arange(*np.searchsorted(arrivals, [block.start, stop]))
        events = np.append(graded, np.arange(block.start, stop))
        order = np.argsort(np.append(arrivals[graded], events[len(graded) :]), kind="stable")
        parts = []
        for rows in np.split(order, range(size, len(order), size)):
            late, now = rows < len(graded), events[rows]
            batch = blocks.of_events(now, projector, size)
            ages = np.pad(np.where(late, arrivals[now] - 1 - now, 0), (0, size - len(rows)))
            nobody = np.zeros_like(batch.present)
            live: Any = np.pad(late, (0, size - len(rows))), np.float32(ages), nobody, batch.clock
            batch = jax.device_put(batch._replace(live=Live(*live)))
            ran = [_run(r, carry, batch, chosen) for r, carry in zip(rules, carries, strict=True)]
            carries, kept = [carry for carry, _ in ran], np.flatnonzero(~late)
            parts.append(jax.tree.map(lambda x, k=kept: np.asarray(x)[k], [d for _, d in ran]))
        yield block, jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


@partial(jax.jit, static_argnames="chosen", donate_argnames="carry")
def _run(rule: Rule, carry: Carry, rows: Batch, chosen: bool) -> tuple[Carry, Decided]:
    @jax.jit
    def decide(carry: Carry, row: Batch) -> tuple[Carry, Decided]:
        state, choices = carry
        row = row._replace(labels=jnp.full_like(row.labels, jnp.nan), live=None)
        after, decided = periods.one_event(rule, state, row, chosen)
        after = periods.refreshed(rule, after if rule.reads_age else state, row)
        made = decided.get("route") or next(iter(decided.values()))
        return (
            after,
            choices.at[row.clock].set(made.everyone_asked.astype(choices.dtype)),
        ), decided

    def learn(carry: Carry, row: Batch) -> Carry:
        state, choices = carry
        row = row.seen_by(choices[row.clock]) if chosen else row
        live = row.live and row.live._replace(routed=choices[row.clock, 0])
        had_costs = row._replace(costs=jnp.full_like(row.costs, jnp.nan), live=live)
        return rule.step(state, had_costs if rule.reads_age else row._replace(live=None))[
            0
        ], choices

    def step(carry: Carry, row: Batch) -> tuple[Carry, Decided]:
        assert row.live is not None
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(decide, carry, row)[1])
        branches = (lambda c, _: (c, nothing)), decide, (lambda c, r: (learn(c, r), nothing))
        branch = jnp.where(row.live.late[0], 2, row.present.any())
        return jax.lax.switch(branch, branches, carry, row)  # type: ignore[no-any-return]

    return periods.over(1, step, carry, rows)
