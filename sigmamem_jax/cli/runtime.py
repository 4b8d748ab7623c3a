"""Process-wide settings that suit a command, and that a library must leave alone."""

import os

from sigmamem_jax.folders import cache_folder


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
