"""From a task's principal coordinates to its direction, and from one basis to the next.

`whitening` runs from 0, which leaves the coordinates alone, to 1, which gives each the same
variance. In between, the few largest components no longer drown the finer distinctions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from sigmamem_jax._base.captured import Scalar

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

    def directions(self, rank: int, whitening: Scalar = 0.0) -> Float[Array, "*events rank"]:
        """Return each task as a unit vector, or as zeros if nothing is known of it.

        Args:
            rank: how many of the leading coordinates to keep.
            whitening: from 0, which leaves them alone, to 1, which gives them equal variances.
        """
        coordinates = _leading(self.coordinates, rank)
        leading = coordinates * scales(_leading(self.variances, rank), whitening)
        squared = jnp.sum(leading**2, axis=-1, keepdims=True)
        return jnp.where(squared > 1e-12, leading / jnp.sqrt(jnp.maximum(squared, 1e-12)), 0)

    def discounted(
        self, values: Float[Array, "*events columns"]
    ) -> Float[Array, "*events columns"]:
        """Shrink the values of a task that is unlike the earlier ones."""
        return values if self.familiarity is None else values * self.familiarity[..., None]


def padded(values: Float[ArrayLike, "..."], size: int, axes: int = 1) -> Float[Array, "..."]:
    """Add zeros after the last components, up to this size, on so many of the last axes."""
    shape = jnp.shape(values)
    widths = [(0, max(size - n, 0) * (i >= len(shape) - axes)) for i, n in enumerate(shape)]
    return jnp.pad(values, widths)


def _leading(values: Float[ArrayLike, "..."], rank: int) -> Float[Array, "... rank"]:
    """Keep so many components. Those that do not exist are 0."""
    kept = jnp.asarray(values)[..., :rank]
    return kept if kept.shape[-1] == rank else padded(kept, rank)


class Change(NamedTuple):
    """A refit of the basis: a task's new coordinates are rotation @ old + shift."""

    rotation: Float[ArrayLike, "components components"]
    shift: Float[ArrayLike, " components"]  # because the mean moved
    old_variances: Float[ArrayLike, " components"]
    new_variances: Float[ArrayLike, " components"]

    def leading(self, rank: int) -> Float[Array, "rank rank"]:
        return padded(jnp.asarray(self.rotation)[:rank, :rank], rank, axes=2)

    def of_anchored(
        self, rank: int, anchor: Scalar, whitening: Scalar
    ) -> Float[Array, "anchored anchored"]:
        """Return the map from old anchored directions to new ones.

        It is exact for a task of typical length. The constant coordinate makes the shift linear.
        Before the first fit there is no typical length, and only the constant is kept.
        """
        old = _leading(self.old_variances, rank)
        before = scales(old, whitening)
        after = scales(_leading(self.new_variances, rank), whitening)
        linear = after[:, None] * self.leading(rank)
        shift = after * _leading(self.shift, rank)
        squared = jnp.sum(linear**2 * old[None]) + jnp.sum(shift**2)
        # Each `where` also guards an argument, so that no gradient is NaN.
        is_fitted = (old[0] > 0) & (squared > 0)
        to_unit = jnp.where(is_fitted, jax.lax.rsqrt(jnp.where(is_fitted, squared, 1)), 0)
        from_unit = jnp.sqrt(jnp.where(is_fitted, jnp.sum(before**2 * old), 1)) / before
        is_anchored = jnp.not_equal(anchor, 0)
        moved = jnp.where(is_anchored, to_unit * shift / jnp.where(is_anchored, anchor, 1), 0)
        transform = jnp.eye(rank + 1, dtype=linear.dtype)
        transform = transform.at[1:, 1:].set(to_unit * linear * from_unit[None])
        return transform.at[1:, 0].set(moved)


def anchored(
    directions: Float[Array, "events rank"], anchor: Scalar
) -> Float[Array, "events anchored"]:
    """Give the directions a constant first coordinate, and keep their length of 1.

    A score cannot tell φ from −φ, though after centring those are the least alike of tasks. The
    constant parts them, and keeps an empty task from having no direction at all.
    """
    constant = jnp.full((len(directions), 1), anchor, directions.dtype)
    return jnp.concatenate([constant, directions], axis=1) / jnp.sqrt(1 + anchor**2)


def scales(
    variances: Float[Array, "*events rank"], whitening: Scalar
) -> Float[Array, "*events rank"]:
    relative = variances / jnp.maximum(variances[..., :1], 1e-30)
    return jnp.power(relative + _VARIANCE_FLOOR, -0.5 * whitening)
