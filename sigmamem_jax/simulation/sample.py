"""A few of a world's peers on some of its events, as a stream that a report can show."""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from sigmamem_jax.events import Stream, from_records
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.simulation import generate
from sigmamem_jax.simulation.world import World

PEERS = 20
_EVENTS, _CELLS, _AT_ONCE = 4096, 1 << 28, 16  # an event is drawn for the whole pool


@in_32_bits
def sample(
    world: World, seed: int
) -> tuple[Stream, Float[np.ndarray, "events width"], Int[np.ndarray, " events"]] | None:
    """With its vectors and clocks. None if the world is sparse, so that a peer is seldom seen."""
    if world.present:
        return None
    count = min(world.events, _EVENTS, max(_CELLS // world.peers, _AT_ONCE))
    clocks = np.arange(count, dtype=np.int64) * world.events // count
    plan = generate.Plan.of([world], world.peers, world.width)
    vectors, domains, present, right = jax.device_get(
        _drawn(plan, world.floats, seed, np.int32(clocks))
    )
    if not len(kept := np.flatnonzero(present.any(axis=1))):
        return None
    records = (
        {
            "task": f"a task of domain {domains[t]}",
            "domain": f"domain {domains[t]}",
            "peers": {f"peer {p}": {"correct": bool(right[t, p])} for p in present[t].nonzero()[0]},
        }
        for t in kept
    )
    return from_records(records), vectors[kept], clocks[kept]


@partial(jax.jit, static_argnums=0)
def _drawn(
    plan: generate.Plan,
    floats: generate.Floats,
    seed: Int[Array, ""],
    clocks: Int[Array, " events"],
) -> tuple[Array, ...]:
    pool = generate.pool(plan, floats, seed)

    def event(clock: Int[Array, ""]) -> tuple[Array, ...]:
        batch, truth = generate.events(plan, floats, seed, pool, clock[None])
        shown = batch.present[0, :PEERS], truth.right[0, :PEERS]
        return batch.tasks.coordinates[0], truth.domains[0], *shown

    return jax.lax.map(event, clocks, batch_size=_AT_ONCE)  # type: ignore[no-any-return]
