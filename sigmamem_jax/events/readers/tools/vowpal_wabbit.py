"""Vowpal Wabbit's dsjson: one action's cost, and the chance that each had of being chosen."""

from collections.abc import Iterator, Mapping
from typing import Any

from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply, within

NAME = "Vowpal Wabbit's dsjson"


def recognises(record: Mapping[str, Any]) -> bool:
    return "_label_cost" in record or bool(
        {"a", "p"} <= set(record) and within(record, "c", "_multi")
    )


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    # A cost is either a loss from 0 to 1, or a reward with its sign changed.
    best = int(any(record.get("_label_cost", 0) > 0 for record in log.each()) and not reading.scale)
    log.used = {"peer": "c._multi", "correct": f"{best} − _label_cost", "propensity": "p"}
    for record in log.each():
        context = dict(record["c"])
        chances = dict(zip(record["a"], record["p"], strict=True))
        actions = context.pop("_multi")
        chosen = record.get("_labelIndex", record["a"][0] - 1)
        event = {"id": record.get("EventId"), "task": " ".join(_texts(context)), "fields": record}
        event |= {"time": record.get("Timestamp"), "event": log.place}
        for i, action in enumerate(actions):
            names = (
                action.get("_tag"),
                within(action, "i", "id"),
                *_texts(action, False),
                f"action {i + 1}",
            )
            reply = {"peer": next(filter(None, names)), "propensity": chances.get(i + 1)}
            if i == chosen and "_label_cost" in record and not record.get("_skipLearn"):
                reply["correct"] = best - record["_label_cost"]
            yield event | reply


def _texts(value: Any, named: bool = True, name: str = "") -> list[str]:
    """Features as words."""
    if isinstance(value, Mapping | list):
        items = value.items() if isinstance(value, Mapping) else ((name, item) for item in value)
        return [text for key, item in items for text in _texts(item, named, key)]
    return [value] if isinstance(value, str) else [f"{name}={value}"] * named
