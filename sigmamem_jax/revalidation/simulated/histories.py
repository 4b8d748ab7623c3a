"""A record of real drift: a table whose rows say that an item was present, changed or removed."""

import os
import tempfile
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.readers import cells, column_names, sources
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tables import Table

_COLUMNS = ("step", "item", "event")
_EVENTS = ("present", "added", "changed", "removed")


def read(path: str | os.PathLike[str], max_cells: int) -> Bool[np.ndarray, "steps items"]:
    """Row t marks the items that go stale at step t + 1, by being changed or removed."""
    with tempfile.TemporaryDirectory(prefix="sigmamem-") as scratch:
        tables = [found.input for found in sources.inputs(path, Reading(), Path(scratch))]
        rows = [row for table in tables if isinstance(table, Table) for row in _rows(table)]
    items = {item: i for i, item in enumerate(sorted({item for _, item, _ in rows}))}
    steps = max((step for step, _, _ in rows), default=0)
    if steps < 10 or steps * len(items) > max_cells:
        raise InputError(
            f"{path}: it has {steps:,} steps and {len(items):,} items. Give 10 steps or more, "
            f"numbered from 0, and at most {max_cells:,} steps × items."
        )
    changes = np.zeros((steps, len(items)), bool)
    for step, item, event in rows:
        changes[step - 1, items[item]] |= step > 0 and event in ("changed", "removed")
    return changes


def _rows(table: Table) -> list[tuple[int, str, str]]:
    rows = []
    for batch in table.batches():
        columns = {column_names.plain(name): values for name, values in batch.columns.items()}
        missing = [name for name in _COLUMNS if name not in columns]
        if missing:
            raise InputError(
                f"{table.name}: there is no column {missing[0]!r}. Give step, item and event."
            )
        for number, step, item, event in zip(
            batch.numbers, *(columns[c] for c in _COLUMNS), strict=True
        ):
            at = cells.number(step)
            event = event.strip().lower()
            if (
                at is None
                or at < 0
                or not at.is_integer()
                or not item.strip()
                or event not in _EVENTS
            ):
                raise InputError(
                    f"{table.place(number)}: found {excerpt([step, item, event], 120)}. Give a "
                    f"whole number from 0, an item's name, and one of {', '.join(_EVENTS)}."
                )
            rows.append((int(at), item.strip(), event))
    return rows
