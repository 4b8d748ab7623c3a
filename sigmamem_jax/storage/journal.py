"""The commands that a store has taken since its snapshot, in a SQLite file beside that.

A snapshot names its journal and the last entry that it holds, so no other file is ever replayed.
"""

import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from sigmamem_jax.errors import InputError, NotWrittenError

PATTERN = "journal-????????????????.sqlite*"
KEPT_REPLIES = 10_000  # a request with a key is recognised until so many commands have followed it

_VERSION = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS entries (number INTEGER PRIMARY KEY, command TEXT, key TEXT, reply TEXT);
PRAGMA user_version = {_VERSION};
"""
# One statement, since each makes this thread wait for Python's lock while a server is busy.
_COLUMNS = ", ".join(f"json_extract(value, '$[{column}]')" for column in range(4))
_APPEND = f"INSERT OR REPLACE INTO entries SELECT {_COLUMNS} FROM json_each(?)"


class Entry(NamedTuple):
    number: int  # from 1
    command: str  # JSON
    key: str | None = None  # of a request that may be retried, and
    reply: str | None = None  # what it was answered with


class Journal:
    """The caller keeps other writers out. Reading never makes the file."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name, self.path = name, folder / f"journal-{name}.sqlite"
        self._held: sqlite3.Connection | None = None
        self._lock = threading.Lock()  # a server appends and trims from different threads

    def after(self, number: int) -> list[Entry]:
        if not self.path.exists():
            return []
        try:
            with self._connected() as database:
                if (version := database.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
                    raise sqlite3.Error(f"its version is {version}, which needs a newer release")
                query = "SELECT * FROM entries WHERE number > ? ORDER BY number"
                return (
                    [Entry(*row) for row in database.execute(query, (number,))] if version else []
                )
        except sqlite3.Error as error:
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self.path}: cannot replay it ({cause}). Restore the folder from a copy, or move "
            "this file away to open the store as it was at its last snapshot."
        )

    def append(self, entries: Sequence[Entry]) -> None:
        """All or none. They are on the disk when it returns."""
        with self._writing() as database:
            database.execute(_APPEND, (json.dumps(entries),))

    def trim(self, number: int) -> None:
        """Drop what a snapshot now holds, but for the replies that a retry may still need."""
        if self.path.exists():
            with suppress(NotWrittenError), self._writing() as database:
                old = "DELETE FROM entries WHERE number <= ? AND (key IS NULL OR number <= ?)"
                database.execute(old, (number, number - KEPT_REPLIES))
                database.execute("UPDATE entries SET command = '' WHERE number <= ?", (number,))

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """For a server. A commit then takes one flush, by SQLite's write-ahead log."""
        with self._writing():
            self._held = self._connect()
        self._held.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {1 << 23}"
        )
        try:
            yield
        finally:
            with suppress(sqlite3.Error):  # so that a read-only copy of the folder opens
                self._held.execute("PRAGMA journal_mode = DELETE")
            self._held.close()
            self._held = None

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(
            self.path, timeout=30, isolation_level=None, check_same_thread=False
        )
        database.execute("PRAGMA synchronous = EXTRA")
        return database

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with nullcontext(self._held) if self._held else closing(self._connect()) as database:
            yield database

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connected() as database:
                if not (self._held or database.execute("PRAGMA user_version").fetchone()[0]):
                    database.executescript(_SCHEMA)
                yield database
        except sqlite3.Error as error:
            raise NotWrittenError(
                f"{self.path}: cannot write there ({error}). What was acknowledged is intact. Free "
                "some space, and try again."
            ) from None
