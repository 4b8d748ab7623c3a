"""This project's own events."""

from collections.abc import Iterator, Mapping
from typing import Any

from sigmamem_jax.events import records
from sigmamem_jax.events.gather import Gatherer
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply

NAME = "sigmamem events"


def recognises(record: Mapping[str, Any]) -> bool:
    return "peers" in record


def fill(log: Log, into: Gatherer) -> None:
    """Stricter and quicker than `replies`, where no flag changes the reading."""
    for record in log.each():
        records.add(record, into)


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    for record in log.each():
        for peer, entry in record["peers"].items():
            fields = record | entry | {"peer": peer}
            yield fields | {"fields": fields, "event": log.place}
