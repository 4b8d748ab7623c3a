"""Every decision that the commands and the server have made, in a SQLite file in the store.

It is a record for people, and is never replayed. It is written just after the journal, and a row is
written again whenever its decision changes. Peers go by their serials, so a removed one stays.
"""

import datetime
import itertools
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sigmamem_jax.errors import InputError

NAME = "decisions.sqlite"
VERSION = 1
KEPT_DAYS = 30
KEPT_DECISIONS = 1_000_000
_PRUNE_SECONDS = 600

_SCHEMA = f"""
BEGIN;
CREATE TABLE decisions (
    id TEXT PRIMARY KEY, clock INTEGER, time REAL, task TEXT, available TEXT, shadow TEXT,
    overhead REAL
);
CREATE TABLE calls (
    id TEXT, serial INTEGER, peer TEXT, served INTEGER, propensity REAL, label REAL, source TEXT,
    judge_label REAL, cost REAL, seconds REAL, failure TEXT, PRIMARY KEY (id, serial)
) WITHOUT ROWID;
CREATE INDEX by_time ON decisions (time);
CREATE VIEW incoming (row) AS SELECT NULL;
CREATE TRIGGER receive INSTEAD OF INSERT ON incoming BEGIN
    INSERT OR REPLACE INTO decisions
    SELECT {", ".join(f"json_extract(NEW.row, '$[{n}]')" for n in range(7))};
    INSERT OR REPLACE INTO calls
    SELECT json_extract(NEW.row, '$[0]'),
        {", ".join(f"json_extract(value, '$[{n}]')" for n in range(10))}
    FROM json_each(NEW.row, '$[7]');
END;
PRAGMA user_version = {VERSION};
COMMIT;
"""
# The view lets one statement write any number of rows, so the thread waits for Python's lock once.
_WRITE = "INSERT INTO incoming SELECT value FROM json_each(?)"
_JOINED = "FROM decisions JOIN calls USING (id)"
_TOTALS = f"""
SELECT CAST((time - :start) / :step AS INTEGER) AS span, serial, peer, max(time), sum(served),
    count(label), total(label), count(label) FILTER (WHERE served),
    total(label) FILTER (WHERE served), count(failure), total(cost), count(seconds), total(seconds)
{_JOINED} WHERE time >= :start GROUP BY span, serial
"""


class Call(NamedTuple):
    """One peer's part in a decision."""

    serial: int
    peer: str
    served: bool
    propensity: float | None
    label: float | None
    source: str | None
    judge_label: float | None
    cost: float | None
    seconds: float | None
    failure: str | None


class Row(NamedTuple):
    id: str
    clock: int
    time: float
    task: str | None
    available: list[str]  # none if every peer was
    shadow: str | None
    overhead: float
    calls: list[Call]


class Totals(NamedTuple):
    """Of one peer, in one span of time."""

    span: int
    serial: int
    peer: str
    latest: float
    served: int
    labels: int
    right: float
    served_labels: int
    served_right: float
    failures: int
    cost: float
    timed: int
    seconds: float


