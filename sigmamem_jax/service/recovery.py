"""Backing a store up, restoring it, and mending one that does not open."""

from functools import partial
from pathlib import Path
from typing import Any

from sigmamem_jax.briefing.revalidator import Revalidator
from sigmamem_jax.errors import InputError
from sigmamem_jax.online.memory import SigmaMem
from sigmamem_jax.policies.rule import Rule
from sigmamem_jax.storage import checkpointer, copies, formats, snapshots
from sigmamem_jax.storage.journal import BrokenJournalError
from sigmamem_jax.storage.snapshots import Format


def back_up(store: Path, destination: Path) -> Format:
    kind = snapshots.format_of(store, formats.SNAPSHOTS)
    if snapshots.exists(destination):
        raise InputError(
            f"{destination}: there is a store there already, and a backup replaces nothing. Name "
            "a new folder."
        )
    copies.copy(store, destination, kind)
    return kind


def restore(store: Path, source: Path) -> Format:
    """Make the store a copy of the source, and set aside what it held."""
    kind = snapshots.recover(source, formats.SNAPSHOTS)
    copies.copy(source, store, kind)
    return kind


def mend(store: Path, rule: Rule | None = None) -> tuple[Format, dict[str, Any] | None]:
    """Write a lost manifest again, and cut the journal before its first fault.

    Returns the format, and what was cut, if anything. The store as it was is then set aside.
    """
    kind = snapshots.recover(store, formats.SNAPSHOTS)
    if kind not in formats.JOURNALED:
        return kind, None
    with snapshots.locked(store):
        reader = checkpointer.Checkpointer(kind)
        reader.load(store)
        at = reader.position(store)
        if at.journal is None:
            return kind, None
        try:
            # A store with nothing to replay is not loaded, since it may need its owner's module.
            if next(at.journal.read(at.saved), None):
                load = (
                    partial(SigmaMem.load, rule=rule)
                    if kind == formats.MEMORY
                    else Revalidator.load
                )
                load(store)
        except BrokenJournalError as fault:
            lost = copies.describe(at.journal.unchecked(fault.sound))
            copies.copy(store, store, kind, until=fault.sound)
            return kind, {"cause": fault.cause, "after": fault.sound, **lost}
    return kind, None
