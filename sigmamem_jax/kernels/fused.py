"""The CPU kernels in `fused.cc` and `moments.cc`, for JAX. SIGMAMEM_KERNEL=xla turns them off."""

import ctypes
import functools
import math
import os
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax.errors import InputError, excerpt

LANES = {"avx512": 16, "avx2": 8, "portable": 4}
_REPLAY = "sigmamem_replay"
_MOMENTS = "sigmamem_moments"


def instruction_sets() -> tuple[str, ...]:
    """Those that can be used here, the fastest first. None if it is off, absent or does not fit."""
    return _loaded()[0]


def obstacle() -> str | None:
    """Why the kernel cannot be used, and the remedy. None if it can, or if it was turned off."""
    return _loaded()[1]


def usable() -> str | None:
    """Return the instructions with which the CPU kernel runs, or None if XLA does the work."""
    found = instruction_sets()
    reason = obstacle()
    if found and len(jax.devices("cpu")) > 1:  # XLA would gather the state for a custom call
        reason = "JAX has several CPU devices, and the kernel cannot be split. Use one device"
    if reason and jax.default_backend() == "cpu":
        _warn_once(reason)
    return found[0] if found and not reason else None


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"The CPU kernel is not used, so replays are slower: {reason}. To go without it and "
        "without this warning, set SIGMAMEM_KERNEL=xla.",
        stacklevel=1,
    )


def or_xla(on_cpu: Callable[..., Any], by_xla: Callable[..., Any], *arrays: Array) -> Any:
    """Call a kernel on a CPU. Any other device, and every derivative, takes the XLA form."""

    @jax.custom_jvp
    def either(*arrays: Array) -> Any:
        return jax.lax.platform_dependent(*arrays, cpu=on_cpu, default=by_xla)

    either.defjvp(lambda arrays, tangents: jax.jvp(by_xla, arrays, tangents))
    return either(*arrays)


@functools.cache
def _loaded() -> tuple[tuple[str, ...], str | None]:
    setting = os.environ.get("SIGMAMEM_KERNEL") or "avx512"
    if setting not in (*LANES, "xla"):
        raise InputError(
            f"SIGMAMEM_KERNEL is {excerpt(setting)}. Unset it, or give xla or {', '.join(LANES)}."
        )
    if setting == "xla":
        return (), None
    built = find_spec("sigmamem_jax.kernels._fused")
    if not built:
        return (), "it was not built. Install a C++17 compiler, and then install sigmamem-jax again"
    try:
        library = ctypes.CDLL(built.origin)
        jax.devices("cpu")  # so that a handler that does not fit is refused now, and not later
        for name in (_REPLAY, _MOMENTS):
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[name]), "cpu")  # type: ignore[no-untyped-call]
    except (OSError, RuntimeError, AttributeError) as error:
        return (), (
            f"it does not load ({excerpt(str(error), 300)}). Build it for this jaxlib, by "
            "installing setuptools and then sigmamem-jax again with --no-build-isolation"
        )
    widest = min(library.sigmamem_widest_lanes(), LANES[setting])
    return tuple(name for name, lanes in LANES.items() if lanes <= widest), None


def replay(
    state: Float[Array, "horizons packed columns"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events planes peers"],
    decays: Float[Array, " horizons"],
    rates: Float[Array, " horizons"],
    instructions: str,
    bound: float = math.inf,
) -> tuple[Float[Array, "horizons packed columns"], Float[Array, "events horizons planes peers"]]:
    shapes = state.shape, (len(outcomes), len(state), *outcomes.shape[1:])
    results = [jax.ShapeDtypeStruct(shape, state.dtype) for shape in shapes]  # type: ignore[no-untyped-call]
    call = jax.ffi.ffi_call(
        _REPLAY, results, vmap_method="broadcast_all", input_output_aliases={0: 0}
    )
    settings: Any = {"lanes": LANES[instructions], "bound": np.float32(bound)}
    after, scores = call(state, directions, outcomes, decays, rates, **settings)
    return after, scores


def moments(
    weights: Float[Array, "events peers"],
    target: Float[Array, "events peers"],
    centres: Float[Array, "events signals"],
    *signals: Float[Array, "events peers"],
    instructions: str,
) -> tuple[Float[Array, "events terms terms"], Float[Array, "events terms"]]:
    terms = len(signals) + 1
    result = jax.ShapeDtypeStruct((len(weights), terms + 1, terms), weights.dtype)  # type: ignore[no-untyped-call]
    call = jax.ffi.ffi_call(_MOMENTS, result, vmap_method="broadcast_all")
    settings: Any = {"lanes": LANES[instructions]}
    sums = call(weights, target, centres, *signals, **settings)
    return sums[:, :-1], sums[:, -1]
