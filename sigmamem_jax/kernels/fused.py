"""The CPU kernel in `fused.cc`, as a JAX function. SIGMAMEM_KERNEL=xla turns it off."""

import ctypes
import functools
import math
import os
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax.errors import InputError, excerpt

LANES = {"avx512": 16, "avx2": 8, "portable": 4}
_TARGET = "sigmamem_replay"


def instruction_sets() -> tuple[str, ...]:
    """Those that can be used here, the fastest first. None if it is off, absent or does not fit."""
    return _loaded()[0]


def obstacle() -> str | None:
    """Why the kernel cannot be used, and the remedy. None if it can, or if it was turned off."""
    return _loaded()[1]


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
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library[_TARGET]), "cpu")  # type: ignore[no-untyped-call]
    except (OSError, RuntimeError) as error:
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
        _TARGET, results, vmap_method="broadcast_all", input_output_aliases={0: 0}
    )
    settings: Any = {"lanes": LANES[instructions], "bound": np.float32(bound)}
    after, scores = call(state, directions, outcomes, decays, rates, **settings)
    return after, scores
