"""The records released with Σ-Mem, whose fields hold an object keyed `peer_0`, `peer_1`, …"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from sigmamem_jax.events.gather import Gatherer
from sigmamem_jax.events.readers import cells, logs
from sigmamem_jax.events.readers.tables import Records

TOOL = "Σ-Mem"

_LABELS = ("correctness_by_peer", "peer_correct")  # the first wins


def is_record(record: Mapping[str, Any]) -> bool:
    return any(isinstance(record.get(field), Mapping) for field in _LABELS)


def fill(name: str, unit: str, records: Records, into: Gatherer) -> dict[str, str]:
    for number, record in records():
        with logs.placed(f"{name}, {unit} {number}", TOOL):
            fields = ("uid", "id"), ("problem", "question"), ("task_type", "dataset"), ("answer",)
            event = into.event(*(_first(record, *names) for names in fields))
            for key, peer in _peers(record).items():
                given = (cells.text(logs.within(record, field, key)) for field in _LABELS)
                credit = cells.label(next(filter(None, given), ""), None)
                response = cells.text(logs.within(record, "peer_responses", key)) or None
                label = credit if math.isnan(credit) else float(credit > 0.5)
                into.add(event, peer, label, response=response)
    return {"peer": "peer_metadata.model", "correct": "correctness_by_peer, or peer_correct > 0.5"}


def _first(record: Mapping[str, Any], *fields: str) -> str | None:
    return next(filter(None, (cells.text(record.get(field)) for field in fields)), None)


def _peers(record: Mapping[str, Any]) -> dict[str, str]:
    """From a key to its model's name. Two keys with one model are two peers."""
    objects = [record.get(field) or {} for field in ("peer_responses", *_LABELS)]
    keys = {key for values in objects for key, value in values.items() if value is not None}
    if not keys:
        raise KeyError("peer_0")
    models = {k: cells.text(logs.within(record, "peer_metadata", k, "model")) or k for k in keys}
    uses = Counter(models.values())
    return {k: model if uses[model] == 1 else f"{model} ({k})" for k, model in models.items()}
