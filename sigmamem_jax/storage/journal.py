"""The commands that a store has taken since its snapshot, in a SQLite file beside that.

A snapshot names its journal and the last entry that it holds, so no other file is ever replayed.
The file is made before the snapshot that names it, so a missing one is never taken for an empty
one. Each entry has a checksum, and the table `head` has the number of the last, so an entry that
was edited or deleted is noticed. Version 1 had none of these, and is only ever read.
"""

import hashlib
import json
import secrets
import shlex
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, Self

from sigmamem_jax.errors import InputError, NotWrittenError

PATTERN = "journal-????????????????.sqlite*"
KEPT_REPLIES = 10_000  # a request with a key is recognised until so many commands have followed it

VERSION = 2
_SCHEMA = f"""
BEGIN;
CREATE TABLE entries (
    number INTEGER PRIMARY KEY, command TEXT, key TEXT, reply TEXT, checksum TEXT
);
CREATE TABLE head (last INTEGER);
CREATE TRIGGER advance AFTER INSERT ON entries BEGIN
    UPDATE head SET last = max(last, NEW.number);
END;
PRAGMA user_version = {VERSION};
"""
# One statement, since each makes this thread wait for Python's lock while a server is busy.
_COLUMNS = ", ".join(f"json_extract(value, '$[{column}]')" for column in range(5))
_APPEND = f"INSERT OR REPLACE INTO entries SELECT {_COLUMNS} FROM json_each(?)"
# These errors are about the file's surroundings, and say nothing of what it holds.
_NO_ACCESS = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_READONLY")


class Entry(NamedTuple):
    number: int  # from 1
    command: str  # JSON, or empty if a snapshot holds it
    key: str | None = None  # of a request that may be retried, and
    reply: str | None = None  # what it was answered with


class BrokenJournalError(InputError):
    """The journal can be replayed up to the entry `sound`, and no further."""

    sound: int
    cause: str


