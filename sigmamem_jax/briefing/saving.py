"""A briefing as a snapshot."""

import copy
import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from sigmamem_jax.briefing import scheduler_arrays
from sigmamem_jax.briefing.claims import Claims, Source, Statement
from sigmamem_jax.briefing.items import Check, Entry, Item
from sigmamem_jax.briefing.registry import ItemRegistry, Settings
from sigmamem_jax.briefing.scheduler_arrays import SchedulerArrays
from sigmamem_jax.revalidation import Terms
from sigmamem_jax.revalidation.indirect import Assumptions
from sigmamem_jax.storage import arrays
from sigmamem_jax.storage.snapshots import Snapshot

_LATER = re.compile(r"\.(signs|touches)\.|\.given$")
_BEFORE_VERSION_4 = Assumptions(0.7, 5.0, 0.04, revises=0.0, bursts=1.0, mends_first=0.0)
_STEP = "clock checks used wanting shelved age aged_at telling released".split()


def snapshot(registry: ItemRegistry) -> Snapshot:
    def rows(entries: Iterable[Entry]) -> list[Any]:
        return [[*one[:5], *one.sources] for one in entries]

    state = registry.arrays.state
    details: dict[str, Any] = {
        "settings": asdict(registry.settings),
        "sizes": [*state.beliefs.links.shape, len(state.beliefs.stale)],
        "atoms": list(registry.arrays.atoms),
        "items": [
            [
                i.name,
                i.atoms,
                i.terms,
                rows(i.versions),
                rows(i.observations),
                i.out,
                i.sent_at,
                i.drift,
            ]
            for i in registry.items
        ],
        "step": [copy.copy(getattr(registry, name)) for name in _STEP],
        "skipped": registry.skipped,
        "is_old": registry.is_old,
        "claims": {
            name: {text: list(said.values()) for text, said in heard.by_text.items()}
            for name, heard in registry.claims.items()
        },
    }
    stored = arrays.flatten(state, "state") | arrays.flatten(registry.arrays.terms, "terms")
    return Snapshot(details, stored)


def restore(stored: Snapshot) -> ItemRegistry:
    details = stored.details
    found = stored.arrays
    like = scheduler_arrays.blank(*stored.details["sizes"])
    is_old = "state.beliefs.touches.total" not in found
    if is_old:  # The parts that came after it start as in a new briefing of its time.
        signs = like.signs._replace(score=0 * like.signs.score, assumptions=_BEFORE_VERSION_4)
        new = arrays.flatten(like._replace(signs=signs), "state")
        found = {key: new[key] for key in new if _LATER.search(key)} | found
    if "claims" not in details:  # version 1
        rows = [[*item, 0.0] for item in details["items"]]
        step = [*details["step"], details["step"][0]]
        details = details | {"claims": {}, "items": rows, "step": step}
    terms = arrays.restore(Terms(*[like.beliefs.residual] * len(Terms())), found, "terms")
    made = SchedulerArrays(arrays.restore(like, found, "state"), terms)
    made.restore_atoms(details["atoms"])
    items = [_item(column, *fields) for column, fields in enumerate(details["items"])]
    registry = ItemRegistry(Settings(**details["settings"]), made, items, *details["step"])
    registry.is_old = is_old or details.get("is_old", False)
    registry.skipped = details.get("skipped", 0)
    for name, texts in details["claims"].items():
        registry.claims[name] = Claims(
            {
                text: {s[0]: Statement(Source(*s), *rest) for s, *rest in said}
                for text, said in texts.items()
            }
        )
    return registry


def _item(column: int, name: str, atoms: list[str], terms: list[float], *rest: Any) -> Item:
    versions, seen = (
        [Entry._make([*row[:5], tuple(row[5:])]) for row in rows] for rows in rest[:2]
    )
    item = Item(name, column, tuple(atoms), Terms(*terms), versions)
    item.observations.extend(seen)
    item.out, item.sent_at, item.drift = rest[2] and Check(*rest[2]), *rest[3:]
    return item
