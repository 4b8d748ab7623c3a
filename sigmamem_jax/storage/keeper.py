"""One object's saves and loads, so that it never writes over another writer's work."""

import threading
from collections.abc import Callable
from pathlib import Path

from sigmamem_jax.storage import snapshots
from sigmamem_jax.storage.snapshots import Folder, Format, Snapshot


class Keeper:
    def __init__(self, kind: Format) -> None:
        self._kind, self._saving = kind, threading.Lock()
        self._generations: dict[Path, str] = {}  # what each folder held when we last saw it

    def save(self, path: Folder, snapshot: Callable[[], Snapshot], overwrite: bool) -> None:
        folder = Path(path).expanduser().resolve()
        with self._saving, snapshots.writing(folder), snapshots.locked(folder, create=True):
            if not overwrite and folder in self._generations:
                snapshots.require_unchanged(folder, self._kind, self._generations[folder])
            self._generations[folder] = snapshots.save(folder, self._kind, snapshot())

    def load(self, path: Folder) -> Snapshot:
        folder = Path(path).expanduser().resolve()
        with snapshots.locked(folder):
            stored = snapshots.load(path, self._kind)
            self._generations[folder] = snapshots.current(folder, self._kind).name
        return stored
