"""Where a rule's state lies among the devices, and which pool the rule is shown.

The peers are split evenly, so the pool is padded with peers that are never present. The built-in
rules pass over those. A user's rule may count its peers or go by their indices, so it is always
shown the true pool, and its state is padded only while it rests between two blocks.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array

from sigmamem_jax.policies.default.exploring import LARGE_POOL
from sigmamem_jax.policies.own import Own
from sigmamem_jax.policies.peer_axes import PeerAxes
from sigmamem_jax.policies.rule import Batch, Rule
from sigmamem_jax.runtime.sparse import Dense, Sparse
from sigmamem_jax.simulation import devices


@dataclass(frozen=True)
class Placing:
    mesh: Mesh | None  # None leaves every array where the caller has put it.
    peers: int
    padded: int

    def pool_of(self, rule: Rule) -> int:
        """How many peers this rule is shown."""
        inner = rule.rule if isinstance(rule, Sparse) else rule
        seems_large = self.peers <= LARGE_POOL < self.padded  # An explorer would act otherwise.
        return self.peers if isinstance(inner, Own | Dense) or seems_large else self.padded

    def shown(self, rule: Rule, batch: Batch) -> Batch:
        """The batch with a column for each peer of that pool."""
        peers = self.pool_of(rule)
        if peers == self.padded or batch.members is not None:
            return batch
        return batch.of_first(peers)

    def at_rest(self, rule: Rule, state: Any) -> Any:
        """The state with each array that runs over the peers split among the devices."""
        leaves, structure = jax.tree.flatten(state)
        peers = self.pool_of(rule)
        if self.mesh is None or self.mesh.size == 1:
            axes: list[int | None] = [None] * len(leaves)
        elif isinstance(rule, Own | Dense):
            axes = [_likely_peer_axis(leaf.shape, peers) for leaf in leaves]
        else:
            axes = PeerAxes(rule.init).axes
        pairs = zip(leaves, axes, strict=True)
        placed = [self._padded_and_split(leaf, axis, peers) for leaf, axis in pairs]
        return jax.tree.unflatten(structure, placed)

    def at_work(self, rule: Rule, state: Any) -> Any:
        """The inverse of `at_rest`: the state in the shapes that the rule gave it."""
        peers = self.pool_of(rule)
        if peers == self.padded:
            return state
        shapes = jax.eval_shape(lambda: rule.init(peers))
        return jax.tree.map(lambda leaf, like: leaf[*map(slice, like.shape)], state, shapes)

    def of_world(self, leaf: Array) -> Array:
        """A world's state is not padded, so it is split only if the pool divides evenly."""
        splits = leaf.shape[-1:] == (self.peers,) == (self.padded,)
        return self.split(leaf, leaf.ndim - 1 if splits else None)

    def whole(self, leaf: Array) -> Array:
        return self.split(leaf, None)

    def split(self, leaf: Array, axis: int | None) -> Array:
        return leaf if self.mesh is None else devices.split(self.mesh, leaf, axis)

    def _padded_and_split(self, leaf: Array, axis: int | None, peers: int) -> Array:
        if axis is not None and peers < self.padded:
            widths = [(0, 0)] * leaf.ndim
            widths[axis] = (0, leaf.shape[axis] // peers * (self.padded - peers))
            leaf = jnp.pad(leaf, widths, mode="edge")
        return self.split(leaf, axis)


def _likely_peer_axis(shape: tuple[int, ...], peers: int) -> int | None:
    """A user's `init` may fit one size of pool only, so the shape alone must tell.

    A wrong guess costs speed, and changes no result.
    """
    if peers in shape:
        return shape.index(peers)
    multiples = [axis for axis, size in enumerate(shape) if size and size % peers == 0]
    return multiples[-1] if multiples else None
