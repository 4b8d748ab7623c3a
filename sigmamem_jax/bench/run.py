"""A benchmark of this device, as plain data."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from sigmamem_jax import competence
from sigmamem_jax._base import checks
from sigmamem_jax._base.progress import Listener, counter
from sigmamem_jax.bench import agreement, timing, workloads
from sigmamem_jax.bench.workloads import Size
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels import dispatch, packing
from sigmamem_jax.kernels.agreement import TOLERANCE
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.simulation import devices

HEADER = {"format": "benchmark", "version": 1}  # `saved.py` reads it.
PARTS = ("check", *workloads.NAMES)
_CHUNK_SIZES = [2**power for power in range(4, 12)]
_MOST_UNPACKED_PEERS = 64

Sizes = Mapping[str, Sequence[int]]  # for some of the fields of `Size`, the values to try


@in_32_bits
def run(
    parts: Sequence[str], sizes: Sizes, rounds: int, progress: Listener | None = None
) -> dict[str, Any]:
    """If `check` is the only part, every form of every kernel is checked."""
    unknown = [part for part in parts if part not in PARTS]
    if unknown:
        raise InputError(f"there is no part {excerpt(unknown[0])}. Choose from {', '.join(PARTS)}.")
    checks.count("rounds", rounds)
    work = [(name, size) for name in parts if name != "check" for size in _sizes(name, sizes)]
    advance = counter(progress, "bench", len(work) + 1)
    found = dict[str, Any]()
    errors = agreement.errors(thorough=not work) if "check" in parts else ()
    found["checks"] = [
        {"name": name, "error": error if np.isfinite(error) else None, "passed": error <= TOLERANCE}
        for name, error in errors
    ]
    advance(1)
    limits = timing.limits() if work else {}
    results = []
    for name, size in work:
        results.append(_timed(name, size, limits, rounds))
        advance(1)
    device = timing.device()
    for key in ("product_gflops", "gigabytes_per_second") if work else ():
        device[key] = float(np.median([result[f"device_{key}"] for result in results]))
    return HEADER | {"device": device, "results": results} | found


@in_32_bits
def tune(sizes: Sizes, rounds: int, progress: Listener | None = None) -> dict[str, Any]:
    """Replay's rate by default, and in each of XLA's chunked forms at each chunk size."""
    checks.count("rounds", rounds)
    every = _sizes("replay", sizes)
    results = []
    advance = counter(progress, "tune", len(every))
    for size in every:
        given = workloads.random_events(size.events, size.peers, size.rank)
        replay = partial(competence.replay, competence.init(size.peers, size.rank), *given)
        forms: list[Any] = ["chunked"] + ["unpacked"] * (size.peers <= _MOST_UNPACKED_PEERS)
        ways = itertools.product(forms, [n for n in _CHUNK_SIZES if n <= size.events])
        calls = {
            (form, chunk): partial(replay, workloads.LONG_DECAY, form=form, chunk_size=chunk)
            for form, chunk in [(None, None), *ways]
        }
        timing.interleaved(calls, 1)
        for (form, chunk), taken in timing.interleaved(calls, rounds).items():
            way = {"form": form, "chunk_size": chunk}
            way["backend"] = "xla" if form else dispatch.backend()
            rate = {"rate": size.events / float(np.median(taken)), "unit": "events/s"}
            results.append({"name": "replay"} | size._asdict() | way | rate)
        advance(1)
    return {"device": timing.device(), "results": results}


def _timed(name: str, size: Size, limits: dict[str, timing.Limit], rounds: int) -> dict[str, Any]:
    workload = workloads.make(name, size)
    timing.seconds(workload.call)
    calls = {name: workload.call} | {key: limit.call for key, limit in limits.items()}
    times = timing.interleaved(calls, rounds)
    taken = float(np.median(times[name]))
    spread = max(map(timing.spread, times.values()))
    flops, bandwidth = timing.rates(limits, times)
    return {
        "name": name,
        **size._asdict(),
        "rate": workload.units / taken,
        "rates": (workload.units / times[name]).tolist(),
        "noisy": spread > timing.NOISY if rounds >= timing.FEWEST_ROUNDS else None,
        "unit": f"{workload.unit}/s",
        "share_of_limit": workload.flops / taken / flops,
        "compile_seconds": workload.compile_seconds,
        "peak_megabytes": workload.peak_bytes / 1e6,
        "backend": workload.backend,
        "device_product_gflops": flops / 1e9,
        "device_gigabytes_per_second": bandwidth / 1e9,
    }


def _sizes(name: str, given: Sizes) -> list[Size]:
    """Each default size, with every combination of the given values. All are checked to fit."""
    for field, values in given.items():
        for value in values:
            checks.count(field, value, high=1024 if field == "rank" else 1 << 30)
    found = dict.fromkeys(
        Size(*values)
        for default in workloads.default_sizes(name)
        for values in itertools.product(
            *(given.get(k) or [v] for k, v in default._asdict().items())
        )
    )
    free = devices.free_bytes(devices.mesh_of(jax.local_devices()[:1]))
    for size in found if name not in workloads.SIMULATED else ():  # Those check their own.
        # The events and the state, each with its copies; training also keeps them for the gradient.
        floats = size.peers * (size.events + 2 * packing.packed_size(size.rank))
        needed = floats * (100 if name == "training" else 16)
        if needed > free:
            raise InputError(
                f"{name} at {size.peers:,} peers, rank {size.rank} and {size.events:,} events "
                f"needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. Give "
                "fewer --peers or --events, or choose other parts with --only."
            )
    return list(found)
