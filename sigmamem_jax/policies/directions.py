"""From a task's principal coordinates to its direction, and from one basis to the next.

`whitening` runs from 0, which leaves the coordinates alone, to 1, which gives each the same
variance. In between, the few largest components no longer drown the finer distinctions.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

_VARIANCE_FLOOR = 0.01  # of the largest, so that whitening does not blow up rounding noise


class Tasks(NamedTuple):
    """The tasks of a batch, or the task of one event.

    Attributes:
        coordinates: on the principal components of earlier tasks, largest first, or as a head or
            a world gives them. A rule of your own gets 256, of which those that do not exist are 0.
        variances: of each coordinate.
    """

    coordinates: Float[Array, "*events components"]
    variances: Float[Array, "*events components"]
    familiarity: Float[Array, "*events"] | None = None  # 0 for one that is like no earlier task

    def directions(self, rank: int, whitening: float = 0.0) -> Float[Array, "*events rank"]:
        """Each task as a unit vector, or as zeros if nothing is known of it.

        Args:
            rank: how many of the leading coordinates to keep.
            whitening: from 0, which leaves them alone, to 1, which gives them equal variances.
        """
        leading = self.coordinates[..., :rank] * scales(self.variances[..., :rank], whitening)
        squared = jnp.sum(leading**2, axis=-1, keepdims=True)
        return jnp.where(squared > 1e-12, leading / jnp.sqrt(jnp.maximum(squared, 1e-12)), 0)

    def discounted(
        self, values: Float[Array, "*events columns"]
    ) -> Float[Array, "*events columns"]:
        return values if self.familiarity is None else values * self.familiarity[..., None]


def padded(values: Float[ArrayLike, "..."], size: int, axes: int = 1) -> Float[Array, "..."]:
    """With zeros after the last components, up to this size."""
    shape = jnp.shape(values)
    widths = [(0, max(size - n, 0) * (i >= len(shape) - axes)) for i, n in enumerate(shape)]
    return jnp.pad(values, widths)


class Change(NamedTuple):
    """A refit of the basis: a task's new coordinates are rotation @ old + shift."""

    rotation: Float[ArrayLike, "components components"]
    shift: Float[ArrayLike, " components"]  # because the mean moved
    old_variances: Float[ArrayLike, " components"]
    new_variances: Float[ArrayLike, " components"]

    def leading(self, rank: int) -> Float[Array, "rank rank"]:
        return jnp.asarray(self.rotation)[:rank, :rank]

    def of_anchored(
        self, rank: int, anchor: float, whitening: float
    ) -> Float[Array, "anchored anchored"]:
        """The map from old anchored directions to new ones, exact for a task of typical length.

        The constant coordinate makes the shift linear. Before the first fit there is no typical
        length, and only the constant is kept.
        """
        shift, old, new = (jnp.asarray(vector)[:rank] for vector in self[1:])
        before, after = scales(old, whitening), scales(new, whitening)
        linear, shift = after[:, None] * self.leading(rank), after * shift
        squared = jnp.sum(linear**2 * old[None]) + jnp.sum(shift**2)
        to_unit = jnp.where((old[0] > 0) & (squared > 0), jax.lax.rsqrt(squared), 0)
        from_unit = jnp.sqrt(jnp.sum(before**2 * old)) / before
        transform = jnp.eye(rank + 1, dtype=linear.dtype)
        transform = transform.at[1:, 1:].set(to_unit * linear * from_unit[None])
        return transform.at[1:, 0].set(to_unit * shift / anchor) if anchor else transform


def anchored(
    directions: Float[Array, "events rank"], anchor: float
) -> Float[Array, "events anchored"]:
    """Directions with a constant first coordinate.

    A score cannot tell φ from −φ, though after centring those are the least alike of tasks. The
    constant parts them, and keeps an empty task from having no direction at all.
    """
    constant = jnp.full((len(directions), 1), anchor, directions.dtype)
    return jnp.concatenate([constant, directions], axis=1) / math.hypot(1, anchor)


def scales(
    variances: Float[Array, "*events rank"], whitening: float
) -> Float[Array, "*events rank"]:
    relative = variances / jnp.maximum(variances[..., :1], 1e-30)
    return jnp.power(relative + _VARIANCE_FLOOR, -whitening / 2)