class DecisionLog:
    """Only one writer may be at work at a time. Any thread may read."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self._held: sqlite3.Connection | None = None
        self._pruned = 0.0

    def write(self, rows: Iterable[Row]) -> None:
        with self._opened(writes=True) as database:
            # A task is stored as JSON, since a user's text may hold what UTF-8 cannot.
            plain = [row._replace(task=json.dumps(row.task)) for row in rows]
            database.execute(_WRITE, (json.dumps(plain),))
            if time.time() > self._pruned + _PRUNE_SECONDS:
                self._prune(database)

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """For a server. It never waits for the disk, since the journal can restore recent rows."""
        with self._explained():
            held = self._connect(writes=True)
            held.execute("PRAGMA journal_mode = WAL")
        self._held = held
        try:
            yield
        finally:
            self._held = None
            with self._explained(), closing(held):
                held.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def read(
        self, id: str | None = None, since: float | None = None, until: float | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield the decisions in the event format, oldest first."""
        if not self.path.exists():
            return
        which = "time >= :since AND time < :until" + " AND id = :id" * (id is not None)
        bounds = {"id": id, "since": max(since or 0, _oldest()), "until": until or float("inf")}
        with self._opened(writes=False) as database:
            found = database.execute(f"SELECT * {_JOINED} WHERE {which} ORDER BY time, id", bounds)
            for head, rows in itertools.groupby(found, lambda row: row[:7]):
                yield _event(Row(*head, [Call(*row[7:]) for row in rows]))  # type: ignore[call-arg]

    def totals(self, start: float, step: float) -> tuple[list[Totals], dict[int, float]]:
        """Return each peer's totals in each span since a time, and each span's overhead."""
        if not self.path.exists():
            return [], {}
        spans = {"start": start, "step": step}
        overhead = """SELECT CAST((time - :start) / :step AS INTEGER) AS span, total(overhead)
            FROM decisions WHERE time >= :start GROUP BY span"""
        with self._opened(writes=False) as database:
            database.execute("BEGIN")  # so that both are of one moment
            by_peer = [Totals(*row) for row in database.execute(_TOTALS, spans)]
            return by_peer, dict(database.execute(overhead, spans))

    def times(self, clocks: Iterable[int]) -> dict[int, float]:
        """Return the time of the latest decision at each of these clocks, if it is kept."""
        if not self.path.exists():
            return {}
        latest = "SELECT max(time) FROM decisions WHERE id > ?1 || '-' AND id < ?1 || '.'"
        with self._opened(writes=False) as database:
            found = {
                clock: database.execute(latest, (str(clock),)).fetchone()[0] for clock in clocks
            }
        return {clock: moment for clock, moment in found.items() if moment}

    def copy_to(self, folder: Path) -> None:
        """Leave any log that is there already, which may hold later decisions."""
        if self.path.exists() and not (folder / NAME).exists():
            with self._opened(writes=False) as database:
                database.execute("VACUUM INTO ?", (str(folder / NAME),))

    def _prune(self, database: sqlite3.Connection) -> None:
        newest_first = "SELECT time FROM decisions ORDER BY time DESC LIMIT 1 OFFSET ?"
        [last] = database.execute(newest_first, (KEPT_DECISIONS,)).fetchone() or [0]
        old = "FROM decisions WHERE time <= ?"
        bound = (max(last, _oldest()),)
        database.execute(f"DELETE FROM calls WHERE id IN (SELECT id {old})", bound)
        database.execute(f"DELETE {old}", bound)
        self._pruned = time.time()

    @contextmanager
    def _opened(self, writes: bool) -> Iterator[sqlite3.Connection]:
        with self._explained():
            if writes and self._held:
                yield self._held
                return
            with closing(self._connect(writes)) as database:
                yield database

    def _connect(self, writes: bool) -> sqlite3.Connection:
        database = sqlite3.connect(self.path, 30, isolation_level=None, check_same_thread=False)
        # A peer's name may hold a lone surrogate, which SQLite stores as it comes.
        database.text_factory = lambda stored: stored.decode(errors="surrogatepass")
        try:
            database.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")
            [version] = database.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise InputError(
                    f"{self.path}: its version is {version}, and this release reads up to version "
                    f"{VERSION}. Upgrade sigmamem-jax."
                )
            if writes and not version:
                database.executescript(_SCHEMA)
        except Exception:
            database.close()
            raise
        return database

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(
                f"{self.path}: cannot use the decision log ({error}). Free some space, or move "
                "that file away to begin a new log. The memory itself does not need it."
            ) from None


def _oldest() -> float:
    return time.time() - KEPT_DAYS * 86_400


def _event(row: Row) -> dict[str, Any]:
    peers: dict[str, Any] = {name: {"correct": None} for name in json.loads(row.available)}  # type: ignore[arg-type]
    for call in row.calls:
        fields = {name: getattr(call, name) for name in Call._fields[3:] if name != "label"}
        known = {name: value for name, value in fields.items() if value is not None}
        peers[call.peer] = {"correct": call.label} | known
    moment = datetime.datetime.fromtimestamp(row.time, datetime.UTC)
    served = next((call.peer for call in row.calls if call.served), None)
    event = {"id": row.id, "time": moment.isoformat(timespec="microseconds"), "served": served}
    event |= {"task": json.loads(row.task or "null") or "", "peers": peers}  # type: ignore[dict-item]
    extras = {"shadow": row.shadow, "overhead": row.overhead}
    return event | {name: value for name, value in extras.items() if value}
