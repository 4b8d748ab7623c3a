"""The records released with Σ-Mem, whose fields hold an object keyed `peer_0`, `peer_1`, …"""

from collections.abc import Iterator, Mapping
from typing import Any

from sigmamem_jax.events.readers import cells
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply, within

NAME = "Σ-Mem's records"

_LABELS = ("correctness_by_peer", "peer_correct")  # the first wins
_FIELDS = {
    "id": "uid id",
    "task": "problem question",
    "domain": "task_type dataset",
    "gold": "answer",
}


def recognises(record: Mapping[str, Any]) -> bool:
    return any(isinstance(record.get(field), Mapping) for field in _LABELS)


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    log.used = {
        "peer": "peer_metadata.model",
        "correct": "correctness_by_peer, or peer_correct > 0.5",
    }
    for record in log.each():
        event = {r: _first(*map(record.get, names.split())) for r, names in _FIELDS.items()}
        objects = [record.get(field) or {} for field in ("peer_responses", *_LABELS)]
        keys = {key for values in objects for key, value in values.items() if value is not None}
        models = {k: cells.text(within(record, "peer_metadata", k, "model")) or k for k in keys}
        if not models:
            raise KeyError("peer_0")
        for key, model in models.items():
            credit = cells.label(_first(*(within(record, field, key) for field in _LABELS)), None)
            peer = model if [*models.values()].count(model) == 1 else f"{model} ({key})"
            reply = {"peer": peer, "correct": credit > 0.5 if credit >= 0 else None}
            yield (
                event
                | reply
                | {"response": objects[0].get(key), "fields": record, "event": log.place}
            )


def _first(*values: Any) -> str:
    return next(filter(None, map(cells.text, values)), "")
