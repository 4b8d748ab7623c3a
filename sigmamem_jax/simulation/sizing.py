"""How large a block to draw, and whether the run will fit."""

import math
from collections.abc import Callable
from functools import partial

import jax
from jax.sharding import Mesh

from sigmamem_jax.errors import InputError
from sigmamem_jax.kernels import dispatch
from sigmamem_jax.policies.rule import PERIOD, Rule
from sigmamem_jax.runtime.sparse import Dense, Sparse
from sigmamem_jax.simulation import devices, drawing
from sigmamem_jax.simulation.drawing import Plan

_LONGEST_BLOCK = 512  # A shorter block spends its time passing over the state.
_MOST_CELLS = 1 << 26
_CALL_CELLS, _LONGEST_CALL = 1 << 26, 8192  # a few seconds' work, between reports of progress
_SHORTEST_CALL = 256  # each call has to fault in its scratch memory again

# From XLA's accounting of the compiled programs, rounded up.
_CELL_BYTES = 38  # for an event and a peer
_PERIOD_CELL_BYTES = 115  # for an event and a peer, in a rule that has periods
_COPIES, _FUSED_COPIES = 3, 1.5  # of a state, with what is computed from it


def block_size(plan: Plan, runs: int) -> int:
    size = _LONGEST_BLOCK
    cells = _columns(plan) * runs
    while size > PERIOD and size * cells > _MOST_CELLS:
        size //= 2
    return size


def dividing_block_size(plan: Plan) -> int:
    """Prefer a size that divides the whole periods, since any remainder is compiled apart."""
    longest = block_size(plan, runs=1)
    whole = plan.world.events - plan.world.events % PERIOD
    sizes = range(longest, longest // 4, -PERIOD)
    return next((size for size in sizes if whole % size == 0), min(longest, whole))


def blocks_a_call(plan: Plan, runs: int, block: int, checkpoint_every: int) -> int:
    """So that the calls are of one length, and the last has little padding."""
    events = min(
        max(_CALL_CELLS // (_columns(plan) * runs), _SHORTEST_CALL), _LONGEST_CALL, checkpoint_every
    )
    total = math.ceil(plan.world.events / block)
    return math.ceil(total / math.ceil(total / max(events // block, 1)))


def peak_bytes(plan: Plan, block: int, rules: list[Rule], runs: int) -> float:
    """An estimate for all the devices together, from shapes alone."""
    columns = _columns(plan)
    copies = _COPIES if dispatch.backend() == "xla" else _FUSED_COPIES
    total = 2.5 * size_of(partial(drawing.start, plan.world, 0)) + _CELL_BYTES * block * columns
    for rule in rules:
        inner = rule.rule if isinstance(rule, Sparse) else rule
        each = size_of(partial(inner.init, plan.world.peers)) / plan.world.peers
        touched = plan.padded if isinstance(rule, Dense) else columns
        total += touched * (copies * each + _PERIOD_CELL_BYTES * PERIOD * inner.periodic)
        total += plan.padded * each * isinstance(rule, Sparse)
    return float(total * runs)


def require_room(plan: Plan, mesh: Mesh, block: int, rules: list[Rule], runs: int) -> None:
    needed = peak_bytes(plan, block, rules, runs) / mesh.size
    free = devices.free_bytes(mesh)
    if needed > free:
        each = f" on each of {mesh.size} devices" * (mesh.size > 1)
        raise InputError(
            f"this simulation needs about {needed / 1e9:,.1f} GB{each}, and {free / 1e9:,.1f} GB "
            "is free. Use fewer peers, rules or runs, a lower rank, or more devices."
        )


def _columns(plan: Plan) -> int:
    """The peers that a period touches."""
    return min(plan.padded, PERIOD * (plan.world._slots() or plan.padded))


def size_of(make: Callable[[], object]) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(jax.eval_shape(make)))
