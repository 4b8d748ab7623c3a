"""Which axes of a rule's state run over the peers, found by comparing pools of one and of two."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Shaped

from sigmamem_jax.policies.tally import Tally

Rows = list[Shaped[Array, "peers ..."]]


class PeerAxes:
    """For the states that `init(peers)` gives. A leaf has one such axis, or is shared by all."""

    def __init__(self, init: Callable[[int], Any]) -> None:
        one, two = (jax.eval_shape(lambda peers=peers: init(peers)) for peers in (1, 2))
        self._of_one, self._structure = jax.tree.flatten(one)
        self.axes: list[int | None] = [
            next((axis for axis in range(a.ndim) if a.shape[axis] != b.shape[axis]), None)
            for a, b in zip(self._of_one, jax.tree.leaves(two), strict=True)
        ]

    def take(self, state: Any, sources: Int[np.ndarray, " taken"]) -> Any:
        """Return the state whose peer i is this one's peer `sources[i]`. It runs on the host."""

        def taken(leaf: Array, axis: int, one: tuple[int, ...]) -> Any:
            places = one[axis] * sources[:, None] + np.arange(one[axis])
            return np.asarray(leaf).take(places.ravel(), axis)

        return self.with_own(state, self._each(taken, self.own(state)))

    def own(self, state: Any) -> list[Array]:
        """Return the leaves that have a part for each peer."""
        leaves = zip(jax.tree.leaves(state), self.axes, strict=True)
        return [leaf for leaf, axis in leaves if axis is not None]

    def with_own(self, state: Any, own: Sequence[ArrayLike]) -> Any:
        given = iter(own)
        leaves = zip(jax.tree.leaves(state), self.axes, strict=True)
        return jax.tree.unflatten(
            self._structure, [s if a is None else next(given) for s, a in leaves]
        )

    def rows(self, state: Any) -> Rows:
        """Row p of each is what `own` would give for a pool of peer p alone."""

        def split(leaf: Array, axis: int, one: tuple[int, ...]) -> Array:
            return jnp.moveaxis(leaf.reshape(*one[:axis], -1, *one[axis:]), axis, 0)

        return self._each(split, self.own(state))

    def with_rows(self, state: Any, rows: Rows) -> Any:
        def joined(leaf: Array, axis: int, one: tuple[int, ...]) -> Array:
            return jnp.moveaxis(leaf, 0, axis).reshape(*one[:axis], -1, *one[axis + 1 :])

        return self.with_own(state, self._each(joined, rows))

    def _each(self, function: Callable[..., Any], own: list[Array]) -> list[Any]:
        pairs = zip(self.axes, self._of_one, strict=True)
        places = [(axis, one.shape) for axis, one in pairs if axis is not None]
        return [function(leaf, *place) for leaf, place in zip(own, places, strict=True)]


def regrouped(
    init: Callable[[int], Any], state: Any, sources: Int[np.ndarray, " peers"], peers: int
) -> Any:
    """Return a user's state for a new pool, whose peer i is the old pool's `sources[i]`.

    A source of −1 is a newcomer, who starts as `init` has it. An array may have several axes of
    peers. One whose length follows the pool in any other way has no layout that can be known.
    """

    def moved(old: Any, larger: Any, fresh: Any) -> Any:
        if isinstance(old, Tally):
            columns = np.where(sources[:, None] < 0, -2, 2 * sources[:, None]) + np.arange(2)
            packed = _moved(old.packed, fresh.packed, {2: columns.ravel()})
            return old._replace(packed=packed)
        axes = [axis for axis in range(old.ndim) if old.shape[axis] != larger.shape[axis]]
        if any((old.shape[axis], larger.shape[axis]) != (peers, peers + 1) for axis in axes):
            raise ValueError(f"with {peers} peers, its state has an array of shape {old.shape}")
        return _moved(old, fresh, dict.fromkeys(axes, sources))

    larger = jax.eval_shape(lambda: init(peers + 1))
    fresh = init(len(sources))
    return jax.tree.map(moved, state, larger, fresh, is_leaf=lambda x: isinstance(x, Tally))


def _moved(old: Array, fresh: Array, sources: dict[int, Int[np.ndarray, " size"]]) -> Array:
    """Take these indices along each axis, and fill in from `fresh` wherever one is negative."""
    is_kept = np.array(True)
    for axis, indices in sources.items():
        old = jnp.take(old, indices.clip(0), axis)
        is_kept = is_kept & np.expand_dims(indices >= 0, [a for a in range(old.ndim) if a != axis])
    return jnp.where(is_kept, old, fresh)
