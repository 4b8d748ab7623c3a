"""A store with its journal. Each request is applied at once, and acknowledged after `commit`."""

import hashlib
import json
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from sigmamem_jax._base.folders import Folder, local
from sigmamem_jax.briefing import commands as briefing_commands
from sigmamem_jax.briefing import saving as briefing_saving
from sigmamem_jax.briefing.revalidator import Revalidator
from sigmamem_jax.errors import InputError
from sigmamem_jax.events import records
from sigmamem_jax.online import commands, saving
from sigmamem_jax.online.memory import SigmaMem
from sigmamem_jax.service.briefing_requests import OF_BRIEFING
from sigmamem_jax.service.requests import OF_MEMORY, Reply, Request
from sigmamem_jax.storage import snapshots
from sigmamem_jax.storage.checkpointer import Position
from sigmamem_jax.storage.journal import KEPT_REPLIES, Entry, Journal
from sigmamem_jax.storage.snapshots import Snapshot

_COMMAND_ENTRIES = 500  # every command replays these when it starts, so a snapshot then follows


class Store:
    """Use it within `turn`, as one of several writers, or within `owned`, as the only one."""

    requests: Mapping[str, type[Request]] = OF_MEMORY
    _commands: Any = commands

    def __init__(self, path: Folder, encoder: str | None = None) -> None:
        self.folder, self._encoder = local(path).resolve(), encoder
        self.held: Any = self._load(path)
        self.unwritten: list[Entry] = []
        self._replies: OrderedDict[str, str] = OrderedDict()
        self._committing = threading.Lock()

    def _load(self, path: Folder) -> Any:
        return SigmaMem.load(path, encoder=self._encoder)

    def _snapshot(self) -> Snapshot:
        return saving.snapshot(self.held._state)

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
        with snapshots.locked(self.folder):
            self.held._checkpointer.require_unserved(self.folder)
            self._catch_up()
            yield
            if self.unwritten and self.position.journal is None:
                self.unwritten.clear()
                self.held.save(self.folder)  # as version 2, which older releases refuse
            self.commit()
            if self.position.applied - self.position.saved >= _COMMAND_ENTRIES:
                self.snapshot()

    @contextmanager
    def owned(self) -> Iterator[None]:
        with self.held._checkpointer.serving(self.folder):
            self._catch_up()
            if self.position.journal is None:
                self.held.save(self.folder)
            recent = self.journal.after(self.position.applied - KEPT_REPLIES)
            self._replies.update((key, reply) for *_, key, reply in recent if key and reply)
            with self.journal.held_open():
                yield

    def _catch_up(self) -> None:
        with snapshots.locked(self.folder):
            checkpointer = self.held._checkpointer
            if snapshots.current(self.folder, checkpointer.kind).name != self.position.generation:
                self.held = self._load(self.folder)
                checkpointer.positions = self.held._checkpointer.positions
                self.held._checkpointer = checkpointer  # which may hold the server's lock
            checkpointer.replay(self.folder, partial(self._commands.replay, self.held))

    def prepared(self, request: Request) -> dict[str, Any]:
        """The slow part, which any thread may do beforehand."""
        return self._commands.prepared(self.held, request.arguments())  # type: ignore[no-any-return]

    def apply(
        self, request: Request, arguments: dict[str, Any] | None = None, key: str | None = None
    ) -> Reply:
        """Bad input changes nothing. A request whose key has been seen gets its first reply."""
        digest = key and _digest(request)
        if key and (key := hashlib.sha256(key.encode()).hexdigest()[:32]) in self._replies:
            return _recalled(json.loads(self._replies[key]), digest, request)
        arguments, now = self.prepared(request) if arguments is None else arguments, time.time()
        with self.held._lock:
            result, plain = self._commands.run(self.held, request.method, arguments, now)
            reply, command = (
                request.reply(result),
                {"method": request.method, "arguments": plain, "time": now},
            )
            kept = key and json.dumps([digest, _without_answer(reply, request)])
            self.position.applied += 1
            self.unwritten.append(Entry(self.position.applied, json.dumps(command), key, kept))
        if key and kept:
            self._replies[key] = kept
            if len(self._replies) > KEPT_REPLIES:
                self._replies.popitem(last=False)
        return reply

    def call(self, path: str, /, **fields: Any) -> Reply:
        return self.apply(self.requests[path].of(fields))

    def commit(self) -> int:
        """Write what waits, and return the last entry that is now safe. On failure it waits on."""
        with self._committing:
            with self.held._lock:
                group, last = self.unwritten[:], self.position.applied
            if group:
                self.journal.append(group)
                del self.unwritten[: len(group)]
            return last

    def snapshot(self) -> None:
        """Any thread may. Requests wait only while the state is copied."""

        def taken() -> Snapshot:
            with self.held._lock:
                details, arrays = self._snapshot()
                details["applied"] = self.position.applied
            self.commit()  # so that a reply is never forgotten while its command is kept
            return Snapshot(details, arrays)

        self.held._checkpointer.save(self.folder, taken, False)


class BriefingStore(Store):
    requests = OF_BRIEFING
    _commands = briefing_commands

    def _load(self, path: Folder) -> Any:
        return Revalidator.load(path)

    def _snapshot(self) -> Snapshot:
        return briefing_saving.snapshot(self.held._registry)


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


def _recalled(kept: Any, digest: str | None, request: Request) -> Reply:
    if kept[0] != digest:
        raise InputError("this Idempotency-Key was used for another request. Give each its own.")
    reply: Reply = kept[1]
    return reply | {"answer": _answers(request)[reply["answer"]]} if reply.get("answer") else reply
