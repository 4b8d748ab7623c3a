"""Writing the event format: one JSON object a line."""

import gzip
import json
import os
from collections.abc import Iterator
from pathlib import Path

from sigmamem_jax._base import outputs
from sigmamem_jax.events.records import to_records
from sigmamem_jax.events.stream import Stream


def write_events(stream: Stream, path: str | os.PathLike[str]) -> None:
    """Write a stream in the event format, one line of JSON an event.

    Args:
        stream: as `read_events` gives it.
        path: the file, which is compressed if its name ends in `.gz`.
    """
    opener = gzip.open if Path(path).suffix == ".gz" else open
    with outputs.replacing(path) as draft, opener(draft, "wt", encoding="utf-8") as file:
        file.writelines(lines(stream))


def lines(stream: Stream) -> Iterator[str]:
    return (json.dumps(record) + "\n" for record in to_records(stream))
