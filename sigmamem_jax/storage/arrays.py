"""Named arrays in an Orbax checkpoint. jax and Orbax are imported only when one is touched."""

import logging
import re
import shutil
import sys
import tempfile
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
    from sigmamem_jax.storage import single_process

    with plainly_named(path.parent) as parent, one_error(), single_process.checkpointer() as writer:
        writer.save(parent / path.name, arrays)


def read(path: Path) -> Arrays:
    from sigmamem_jax.storage import single_process

    try:
        with _merged(path) as readable, single_process.checkpointer() as reader:
            return dict(reader.restore(readable))
    except Exception as error:  # Orbax raises a bare Exception for an array it cannot read
        raise InputError(
            f"{path}: the arrays cannot be read ({error}). Restore the folder from a copy."
        ) from None


@contextmanager
def plainly_named(folder: Path) -> Iterator[Path]:
    """The folder, or a link to it. Orbax reads signs such as [ and % as patterns and URLs."""
    folder = folder.absolute()
    if re.fullmatch(r"(?!/(gs|s3|az)/)[\w ./-]+", folder.as_posix().removeprefix(folder.drive)):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="sigmamem-") as scratch:
        link = Path(scratch, "folder")
        link.symlink_to(folder, target_is_directory=True)
        yield link


@contextmanager
def one_error() -> Iterator[None]:
    """A failed write as one OSError. Orbax would also print a traceback for each array."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    def unless_late_write(failure: Any) -> None:
        if str(failure.exc_value) != "Event loop is closed":
            hook(failure)

    logger = logging.getLogger("absl")
    hook = sys.unraisablehook
    logger.addFilter(is_news)
    sys.unraisablehook = unless_late_write
    try:
        yield
        sys.unraisablehook = hook  # after a failure it stays, as other writes are still failing
    except ValueError as error:  # which is how TensorStore reports a full disk
        raise OSError(re.sub(r" \[[a-z_ ]+='.*", "", str(error)).rpartition(": ")[2]) from None
    finally:
        logger.removeFilter(is_news)


@contextmanager
def _merged(path: Path) -> Iterator[Path]:
    """Version 0.1.0 left the index of the arrays in a subfolder, if the path had brackets."""
    if (path / "manifest.ocdbt").exists():
        with plainly_named(path) as plain:
            yield plain
        return
    with tempfile.TemporaryDirectory(prefix="sigmamem-") as scratch:
        for part in (path, path / "ocdbt.process_0"):
            shutil.copytree(part, scratch, dirs_exist_ok=True)
        yield Path(scratch)


def flatten(tree: Any, prefix: str) -> Arrays:
    """A copy of each leaf of a pytree, under its stored key."""
    import jax

    from sigmamem_jax.storage import keys

    leaves = map(np.array, jax.tree.leaves(tree))
    return dict(zip(keys.of_leaves(tree, prefix), leaves, strict=True))


def restore(template: Tree, arrays: Mapping[str, Shaped[np.ndarray, "..."]], prefix: str) -> Tree:
    """The inverse of `flatten`, for a template whose leaves have the right shapes."""
    import jax

    from sigmamem_jax.storage import keys

    def leaf(name: str, expected: Any) -> Any:
        if name not in arrays or arrays[name].shape != expected.shape:
            raise InputError(
                f"the saved array {name} is missing, or not of shape {expected.shape}. "
                "Restore the folder from a copy."
            )
        return np.asarray(arrays[name], expected.dtype)

    leaves, structure = jax.tree.flatten(template)
    return jax.tree.unflatten(structure, map(leaf, keys.of_leaves(template, prefix), leaves))  # type: ignore[no-any-return]
