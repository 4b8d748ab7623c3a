"""One object's saves, loads and journal, so that it never writes over another writer's work."""

import json
import re
import secrets
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from sigmamem_jax._base.folders import Folder, local
from sigmamem_jax.errors import ConflictError, InputError, excerpt
from sigmamem_jax.storage import journal, snapshots
from sigmamem_jax.storage.journal import Journal
from sigmamem_jax.storage.snapshots import Format, Snapshot

_SERVER_LOCK = "sigmamem.server.lock"


@dataclass
class Position:
    """What a folder held when the object last saw it."""

    generation: str
    journal: Journal | None  # version 1 had none
    saved: int = 0  # the last entry that the snapshot holds
    applied: int = 0  # the last that the object does


class Checkpointer:
    def __init__(self, kind: Format) -> None:
        self.kind, self._saving = kind, threading.Lock()
        self.positions: dict[Path, Position] = {}
        self._served: Path | None = None

    def save(self, path: Folder, snapshot: Callable[[], Snapshot], overwrite: bool) -> None:
        """A snapshot whose details have no "applied" holds every entry that the object does."""
        folder = local(path).resolve()
        with snapshots.locked(folder, create=True), self._saving:
            self.require_unserved(folder)
            known = self.positions.get(folder)
            behind = (
                known and not self._served and known.journal and known.journal.after(known.applied)
            )
            if behind and not overwrite:
                raise snapshots.conflict(folder, self.kind)
            log = known.journal if known and not overwrite else None
            details, arrays = snapshot()
            number = details.pop("applied", known.applied if known else 0) if log else 0
            log = log or Journal(folder, secrets.token_hex(8))
            stored = Snapshot(details | {"journal": [log.name, number]}, arrays)
            generation = snapshots.save(
                folder, self.kind, stored, overwrite, known.generation if known else None
            )
            if known and known.journal is log:
                known.generation, known.saved = generation, number
                log.trim(number)
            else:
                self.positions[folder] = Position(generation, log)
            for file in folder.glob(journal.PATTERN):
                if log.name not in file.name:
                    file.unlink(missing_ok=True)

    def load(self, path: Folder) -> Snapshot:
        folder = local(path).resolve()
        with snapshots.locked(path):
            stored = snapshots.load(path, self.kind)
            name, number = stored.details.get("journal", ("", 0))
            log = Journal(folder, name) if re.fullmatch("[0-9a-f]{16}", name) else None
            generation = snapshots.current(path, self.kind).name
        self.positions[folder] = Position(generation, log, number, number)
        return stored

    def replay(self, path: Folder, apply: Callable[[dict[str, Any]], object]) -> None:
        """Apply the journal's entries that the object does not hold yet."""
        at = self.positions[local(path).resolve()]
        if at.journal is None:
            return
        for entry in at.journal.after(at.applied):
            try:
                if entry.number != at.applied + 1:
                    raise InputError("the one before it is missing")
                with warnings.catch_warnings(action="ignore"):  # each was given at the time
                    apply(json.loads(entry.command))
            except (ValueError, LookupError, TypeError) as error:
                raise at.journal.damaged(f"entry {entry.number}: {error}") from None
            at.applied = entry.number

    def require_unserved(self, folder: Path) -> None:
        if folder != self._served and (folder / _SERVER_LOCK).exists():
            with _server_lock(folder):
                pass

    @contextmanager
    def serving(self, folder: Path) -> Iterator[None]:
        """Own the folder: until the block ends, every other writer is refused."""
        with ExitStack() as stack:
            with snapshots.writing(folder), snapshots.locked(folder):
                stack.enter_context(_server_lock(folder))
            self._served = folder
            stack.callback(setattr, self, "_served", None)
            yield


def _server_lock(folder: Path) -> Any:
    try:
        return filelock.FileLock(folder / _SERVER_LOCK, thread_local=False).acquire(timeout=0)
    except filelock.Timeout:
        raise ConflictError(
            f"{folder}: a server owns this store. Send it the request, or stop it first."
        ) from None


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
