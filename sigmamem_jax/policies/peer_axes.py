"""Which axes of a rule's state run over the peers, found by comparing pools of one and of two."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Shaped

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
        """On the host: the state whose peer i is this one's peer `sources[i]`."""

        def taken(leaf: Array, axis: int, one: tuple[int, ...]) -> Any:
            places = one[axis] * sources[:, None] + np.arange(one[axis])
            return np.asarray(leaf).take(places.ravel(), axis)

        return self.with_own(state, self._each(taken, self.own(state)))

    def own(self, state: Any) -> list[Array]:
        """The leaves that are not shared."""
        leaves = zip(jax.tree.leaves(state), self.axes, strict=True)
        return [leaf for leaf, axis in leaves if axis is not None]

    def with_own(self, state: Any, own: Sequence[ArrayLike]) -> Any:
        given, leaves = iter(own), zip(jax.tree.leaves(state), self.axes, strict=True)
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
