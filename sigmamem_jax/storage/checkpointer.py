"""One object's saves, loads and journal, so that it never writes over another writer's work."""

import json
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import filelock

from sigmamem_jax._base.folders import Folder, local
from sigmamem_jax.errors import ConflictError, excerpt
from sigmamem_jax.storage import journal, snapshots
from sigmamem_jax.storage.journal import Entry, Journal
from sigmamem_jax.storage.snapshots import Format, Snapshot

_SERVER_LOCK = "sigmamem.server.lock"

Apply = Callable[[dict[str, Any]], object]


@dataclass
class Position:
    """What a folder held when the object last saw it."""

    generation: str
    journal: Journal | None  # the first version of a store had none
    saved: int = 0  # the last entry that the snapshot holds
    applied: int = 0  # the last that the object does
    restored: bool = False  # it is a backup, so ids may have been issued that it does not hold

    @property
    def takes_entries(self) -> bool:
        """If not, the first change is written as a snapshot, with a journal of today's kind."""
        current = self.journal is not None and self.journal.version == journal.VERSION
        return current and not self.restored


class Checkpointer:
    def __init__(self, kind: Format) -> None:
        self.kind = kind
        self.positions: dict[Path, Position] = {}
        self._saving = threading.Lock()
        self._served: Path | None = None

    def save(self, path: Folder, snapshot: Callable[[], Snapshot], overwrite: bool) -> None:
        """A snapshot whose details have no "applied" holds every entry that the object does."""
        folder = local(path).resolve()
        with snapshots.locked(folder, create=True), self._saving:
            if folder != self._served:
                require_unserved(folder)
            known = None if overwrite else self.positions.get(folder)
            old = known.journal if known and self._is_current(folder) else None
            if known and old and not self._served and old.after(known.applied):
                raise snapshots.conflict(folder, self.kind)
            details, arrays = snapshot()
            number = details.pop("applied", known.applied if known else 0)
            stored = Snapshot(details, arrays)
            replaces = known.generation if known else None
            if known and old and old.is_held:
                stored = _naming(stored, old, number)
                known.generation = snapshots.save(folder, self.kind, stored, known=replaces)
                known.saved = number
                old.trim(number)
            else:
                replies = old.replies(number) if old else []
                self.positions[folder] = begin_journal(
                    folder, self.kind, stored, number, replies, overwrite, replaces
                )

    def load(self, path: Folder) -> Snapshot:
        folder = local(path).resolve()
        with snapshots.locked(path):
            stored = snapshots.load(path, self.kind)
            generation = snapshots.current(path, self.kind).name
        name, number = stored.details.get("journal", ("", 0))
        version = stored.details.get("journal_version", 1)
        log = Journal(folder, name, version) if re.fullmatch("[0-9a-f]{16}", name) else None
        restored = stored.details.get("restored", False)
        self.positions[folder] = Position(generation, log, number, number, restored)
        return stored

    def position(self, path: Folder) -> Position:
        return self.positions[local(path).resolve()]

    def replay(self, path: Folder, apply: Apply, entries: Iterable[Entry] | None = None) -> None:
        """Apply these entries, or else those of the journal that the object does not hold yet."""
        at = self.position(path)
        if at.journal is None:
            return
        for entry in at.journal.read(at.applied) if entries is None else entries:
            try:
                with warnings.catch_warnings(action="ignore"):  # each was given at the time
                    apply(json.loads(entry.command))
            except MemoryError:
                raise  # that is no fault of the journal
            except Exception as error:
                raise at.journal.broken(at.applied, f"entry {entry.number}: {error}") from error
            at.applied = entry.number

    def _is_current(self, folder: Path) -> bool:
        return snapshots.is_current(folder, self.kind, self.positions[folder].generation)

    @contextmanager
    def serving(self, folder: Path) -> Iterator[None]:
        """Own the folder: until the block ends, every other writer is refused."""
        with ExitStack() as stack:
            with snapshots.writing(folder), snapshots.locked(folder):
                stack.enter_context(_server_lock(folder))
            self._served = folder
            stack.callback(setattr, self, "_served", None)
            yield


def begin_journal(
    folder: Path,
    kind: Format,
    stored: Snapshot,
    number: int,
    entries: Sequence[Entry],
    overwrite: bool = False,
    known: str | None = None,
) -> Position:
    """Save a snapshot that holds the entries up to `number`, with a new journal of `entries`.

    A new name means that no file of an earlier or a later state can be replayed onto this one.
    """
    with snapshots.writing(folder), snapshots.locked(folder, create=True):
        log = Journal.new(folder)
        named = _naming(stored, log, number)
        try:
            create = partial(log.create, number, entries)
            generation = snapshots.save(folder, kind, named, overwrite, known, create)
        except Exception:
            if not snapshots.names_journal(folder, kind, log.name):
                log.delete()
            raise
        for file in folder.glob(journal.PATTERN):
            if log.name not in file.name:
                file.unlink(missing_ok=True)
    return Position(generation, log, number, number)


def _naming(stored: Snapshot, log: Journal, number: int) -> Snapshot:
    named = {"journal": [log.name, number], "journal_version": log.version}
    return Snapshot(stored.details | named, stored.arrays)


def require_unserved(path: Folder) -> None:
    folder = local(path).resolve()
    if (folder / _SERVER_LOCK).exists():
        with snapshots.writing(folder), _server_lock(folder):
            pass


@contextmanager
def taking_turn(path: Folder, create: bool = False) -> Iterator[None]:
    """Wait for other writers. A server would never give way, so that is refused at once."""
    with snapshots.locked(path, create):
        require_unserved(path)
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
