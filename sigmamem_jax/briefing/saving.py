"""A briefing as a snapshot."""

from dataclasses import asdict
from typing import Any

from sigmamem_jax.briefing import scheduler_arrays
from sigmamem_jax.briefing.items import Check, Entry, Item
from sigmamem_jax.briefing.registry import ItemRegistry, Settings
from sigmamem_jax.briefing.scheduler_arrays import SchedulerArrays
from sigmamem_jax.revalidation import Terms
from sigmamem_jax.storage import arrays
from sigmamem_jax.storage.snapshots import Snapshot


def snapshot(registry: ItemRegistry) -> Snapshot:
    state = registry.arrays.state
    details: dict[str, Any] = {
        "settings": asdict(registry.settings),
        "sizes": [*state.beliefs.links.shape, len(state.beliefs.stale)],
        "atoms": list(registry.arrays.atoms),
        "items": [
            [i.name, i.atoms, i.terms, list(i.versions), list(i.observations), i.out, i.sent_at]
            for i in registry.items
        ],
        "step": [
            registry.clock,
            registry.checks,
            list(registry.used),
            registry.wanting,
            list(registry.shelved),
        ],
    }
    stored = arrays.flatten(state, "state") | arrays.flatten(registry.arrays.terms, "terms")
    return Snapshot(details, stored)


def restore(stored: Snapshot) -> ItemRegistry:
    details, like = stored.details, scheduler_arrays.template(*stored.details["sizes"])
    terms = arrays.restore(Terms(*[like.beliefs.residual] * len(Terms())), stored.arrays, "terms")
    made = SchedulerArrays(arrays.restore(like, stored.arrays, "state"), terms)
    made.restore_atoms(details["atoms"])
    items = []
    for column, (name, atoms, own, versions, seen, out, sent_at) in enumerate(details["items"]):
        item = Item(name, column, tuple(atoms), Terms(*own), [Entry(*e) for e in versions])
        item.observations.extend(Entry(*entry) for entry in seen)
        item.out, item.sent_at = out and Check(*out), sent_at
        items.append(item)
    return ItemRegistry(Settings(**details["settings"]), made, items, *details["step"])
