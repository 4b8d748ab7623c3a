"""Many runs of one program, under `vmap`. A number in which they do not differ is held once."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from sigmamem_jax._base import pytrees
from sigmamem_jax.simulation.program import Carry, Inputs, Program

_LEVEL = "xla_backend_optimization_level"


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class Runs:
    """The leaves of every run's `Inputs`. Those with an axis have a row for each run."""

    leaves: list[Any]
    axes: tuple[int | None, ...]
    structure: Any

    @classmethod
    def of(cls, inputs: Sequence[Inputs]) -> "Runs":
        columns = list(zip(*map(jax.tree.leaves, inputs), strict=True))
        # The first column is the seeds'. It always has an axis, which tells the number of runs.
        axes = (0, *(0 if _differ(column) else None for column in columns[1:]))
        leaves = [
            column[0] if axis is None else np.stack(column)
            for column, axis in zip(columns, axes, strict=True)
        ]
        return cls(leaves, axes, jax.tree.structure(inputs[0]))

    def __len__(self) -> int:
        return len(self.leaves[0])

    def __getitem__(self, run: int) -> Inputs:
        pairs = zip(self.leaves, self.axes, strict=True)
        leaves = [leaf if axis is None else leaf[run] for leaf, axis in pairs]
        return jax.tree.unflatten(self.structure, leaves)  # type: ignore[no-any-return]

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` on each run's inputs and its row of each argument."""
        if len(self) == 1:
            # Under vmap, even for one run, every branch is taken and every product is batched.
            return pytrees.rows(function(self[0], *pytrees.rows(arguments, 0)), None)

        def one(leaves: list[Any], arguments: Any) -> Any:
            return function(jax.tree.unflatten(self.structure, leaves), *arguments)

        return jax.vmap(one, in_axes=(list(self.axes), 0))(self.leaves, arguments)

    def tree_flatten(self) -> tuple[list[Any], Any]:
        return self.leaves, (self.axes, self.structure)

    @classmethod
    def tree_unflatten(cls, fixed: Any, leaves: Any) -> "Runs":
        return cls(list(leaves), *fixed)


@partial(jax.jit, static_argnums=0)
def start(program: Program, runs: Runs) -> tuple[Any, Carry]:
    return runs.map(program.start)  # type: ignore[no-any-return]


def compiled_advance(
    program: Program, runs: Runs, pool: Any, carry: Carry
) -> tuple[jax.stages.Compiled, Callable[[Carry, int], Carry]]:
    """Compile `Program.advance` for all the runs. It consumes the carry that it is given."""
    structure = jax.tree.structure((runs, pool, carry))
    fixed = jax.tree.leaves((runs, pool))
    lowered = advance.lower(program, structure, fixed, jax.tree.leaves(carry), np.int32(0))
    compiled = lowered.compile(_options(program))  # JAX keeps it.
    return compiled, lambda carry, clock: compiled(fixed, jax.tree.leaves(carry), np.int32(clock))


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=3)
def advance(
    program: Program, structure: Any, fixed: list[Any], carried: list[Any], clock: Int[Array, ""]
) -> Carry:
    """It takes leaves, since lowering would otherwise fill a user's classes with placeholders."""
    runs, pool, carry = jax.tree.unflatten(structure, fixed + carried)
    return runs.map(partial(program.advance, clock=clock), pool, carry)  # type: ignore[no-any-return]


def _options(program: Program) -> Any:
    """On a CPU, the higher levels take a third longer to compile, and run no faster."""
    mesh = program.placing.mesh
    is_on_cpu = mesh is not None and mesh.devices.flat[0].platform == "cpu"
    is_set = _LEVEL in os.environ.get("XLA_FLAGS", "")
    return {_LEVEL: 1} if is_on_cpu and not is_set else None


def _differ(column: Sequence[Any]) -> bool:
    return any(leaf is not column[0] and not np.array_equal(leaf, column[0]) for leaf in column)
