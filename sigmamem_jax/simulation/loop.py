"""The loop on the host, which advances a compiled simulation, reports and checkpoints."""

from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.experimental import multihost_utils

from sigmamem_jax._base.progress import Advance
from sigmamem_jax.simulation.program import Program, Runs, Totals

if TYPE_CHECKING:
    from sigmamem_jax.simulation.checkpoints import Checkpoints


def run(
    program: Program, runs: Runs, store: "Checkpoints | None", every: int, advance: Advance
) -> Totals:
    """From the checkpoint, if there is one, to the world's end. The sums are on the host."""
    events = program.plan.world.events
    clock = store.clock if store else 0
    advance(0)
    pool, carry = program.start(runs)
    if store and clock:
        like, carry = jax.tree.map(_shape_of, carry), None  # so that two are never held
        carry = store.restore(like)
    while clock < events:
        carry = jax.block_until_ready(program.advance(runs, pool, carry, np.int32(clock)))  # type: ignore[no-untyped-call]
        before, clock = clock, min(clock + program.block * program.blocks, events)
        if store and (clock // every > before // every or clock == events):
            store.save(clock, carry)
        advance(clock - before)
    return multihost_utils.process_allgather(carry.sums, tiled=True)  # type: ignore[no-any-return]


def _shape_of(array: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)  # type: ignore[no-untyped-call]
