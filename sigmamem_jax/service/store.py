"""A store with its journal. Each request is applied at once, and acknowledged after `commit`."""

import hashlib
import itertools
import json
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from sigmamem_jax._base.folders import Folder, local
from sigmamem_jax.briefing import commands as briefing_commands
from sigmamem_jax.briefing import saving as briefing_saving
from sigmamem_jax.briefing.revalidator import Revalidator
from sigmamem_jax.errors import InputError, NotWrittenError, excerpt
from sigmamem_jax.events import records, times
from sigmamem_jax.online import commands, deciding, monitoring, saving
from sigmamem_jax.online.memory import SigmaMem
from sigmamem_jax.policies.rule import Rule
from sigmamem_jax.service.briefing_requests import OF_BRIEFING
from sigmamem_jax.service.requests import OF_MEMORY, Reply, Request
from sigmamem_jax.storage import checkpointer, snapshots
from sigmamem_jax.storage.checkpointer import Position
from sigmamem_jax.storage.decision_log import DecisionLog, Row
from sigmamem_jax.storage.journal import KEPT_REPLIES, Entry, Journal
from sigmamem_jax.storage.snapshots import Snapshot

_COMMAND_ENTRIES = 500  # every command replays these when it starts, so a snapshot then follows


class DisplacedError(NotWrittenError):
    """The folder that a server owned is no longer at its path."""


