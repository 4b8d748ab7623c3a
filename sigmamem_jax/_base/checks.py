"""Checks of arguments, made on the host. Values that are being traced pass unchecked."""

import math
from numbers import Integral, Real

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from sigmamem_jax.errors import InputError, excerpt

_ON_THE_HOST = 1 << 20  # entries; more are checked where they are, in one pass


def count(name: str, value: object, low: int = 1, high: float = math.inf) -> None:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise InputError(f"{name} is {excerpt(value)}. Give a whole number {span}.")


def number(name: str, value: object, low: float, high: float, advice: str = "") -> None:
    if isinstance(value, jax.core.Tracer):
        return
    if not isinstance(value, Real | np.bool_ | np.ndarray | jax.Array) or (
        hasattr(value, "shape") and value.shape
    ):
        raise InputError(f"{name} is {excerpt(value)}. Give {_span(low, high)}{advice}.")
    within(name, float(value), low, high, advice)


def shape(name: str, value: ArrayLike, **axes: int | None) -> None:
    """The array has these axes; a size of None allows any."""
    found = np.shape(value)
    sizes = axes.values()
    if len(found) != len(axes) or any(
        s not in (None, f) for s, f in zip(sizes, found, strict=True)
    ):
        wanted = ", ".join(axis if s is None else f"{axis}={s}" for axis, s in axes.items())
        raise InputError(f"{name} has shape {found}. Give an array of shape [{wanted}].")


def outcomes(given: ArrayLike, values: bool = True, **axes: int | None) -> Array:
    """Outcomes as an array with these axes. Unless `values`, the caller checks their range."""
    array = jnp.asarray(given)
    if array.dtype == bool:
        raise InputError(
            "outcomes are true and false, and false would be read as 0, not observed. "
            "Give 2 * right - 1."
        )
    shape("outcomes", array, **axes)
    if values:
        within("outcomes", array, -1, 1, ", with 0 for not observed")
    return array


def within(name: str, value: ArrayLike, low: float, high: float, advice: str = "") -> None:
    """Every entry is finite and from `low` to `high`."""
    if isinstance(value, jax.core.Tracer) or not np.size(value):
        return
    if isinstance(value, jax.Array) and value.size > _ON_THE_HOST and -low == high < math.inf:
        excess = _excess(value, high)
        if not isinstance(excess, jax.core.Tracer) and not excess:
            return
    values = np.asarray(value)
    smallest = float(values.min())
    largest = float(values.max())
    if low <= smallest and largest <= high and math.isfinite(largest - smallest):
        return
    place = np.argwhere(~((values >= low) & (values <= high) & np.isfinite(values)))[0]
    where = f"{name}{place.tolist()}" if values.ndim else name
    raise InputError(f"{where} is {values[tuple(place)]:g}. Give {_span(low, high)}{advice}.")


@jax.jit
def _excess(values: Array, limit: float) -> Array:
    """0 only if all are within ± this. It is a sum, since XLA's maximum on a CPU can lose a NaN."""
    return jnp.sum(jnp.maximum(jnp.abs(values) - limit, 0) + (values - values))


def _span(low: float, high: float) -> str:
    if high < math.inf:
        return f"a number from {low:g} to {high:g}"
    return "a finite number" + ("" if low == -math.inf else f" of at least {low:g}")
