"""The score files of the Berkeley Function Calling Leaderboard, which cannot be used."""

from collections.abc import Iterator, Mapping
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply

NAME = "BFCL's scores"


def recognises(record: Mapping[str, Any]) -> bool:
    return {"accuracy", "correct_count", "total_count"} <= set(record)


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    raise InputError(
        "this file of BFCL's lists only failures, and not the tasks that went well. Write a table "
        "with a row for every task and model, and the columns id, model and correct."
    )