class Store:
    """Use it within `turn`, as one of several writers, or within `owned`, as the only one.

    The object that it holds is always what the snapshot, the journal and `unwritten` replay to.
    A command that fails part of the way through would break that, so the object is then rebuilt
    from those three.
    """

    requests: Mapping[str, type[Request]] = OF_MEMORY
    _commands: Any = commands

    def __init__(self, path: Folder, encoder: str | None = None, rule: Rule | None = None) -> None:
        self.folder = local(path).resolve()
        self._encoder = encoder
        self._rule = rule
        self.held: Any = self._load(path)
        self.unwritten: list[Entry] = []
        self.decisions = DecisionLog(self.folder)
        self._unlogged: dict[str, Row] = {}
        self._replies: OrderedDict[str, str] = OrderedDict()
        self._committing = threading.Lock()
        self._spoiled = False  # the object may hold a change that no entry records

    def _load(self, path: Folder) -> Any:
        return SigmaMem.load(path, encoder=self._encoder, rule=self._rule)

    def _snapshot(self) -> Snapshot:
        return saving.snapshot(self.held._state)

    @property
    def retired(self) -> set[str]:
        return self.held._state.retired  # type: ignore[no-any-return]

    def log(
        self, id: str | None = None, since: str | None = None, until: str | None = None
    ) -> Iterator[dict[str, Any]]:
        """Return the logged decisions. Those on which every call failed are found only by id.

        With no filter, pending routes that were made from Python, and so have no time, come first.
        """
        logged = self.decisions.read(id, *map(_moment, (since, until)))
        untimed = []
        if not (since or until):
            with self.held._lock:
                window = self.held._state.timeline.window
                ids = {event.id for event in window if not event.notes.made}
                ids &= ids if id is None else {id}
                untimed = [event for event in self.held.log() if event["id"] in ids] if ids else []
        return itertools.chain(untimed, (event for event in logged if event["served"] or id))

    def id_of_route(self, task: str) -> str:
        """Return the id of the latest route of this task, or else that of the next."""
        state = self.held._state
        try:
            embedded = state.embedder.copy().one(task)
        except InputError:  # This memory takes vectors, and no text.
            return ""
        with self.held._lock:
            coming = deciding.new_event(state, embedded, state.timeline.roster.everyone).id
            checksum = coming.partition("-")[2]
            routes = (event for event in reversed(state.timeline.window) if event.choice)
            return next(
                (e.id for e in routes if e.id.endswith(checksum) and e.answers is None), coming
            )

    def _note(self, ids: Iterable[str | None]) -> None:
        """Have the next commit write these decisions to the log, as they now stand."""
        timeline = self.held._state.timeline
        for event in filter(None, map(timeline.window.get, ids)):
            if event.notes.made:
                self._unlogged[event.id] = monitoring.logged(timeline, event)

    @contextmanager
    def _logging(self) -> Iterator[None]:
        with self.decisions.held_open():
            # A crash may have come between the journal and the log.
            self._note([event.id for event in self.held._state.timeline.window])
            yield

    @property
    def position(self) -> Position:
        return self.held._checkpointer.positions[self.folder]  # type: ignore[no-any-return]

    @property
    def journal(self) -> Journal:
        assert self.position.journal is not None
        return self.position.journal

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Catch up with other writers. What the block applies is committed unless it fails."""
        with checkpointer.taking_turn(self.folder):
            self._catch_up()
            try:
                yield
                if self.unwritten and not self.position.takes_entries:
                    self.position.applied -= len(self.unwritten)  # they never become entries
                    self.held.save(self.folder)
                    self.unwritten.clear()
                self.commit()
            finally:
                if self.unwritten:  # the next writer will give their numbers to other entries
                    self._spoiled = True
                    self.unwritten.clear()
                    self._unlogged.clear()
            if self.position.applied - self.position.saved >= _COMMAND_ENTRIES:
                self.snapshot()

    @contextmanager
    def owned(self) -> Iterator[None]:
        with self.held._checkpointer.serving(self.folder):
            self._catch_up()
            # This begins a new journal, so a write-ahead log that a crash leaves behind cannot be
            # taken for that of an older copy of the folder.
            self.held.save(self.folder)
            self._remember(self.journal.replies(self.position.applied))
            with self.journal.held_open(), self._logging():
                yield

    def require_in_place(self) -> None:
        """A server's entries count only while its journal is the one at the store's path."""
        if self.journal.has_moved():
            raise self._displaced()

    def require_current(self) -> None:
        """As `require_in_place`, and no other snapshot has been put there. It may wait."""
        self.require_in_place()
        with snapshots.locked(self.folder):
            kind = self.held._checkpointer.kind
            if not snapshots.is_current(self.folder, kind, self.position.generation):
                raise self._displaced()

    def _displaced(self) -> DisplacedError:
        return DisplacedError(
            f"{self.folder}: the store was moved, deleted or replaced while it was served, so the "
            "server has stopped. A folder that was moved whole holds all that was acknowledged. "
            "Serve the store from where it is now."
        )

    def _catch_up(self) -> None:
        with snapshots.locked(self.folder):
            saves = self.held._checkpointer
            current = snapshots.current(self.folder, saves.kind).name
            if self._spoiled or current != self.position.generation:
                self._rebuild()
            saves.replay(self.folder, partial(self._commands.replay, self.held))

    def _rebuild(self) -> None:
        """Replace the object by what the folder and the unwritten entries replay to."""
        with snapshots.locked(self.folder), self._committing:
            rebuilt = self._load(self.folder)
            at = rebuilt._checkpointer.position(self.folder)
            waiting = [entry for entry in self.unwritten if entry.number > at.applied]
            replay = partial(self._commands.replay, rebuilt)
            rebuilt._checkpointer.replay(self.folder, replay, waiting)
            if self.position.journal and self.journal.is_held:
                at.journal = self.journal
            self._replies.clear()
            self._remember([*(at.journal.replies(at.applied) if at.journal else ()), *waiting])
            # Other threads may wait on the old lock, and the old checkpointer has the server's.
            with self.held._lock:
                self.held._checkpointer.positions[self.folder] = at
                rebuilt._checkpointer = self.held._checkpointer
                rebuilt._lock = self.held._lock
                self.held = rebuilt
                self._spoiled = False

    def prepared(self, request: Request) -> dict[str, Any]:
        """The slow part, which any thread may do beforehand."""
        return self._commands.prepared(self.held, request.arguments())  # type: ignore[no-any-return]

    def apply(
        self, request: Request, arguments: dict[str, Any] | None = None, key: str | None = None
    ) -> Reply:
        """A request that raises changes nothing. One whose key was seen gets its first reply."""
        if self._spoiled:
            self._rebuild()
        key = key and hashlib.sha256(key.encode()).hexdigest()[:32]
        if key and key in self._replies:
            return _recalled(json.loads(self._replies[key]), request)
        if arguments is None:
            arguments = self.prepared(request)
        try:
            with self.held._lock:
                return self._recorded(request, arguments, key)
        except Exception:
            # Without a journal of today's kind, the turn ends here and the next one rebuilds.
            if self._spoiled and self.position.takes_entries:
                self._rebuild()
            raise

    def _recorded(self, request: Request, arguments: dict[str, Any], key: str | None) -> Reply:
        """Run the command, and make its entry. Until both are done, the object is spoiled."""
        now = time.time()
        self._spoiled = True
        try:
            result, plain = self._commands.run(self.held, request.method, arguments, now)
        except InputError:
            self._spoiled = False  # every command checks its input before it changes anything
            raise
        reply = request.reply(result)
        command = json.dumps({"method": request.method, "arguments": plain, "time": now})
        kept = key and json.dumps([_digest(request), _without_answer(reply, request)])
        entry = Entry(self.position.applied + 1, command, key, kept)
        self.unwritten.append(entry)
        self.position.applied = entry.number
        self._remember([entry])
        self._note([reply.get("id") or arguments.get("id")])
        self._spoiled = False
        return reply

    def _remember(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.key and entry.reply:
                self._replies[entry.key] = entry.reply
        while len(self._replies) > KEPT_REPLIES:
            self._replies.popitem(last=False)

    def call(self, path: str, /, **fields: Any) -> Reply:
        return self.apply(self.requests[path].of(fields))

    def commit(self) -> int:
        """Write what waits, and return the last entry that is now safe. On failure it waits on."""
        with self._committing:
            with self.held._lock:
                group = self.unwritten[:]
                last = self.position.applied
                rows = dict(self._unlogged)
            if group:
                self.journal.append(group)
                del self.unwritten[: len(group)]
            if rows:
                self._write_log(rows)
            return last

    def _write_log(self, rows: dict[str, Row]) -> None:
        """The journal has these changes, so a log that cannot be written refuses no request."""
        try:
            self.decisions.write(rows.values())
        except InputError as error:
            warnings.warn(str(error), stacklevel=1)
        with self.held._lock:
            self._unlogged = {
                id: row for id, row in self._unlogged.items() if row is not rows.get(id)
            }

    def snapshot(self) -> None:
        """Any thread may. Requests wait only while the state is copied."""

        def taken() -> Snapshot:
            with self.held._lock:
                if self._spoiled:
                    raise NotWrittenError(
                        f"{self.folder}: a command has just failed. The journal holds all that "
                        "was acknowledged, and a later snapshot will."
                    )
                details, arrays = self._snapshot()
                details["applied"] = self.position.applied
            self.commit()  # so that a reply is never forgotten while its command is kept
            return Snapshot(details, arrays)

        if self.journal.is_held:
            self.require_current()  # saving would make the folder again
        self.commit()
        self.held._checkpointer.save(self.folder, taken, False)


class BriefingStore(Store):
    requests = OF_BRIEFING
    _commands = briefing_commands

    def _load(self, path: Folder) -> Any:
        return Revalidator.load(path)

    def _snapshot(self) -> Snapshot:
        return briefing_saving.snapshot(self.held._registry)

    def _note(self, ids: Iterable[str | None]) -> None:
        """A briefing has no decisions to log."""

    @contextmanager
    def _logging(self) -> Iterator[None]:
        yield


def _moment(text: str | None) -> float | None:
    seconds = None if text is None else times.parse(text)
    if seconds != seconds:
        raise InputError(
            f"{excerpt(text)} is no time. Write one as 2026-03-20T10:00Z, or as seconds since 1970."
        )
    return seconds


def _digest(request: Request) -> str:
    return hashlib.sha256(
        json.dumps([request.method, vars(request)], default=vars).encode()
    ).hexdigest()[:32]


def _answers(request: Request) -> dict[str, str]:
    given = getattr(request, "answers", None) or {}
    return {peer: (records.answer_of(answer) or "").strip() for peer, answer in given.items()}


def _without_answer(reply: Reply, request: Request) -> Reply:
    """A journal keeps no answer's text, but only a peer that gave it."""
    if reply.get("answer") is None:
        return reply
    speakers = [peer for peer, text in _answers(request).items() if text == reply["answer"].strip()]
    return reply | {"answer": [*speakers, *reply["supporters"]][0]}


def _recalled(kept: Any, request: Request) -> Reply:
    if kept[0] != _digest(request):
        raise InputError("this Idempotency-Key was used for another request. Give each its own.")
    reply: Reply = kept[1]
    return reply | {"answer": _answers(request)[reply["answer"]]} if reply.get("answer") else reply
