"""One object's saves and loads, so that it never writes over another writer's work."""

import threading
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sigmamem_jax._base.folders import Folder, local
from sigmamem_jax.errors import excerpt
from sigmamem_jax.storage import snapshots
from sigmamem_jax.storage.snapshots import Format, Snapshot


class Checkpointer:
    def __init__(self, kind: Format) -> None:
        self._kind, self._saving = kind, threading.Lock()
        self._generations: dict[Path, str] = {}  # what each folder held when we last saw it

    def save(self, path: Folder, snapshot: Callable[[], Snapshot], overwrite: bool) -> None:
        folder = local(path).resolve()
        with snapshots.locked(folder, create=True), self._saving:
            known = self._generations.get(folder)
            self._generations[folder] = snapshots.save(
                folder, self._kind, snapshot(), overwrite, known
            )

    def load(self, path: Folder) -> Snapshot:
        with snapshots.locked(path):
            stored = snapshots.load(path, self._kind)
            self._generations[local(path).resolve()] = snapshots.current(path, self._kind).name
        return stored


def warn_of_differences(path: Folder, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """For `load_or_create`, whose arguments would otherwise be silently lost."""
    differences = [
        f"{name} {excerpt(stored[name], 200)}, not {excerpt(value, 200)}"
        for name, value in given.items()
        if value is not None and stored.get(name, value) != value
    ]
    if differences:
        warnings.warn(
            f"{path} keeps what it was saved with: {'; '.join(differences)}. Change these on the "
            "loaded object where it has a method for that, or name another folder.",
            stacklevel=3,
        )
