"""A briefing as a snapshot."""

from dataclasses import asdict
from typing import Any

from sigmamem_jax.briefing import board
from sigmamem_jax.briefing.board import Board
from sigmamem_jax.briefing.desk import Desk, Settings
from sigmamem_jax.briefing.items import Check, Entry, Item
from sigmamem_jax.revalidation import Terms
from sigmamem_jax.storage import arrays
from sigmamem_jax.storage.snapshots import Snapshot


def snapshot(desk: Desk) -> Snapshot:
    state = desk.board.state
    details: dict[str, Any] = {
        "settings": asdict(desk.settings),
        "sizes": [*state.beliefs.links.shape, len(state.beliefs.stale)],
        "atoms": list(desk.board.atoms),
        "items": [
            [i.name, i.atoms, i.terms, list(i.versions), list(i.observations), i.out, i.sent_at]
            for i in desk.items
        ],
        "step": [desk.clock, desk.checks, list(desk.used), desk.wanting, list(desk.shelved)],
    }
    stored = arrays.flatten(state, "state") | arrays.flatten(desk.board.terms, "terms")
    return Snapshot(details, stored)


def restore(stored: Snapshot) -> Desk:
    details, like = stored.details, board.template(*stored.details["sizes"])
    terms = arrays.restore(Terms(*[like.beliefs.residual] * len(Terms())), stored.arrays, "terms")
    made = Board(arrays.restore(like, stored.arrays, "state"), terms)
    made.restore_atoms(details["atoms"])
    items = []
    for column, (name, atoms, own, versions, seen, out, sent_at) in enumerate(details["items"]):
        item = Item(name, column, tuple(atoms), Terms(*own), [Entry(*e) for e in versions])
        item.observations.extend(Entry(*entry) for entry in seen)
        item.out, item.sent_at = out and Check(*out), sent_at
        items.append(item)
    return Desk(Settings(**details["settings"]), made, items, *details["step"])
