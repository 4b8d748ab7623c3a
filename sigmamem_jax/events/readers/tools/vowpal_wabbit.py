"""Vowpal Wabbit's dsjson: one action's cost, and the chance that each had of being chosen."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply, within

NAME = "Vowpal Wabbit's dsjson"


def recognises(record: Mapping[str, Any]) -> bool:
    return "_label_cost" in record or bool(
        {"a", "p"} <= set(record) and within(record, "c", "_multi")
    )


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    figures = {(r.get("_label_cost", 0), r.get("pdrop", 0)) for r in log.each()}
    costs = {cost for cost, _ in figures}
    if costs == {0} and not reading.scale:
        raise InputError(
            f"{log.name}: every cost is 0, which may be no loss or no reward. Add --scale=-1:0 if "
            "every action was right, or --scale 0:1 if none was."
        )
    # A cost is either a loss from 0 to 1, or a reward with its sign changed.
    best = int(max(costs) > 0 and not reading.scale)
    log.used = {"peer": "c._multi", "correct": f"{best} − _label_cost", "propensity": "p"}
    for record in _evenly_sampled(log, {drop for _, drop in figures}, reading):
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


def _evenly_sampled(log: Log, drops: set[float], reading: Reading) -> Iterator[Any]:
    """Thin the records until each had the same chance of being logged.

    Vowpal Wabbit weighs a record by 1 / (1 − pdrop), since others like it were dropped. Events here
    have no weights, and copies of one would make the intervals too narrow.
    """
    if not 0 <= min(drops) <= max(drops) < 1:
        raise InputError(f"{log.name}: a pdrop is not at least 0 and below 1. Mend that record.")
    if len(drops) > 1:
        reading.notes.add(
            f"Some events were logged with a pdrop of {max(drops):g}, so the others were thinned "
            "to the same rate",
            log.name,
        )
    owed = defaultdict[tuple[float, int], float](lambda: 0.5)
    for record in log.each():
        drop = record.get("pdrop", 0)
        group = drop, record["a"][0]
        owed[group] += (1 - max(drops)) / (1 - drop)
        if owed[group] >= 1:
            owed[group] -= 1
            yield record


def _texts(value: Any, named: bool = True, name: str = "") -> list[str]:
    """Features as words."""
    if isinstance(value, Mapping | list):
        items = value.items() if isinstance(value, Mapping) else ((name, item) for item in value)
        return [text for key, item in items for text in _texts(item, named, key)]
    return [value] if isinstance(value, str) else [f"{name}={value}"] * named
