"""Copies of a store as it is at one moment, for backups and for recovery.

A copy has a journal of its own, and is marked as restored. Whoever loads it then issues ids that
differ from any which the original went on to issue. Nothing is replayed, so no model is needed.
"""

import json
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from sigmamem_jax.storage import checkpointer, formats, snapshots
from sigmamem_jax.storage.checkpointer import Checkpointer
from sigmamem_jax.storage.decision_log import DecisionLog
from sigmamem_jax.storage.journal import Entry
from sigmamem_jax.storage.snapshots import Format, Snapshot


def copy(source: Path, destination: Path, kind: Format, until: int | None = None) -> None:
    """Copy the snapshot and the journal, or its entries up to `until`. A server may be writing.

    Every file and entry is checked on the way. Whatever the destination held is set aside.
    """
    reader = Checkpointer(kind)
    entries: list[Entry] = []
    with snapshots.locked(source):  # a server's next snapshot waits, and its commits do not
        details, arrays = reader.load(source)
        at = reader.position(source)
        if at.journal:
            count = None if until is None else until - at.saved
            entries = [*at.journal.replies(at.saved), *islice(at.journal.read(at.saved), count)]
    with checkpointer.taking_turn(destination, create=True):
        if kind in formats.JOURNALED:
            marked = Snapshot(details | {"restored": True}, arrays)
            checkpointer.begin_journal(destination.resolve(), kind, marked, at.saved, entries)
            DecisionLog(source).copy_to(destination)
        else:
            snapshots.save(destination, kind, Snapshot(details, arrays))


def describe(entries: Sequence[Entry]) -> dict[str, Any]:
    """How many commands of each kind these are, and the time of the first, as far as they say."""
    methods: Counter[str] = Counter()
    times = []
    for entry in entries:
        method = "unreadable"
        with suppress(ValueError, LookupError, TypeError, OverflowError, OSError, RecursionError):
            command = json.loads(entry.command)
            times.append(time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(command["time"])))
            method = str(command["method"])
        methods[method] += 1
    return {"commands": dict(methods), "since": min(times, default=None)}
