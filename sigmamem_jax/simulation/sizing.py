"""How large a block to draw, and whether the run will fit."""

import math
from collections.abc import Callable
from functools import partial

import jax

from sigmamem_jax.errors import InputError
from sigmamem_jax.policies.rule import PERIOD, Rule
from sigmamem_jax.runtime.sparse import Dense, Sparse
from sigmamem_jax.simulation import devices, drawing
from sigmamem_jax.simulation.drawing import CELL_BYTES, Plan
from sigmamem_jax.simulation.program import Program

_BLOCK_CELLS, _LONGEST_BLOCK = 1 << 21, 512
_CALL_CELLS, _LONGEST_CALL = 1 << 25, 8192  # about a second's work, between reports of progress

# From XLA's accounting of the compiled programs, rounded up.
_PERIOD_CELL_BYTES = 150  # for an event and a peer, in a rule that has periods
_COPIES = 3  # of a state, with what is computed from it


def block_size(plan: Plan, runs: int) -> int:
    size = _LONGEST_BLOCK
    while size > PERIOD and size * _columns(plan) * runs > _BLOCK_CELLS:
        size //= 2
    return size


def blocks_a_call(plan: Plan, runs: int, block: int, checkpoint_every: int) -> int:
    """So that the calls are of one length, and the last has little padding."""
    events = min(_CALL_CELLS // (_columns(plan) * runs), _LONGEST_CALL, checkpoint_every)
    total = math.ceil(plan.world.events / block)
    return math.ceil(total / math.ceil(total / max(events // block, 1)))


def peak_bytes(plan: Plan, block: int, rules: list[Rule], runs: int) -> float:
    """An estimate for all the devices together, from shapes alone."""
    columns = _columns(plan)
    total = 2.5 * size_of(partial(drawing.start, plan.world, 0)) + CELL_BYTES * block * columns
    for rule in rules:
        inner = rule.rule if isinstance(rule, Sparse) else rule
        each = size_of(partial(inner.init, plan.padded)) / plan.padded
        touched = plan.padded if isinstance(rule, Dense) else columns
        total += touched * (_COPIES * each + _PERIOD_CELL_BYTES * PERIOD * inner.periodic)
        total += plan.padded * each * isinstance(rule, Sparse)
    return float(total * runs)


def require_room(program: Program, rules: list[Rule], runs: int) -> None:
    needed = peak_bytes(program.plan, program.block, rules, runs) / program.mesh.size
    if needed > (free := devices.free_bytes(program.mesh)):
        each = f" on each of {program.mesh.size} devices" * (program.mesh.size > 1)
        raise InputError(
            f"this simulation needs about {needed / 1e9:,.1f} GB{each}, and {free / 1e9:,.1f} GB "
            "is free. Use fewer peers, rules or runs, a lower rank, or more devices."
        )


def _columns(plan: Plan) -> int:
    """The peers that a period touches."""
    return min(plan.padded, PERIOD * (plan.world._slots() or plan.padded))


def size_of(make: Callable[[], object]) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(jax.eval_shape(make)))
