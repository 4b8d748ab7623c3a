"""A world's events as arrays, for work of your own with the pure functions."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax._base import checks
from sigmamem_jax._base.folders import Folder
from sigmamem_jax.errors import InputError
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.policies.rule import MAX_RANK
from sigmamem_jax.simulation import devices, generate, sizing
from sigmamem_jax.simulation.world import World


class Events(NamedTuple):
    """The first two are what `competence.replay` takes. No rule sees the last three."""

    directions: Float[Array, "events rank"]
    outcomes: Float[Array, "events peers"]
    present: Bool[Array, "events peers"]
    right: Bool[Array, "events peers"]
    chances: Float[Array, "events peers"]
    domains: Int[Array, " events"]


@in_32_bits
def draw(
    world: World | Folder = "steady",
    *,
    rank: int = 16,
    seed: int = 0,
    start: int = 0,
    stop: int | None = None,
) -> Events:
    """The very events that `simulate` runs on with this seed, from `start` up to `stop`.

    Outcomes are those of every peer, even if the world's feedback is chosen.
    """
    world = world if isinstance(world, World) else World.load(world)
    stop = world.events if stop is None else stop
    checks.count("rank", rank, high=MAX_RANK)
    checks.count("seed", seed, 0, 2**31 - 1)
    checks.count("stop", stop, high=world.events)
    checks.count("start", start, 0, stop - 1)
    if world.present:
        raise InputError("a world that sets present has no column for each peer. Leave that out.")
    needed = sizing.CELL_BYTES * (stop - start) * world.peers
    if needed > devices.free_bytes(devices.mesh_of(jax.local_devices()[:1])):
        raise InputError(
            f"these events need about {needed / 1e9:,.1f} GB, which is more than is free. Draw "
            "them in parts, with start and stop."
        )
    plan = generate.Plan.of([world], world.peers, rank)
    return _drawn(plan, world.floats, seed, jnp.arange(start, stop))  # type: ignore[no-any-return]


@partial(jax.jit, static_argnums=0)
def _drawn(
    plan: generate.Plan,
    floats: generate.Floats,
    seed: Int[Array, ""],
    clocks: Int[Array, " events"],
) -> Events:
    batch, truth = generate.events(plan, floats, seed, generate.pool(plan, floats, seed), clocks)
    return Events(batch.tasks.directions(plan.rank), batch.outcomes, batch.present, *truth)
