"""Process-wide settings that suit a command, and that a library must leave alone."""

import os
import re
import socket
import sys
from contextlib import suppress
from typing import Any

from sigmamem_jax._base.folders import cache_folder
from sigmamem_jax.errors import InputError

_DESCRIPTORS = 10_000
_HEARTBEAT_SECONDS = 15  # without one for so long, a process is dead and the others stop


def prepare() -> None:
    """Call before jax is imported. The user's own settings win."""
    # By default JAX reserves 75% of a GPU, which would starve a model server beside it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        compiled = cache_folder() / "compiled"
        compiled.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError:
        return  # every run compiles afresh
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(compiled))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def allow_many_connections() -> None:
    """A chat takes two descriptors, so the usual limit of 1,024 would stop a busy proxy."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def compile_quickly() -> None:
    """For so little work that optimising its code would take longer than running it."""
    if "jax" not in sys.modules:  # Later it would reach only other programs.
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


def join(
    coordinator: str | None, processes: int | None, process_id: int | None, devices: int | None
) -> None:
    """Become one of several processes. It listens at the address given, and detects no cluster."""
    if coordinator is None or processes is None or process_id is None or devices is not None:
        raise InputError(
            "several processes need --coordinator, --processes and --process-id, and use every "
            "device. Give those three, and no --devices."
        )
    if not (re.fullmatch(r".+:\d{1,5}", coordinator) and 0 <= process_id < processes):
        raise InputError(
            "--coordinator must be HOST:PORT, and --process-id from 0 to below --processes."
        )
    import jax

    # Gloo prints to descriptor 1, where it would spoil the JSON.
    sys.stdout = os.fdopen(os.dup(1), "w", errors="backslashreplace")
    os.dup2(2, 1)
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        shutdown_timeout_seconds=_HEARTBEAT_SECONDS,
    )
    _take_own_gpu(processes, process_id)
    if jax.default_backend() == "cpu":
        # On jax 0.12, CPU processes hang in their collectives if the program comes from the cache.
        jax.config.update("jax_enable_compilation_cache", False)  # type: ignore[no-untyped-call]


def _take_own_gpu(processes: int, process_id: int) -> None:
    """Processes that would see the same GPUs take one each. A process that is alone takes all."""
    import jax
    from jax._src.distributed import global_state  # no public call exchanges before devices exist

    client: Any = global_state.client
    here = f"{socket.gethostname()} {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    client.key_value_set(f"sigmamem/host/{process_id}", here)
    wait = 1000 * _HEARTBEAT_SECONDS
    hosts = [client.blocking_key_value_get(f"sigmamem/host/{i}", wait) for i in range(processes)]
    if hosts.count(here) > 1 and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        for setting in ("jax_cuda_visible_devices", "jax_rocm_visible_devices"):
            jax.config.update(setting, str(hosts[:process_id].count(here)))  # type: ignore[no-untyped-call]


def leave() -> None:
    """Together, so that none waits at its exit, and times out, while process 0 writes results."""
    import jax

    jax.distributed.shutdown()  # type: ignore[no-untyped-call]
