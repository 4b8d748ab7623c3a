"""Timing calls side by side, and measuring the device's own limits."""

import os
import platform
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from sigmamem_jax.kernels import dispatch, precision

Call = Callable[[], object]
Name = TypeVar("Name")

NOISY = 0.15  # a spread above this leaves a figure in doubt
FEWEST_ROUNDS = 3  # to tell the spread
_REST = 0.1  # seconds, for which the last call's threads may spin before they sleep
_SHORTEST = 0.02  # seconds; a shorter call is repeated


class Limit(NamedTuple):
    call: Call
    work: float  # flops or bytes


def seconds(call: Call) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())  # type: ignore[no-untyped-call]
    return time.perf_counter() - start


def interleaved(calls: Mapping[Name, Call], rounds: int) -> dict[Name, Float[np.ndarray, " n"]]:
    """Each call's time in each round. Taking turns spreads a noisy spell over all of them."""
    times: dict[Name, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(_REST)
            taken = [seconds(call)]
            while sum(taken) < _SHORTEST:
                taken.append(seconds(call))
            times[name].append(float(np.median(taken)))
    return {name: np.array(values) for name, values in times.items()}


def spread(values: Float[np.ndarray, " rounds"]) -> float:
    """Return the distance between the quartiles, as a share of the median."""
    low, middle, high = np.percentile(values, [25, 50, 75])
    return float((high - low) / middle)


def limits() -> dict[str, Limit]:
    """Square products in the precision that the kernels use, and a pass over a large array."""
    on_cpu = jax.default_backend() == "cpu"
    side, floats = (2048, 1 << 26) if on_cpu else (8192, 1 << 28)
    square = np.random.default_rng(0).random((side, side), np.float32)
    here = jax.device_put(square)
    negated = [jnp.ones(floats, jnp.float32)]
    negate = jax.jit(jnp.negative, donate_argnums=0)

    def one_pass() -> jax.Array:
        negated[0] = negate(negated[0])
        return negated[0]

    found = {"XLA": Limit(partial(jax.jit(precision.product), here, here), 2 * side**3)}
    if on_cpu:  # of a copy, since NumPy halves the work of some products of an array with itself
        found["BLAS"] = Limit(partial(np.matmul, square, square.copy()), 2 * side**3)
    found["memory"] = Limit(one_pass, 2 * 4 * floats)
    for limit in found.values():
        seconds(limit.call)
    return found


def rates(of: Mapping[str, Limit], times: Mapping[str, Any]) -> tuple[float, float]:
    """The faster product's flops a second, and the bytes read and written a second."""
    found = {name: limit.work / float(np.median(times[name])) for name, limit in of.items()}
    bandwidth = found.pop("memory")
    return max(found.values()), bandwidth


def device() -> dict[str, Any]:
    split = jax.default_backend() != "cpu" and precision.splits()
    return {
        "platform": jax.default_backend(),
        "kind": jax.local_devices()[0].device_kind,
        "cores": os.cpu_count(),
        "backend": dispatch.backend(),
        "products": "three bfloat16 passes" if split else "float32",
        "python": platform.python_version(),
        "jax": jax.__version__,
        "jaxlib": version("jaxlib"),
        "numpy": np.__version__,
        "sigmamem": version("sigmamem-jax"),
        "system": platform.platform(),
    }