class Journal:
    """The caller keeps other writers out."""

    def __init__(self, folder: Path, name: str, version: int = VERSION) -> None:
        self.name = name
        self.version = version
        self.path = folder / f"journal-{name}.sqlite"
        self._held: sqlite3.Connection | None = None
        self._inode = 0  # of the file that is held open
        self._lock = threading.Lock()  # a server appends and trims from different threads

    @classmethod
    def new(cls, folder: Path) -> Self:
        """One with a name of its own, and no file until `create`."""
        return cls(folder, secrets.token_hex(8))

    def create(self, number: int, entries: Sequence[Entry]) -> None:
        """Make the file, for a snapshot that holds the entries up to `number`."""
        self.path.touch()
        with self._writing() as database:
            database.executescript(_SCHEMA)
            database.execute("INSERT INTO head VALUES (?)", (number,))
            database.execute(_APPEND, (self._rows(entries),))
            database.execute("COMMIT")

    def delete(self) -> None:
        for file in self.path.parent.glob(f"{self.path.name}*"):
            file.unlink(missing_ok=True)

    # Reading

    def read(self, number: int) -> Iterator[Entry]:
        """Yield each entry after this one, and raise at the first that is not as it was written."""
        if not self.path.exists():
            if self.version > 1:
                raise self.broken(number, "the file is missing")
            return
        try:
            with closing(self._connect()) as database:
                database.execute("BEGIN")  # so that the head and the entries are of one moment
                last = self._last(database, number)
                for row in self._select(database, number) if last is not None else ():
                    entry = Entry(*row[:4])
                    if entry.number != number + 1:
                        raise self.broken(number, f"entry {number + 1} is missing")
                    if self.version > 1 and row[-1] != self._checksum(entry):
                        raise self.broken(number, f"entry {entry.number} has been altered")
                    yield entry
                    number = entry.number
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith(_NO_ACCESS):
                raise InputError(
                    f"{self.path}: cannot read it ({error}). Check that you may read and write "
                    "the folder, and that it is on a local disk."
                ) from None
            raise self.broken(number, str(error)) from None
        if self.version > 1 and number != last:
            raise self.broken(number, f"it ends at entry {number}, and its head says {last}")

    def after(self, number: int) -> list[Entry]:
        return list(self.read(number))

    def unchecked(self, number: int) -> list[Entry]:
        """As many entries after this one as can be read at all, sound or not."""
        entries = []
        with suppress(sqlite3.Error), closing(self._connect()) as database:
            for row in self._select(database, number):
                entries.append(Entry(*row[:4]))
        return entries

    def replies(self, number: int) -> list[Entry]:
        """The entries up to this one whose replies a retry may still need, without commands."""
        recent = self.unchecked(number - KEPT_REPLIES)
        return [
            entry._replace(command="")
            for entry in recent
            if entry.number <= number and isinstance(entry.key, str)
        ]

    def broken(self, sound: int, cause: str) -> BrokenJournalError:
        error = BrokenJournalError(
            f"{self.path}: cannot replay it ({cause}). Restore the store from a backup, or keep "
            f"all that comes before the fault by running: sigmamem recover "
            f"{shlex.quote(str(self.path.parent))}"
        )
        error.sound = sound
        error.cause = cause
        return error

    def _last(self, database: sqlite3.Connection, number: int) -> int | None:
        """The number of the last entry written, or None if a version 1 file never took any."""
        [version] = database.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise InputError(
                f"{self.path}: its version is {version}, and this release reads up to version "
                f"{VERSION}. Upgrade sigmamem-jax."
            )
        if self.version == 1:
            return number if version else None
        head = version == VERSION and database.execute("SELECT last FROM head").fetchone()
        if not head:
            raise self.broken(number, "the file has been emptied")
        return head[0]  # type: ignore[no-any-return]

    @staticmethod
    def _select(database: sqlite3.Connection, number: int) -> sqlite3.Cursor:
        return database.execute("SELECT * FROM entries WHERE number > ? ORDER BY number", (number,))

    # Writing

    def append(self, entries: Sequence[Entry]) -> None:
        """All or none. They are on the disk when it returns."""
        with self._writing() as database:
            database.execute(_APPEND, (self._rows(entries),))

    def trim(self, number: int) -> None:
        """Drop what a snapshot now holds, but for the replies that a retry may still need."""
        with suppress(NotWrittenError), self._writing() as database:
            old = "DELETE FROM entries WHERE number <= ? AND (key IS NULL OR number <= ?)"
            database.execute(old, (number, number - KEPT_REPLIES))
            database.execute("UPDATE entries SET command = '' WHERE number <= ?", (number,))

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """For a server. A commit then takes one flush, by SQLite's write-ahead log."""
        with self._writing():
            held = self._connect()
            held.executescript(f"PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {1 << 23}")
        self._inode = self.path.stat().st_ino
        self._held = held
        try:
            yield
        finally:
            # Without its log, a read-only copy of the folder opens. SQLite deletes the log by its
            # path, and after a move that may be another store's.
            if not self.has_moved():
                with suppress(sqlite3.Error):
                    held.execute("PRAGMA journal_mode = DELETE")
            held.close()
            self._held = None

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def has_moved(self) -> bool:
        """Whether the file that is held open is no longer at its path."""
        try:
            return self.path.stat().st_ino != self._inode
        except OSError:
            return True

    def _rows(self, entries: Sequence[Entry]) -> str:
        return json.dumps([(*entry, self._checksum(entry)) for entry in entries])

    def _checksum(self, entry: Entry) -> str:
        text = "\n".join(map(str, (self.name, *entry)))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _connect(self) -> sqlite3.Connection:
        """It never makes the file."""
        address = f"{self.path.absolute().as_uri()}?mode=rw"
        database = sqlite3.connect(
            address, timeout=30, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            # On macOS, only a full flush reaches the disk itself.
            database.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
        except sqlite3.Error:
            database.close()
            raise
        return database

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with (
                self._lock,
                nullcontext(self._held) if self._held else closing(self._connect()) as database,
            ):
                yield database
        except sqlite3.Error as error:
            raise NotWrittenError(
                f"{self.path}: cannot write there ({error}). What was acknowledged is intact. Free "
                "some space, and try again."
            ) from None
