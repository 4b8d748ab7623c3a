"""A mesh with one axis, over which the peers are split, and how much memory it has."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from sigmamem_jax._base import checks

Devices = int | Sequence[Any] | Mesh | None

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def mesh_of(devices: Devices) -> Mesh:
    """Of so many devices, these ones, or by default all, on every host."""
    if isinstance(devices, Mesh):
        devices = list(devices.devices.flat)
    elif not isinstance(devices, Sequence):
        count = jax.device_count() if devices is None else devices
        checks.count("devices", count, high=jax.device_count())
        devices = jax.devices()[:count]
    return Mesh(np.array(devices), ("peers",))


def name_of(mesh: Mesh) -> str:
    return f"{mesh.size} × " * (mesh.size > 1) + str(mesh.devices.flat[0].device_kind)


def split(mesh: Mesh, array: Array, axis: int | None) -> Array:
    """With this axis split among the devices, or with None whole on each."""
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "peers")  # type: ignore[no-untyped-call]
    return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, spec))  # type: ignore[no-any-return, no-untyped-call]


def free_bytes(mesh: Mesh) -> float:
    """On each device. The CPU devices of a host share its memory."""
    local = mesh.local_devices
    stats = local[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return float(stats["bytes_limit"] - stats.get("bytes_in_use", 0))
    free = psutil.virtual_memory().available
    for limit in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()))
    return float(free / len(local))


def peak_bytes(program: jax.stages.Compiled) -> int:
    """Its inputs, outputs and temporaries on one device, by XLA's accounting."""
    sizes: Any = program.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return int(held + sizes.temp_size_in_bytes)
