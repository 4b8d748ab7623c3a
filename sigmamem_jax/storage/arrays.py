"""Named arrays in an Orbax checkpoint. jax and Orbax are imported only when one is touched."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Shaped

from sigmamem_jax.errors import InputError

Arrays = dict[str, Shaped[np.ndarray, "..."]]
Tree = TypeVar("Tree")


def write(path: Path, arrays: Arrays) -> None:
    """Host arrays record no device or sharding, so they restore on any. None may be empty."""
    import orbax.checkpoint as ocp

    with os_errors(), ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        checkpointer.save(path, arrays)


@contextmanager
def os_errors() -> Iterator[None]:
    """TensorStore reports a full disk as a ValueError."""
    try:
        yield
    except ValueError as error:
        raise OSError(str(error).split(" [")[0]) from error


def read(path: Path) -> Arrays:
    import orbax.checkpoint as ocp

    try:
        with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
            return dict(checkpointer.restore(path))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{path}: the arrays cannot be read ({error}). Restore the folder from a copy."
        ) from None


def flatten(tree: Any, prefix: str) -> Arrays:
    """A copy of each leaf of a pytree, named by its path, as in `prefix.field.0`."""
    import jax

    leaves = jax.tree.leaves_with_path(tree)
    return {_name(prefix, path): np.array(leaf) for path, leaf in leaves}


def restore(template: Tree, arrays: Mapping[str, Shaped[np.ndarray, "..."]], prefix: str) -> Tree:
    """The inverse of `flatten`, for a template whose leaves have the right shapes."""
    import jax

    def leaf(path: Any, expected: Any) -> Any:
        name = _name(prefix, path)
        if name not in arrays or arrays[name].shape != expected.shape:
            raise InputError(
                f"the saved array {name} is missing, or not of shape {expected.shape}. "
                "Restore the folder from a copy."
            )
        return np.asarray(arrays[name], expected.dtype)

    return jax.tree.map_with_path(leaf, template)  # type: ignore[no-any-return]


def _name(prefix: str, path: Any) -> str:
    import jax

    return f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}".rstrip(".")
