"""The records in nested JSON, and their fields.

A results file holds a list or a map of like records, at any depth. Each record becomes a row, and
takes along the texts that stand above it, such as the model's name.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from sigmamem_jax._base import chats
from sigmamem_jax.events.readers import cells, column_names

Record = Mapping[str, Any]

_COMPARED = 50  # records of a collection, to tell whether they are alike
_FLATTENED_DEPTH = 3
_LISTED_ITEMS = 3  # of a list within a record
_LISTED_DEPTH = 8
GROUP = "group"  # the column for the keys of a map whose values are lists of records


def rows_of(document: Record) -> list[Any] | None:
    """Return the table that one object holds, or None if the object is itself one row."""
    values = list(document.values())
    if _all(list, [document.get("columns"), document.get("data")]) and _all(list, document["data"]):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    if _is_table_of_cells(document):
        return _by_row(document)
    same_length = len(values) > 1 and _all(list, values) and len(set(map(len, values))) == 1
    if same_length and not all(map(_are_records, values)):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if {"task", "id"} <= _roles(document) and _has_label(document):
        return None
    return max(_collections(document, {}), key=_promise, default=None)


def finest(record: Any) -> list[Any]:
    """Return the record, or the results that it only groups: a task's peers, or a run's tasks."""
    if type(record) is not dict or list not in map(type, record.values()):
        return [record]
    for value in record.values():
        if not _are_records(value):
            continue
        own = _roles(record)
        inner = _roles(value[0])
        is_result = {"id", "task"} & own and _has_label(record)
        if {"correct", "answer"} & inner and {"peer", "task", "id"} & inner - own and not is_result:
            above = _inherited(record)
            return [row for item in value for row in finest(above | item)]
    return [record]


def flattened(record: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> dict[str, str]:
    """Return a record's cells. Nested objects become columns such as `scores.small`."""
    found: dict[str, str] = {}
    for key, value in record.items():
        if type(value) is dict and depth < _FLATTENED_DEPTH:
            found |= flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            found[f"{prefix}{key}".strip() or "unnamed column"] = cells.text(value)
    return found


def at(value: Any, path: str) -> Any:
    """Return the field at a path such as `judgments.0.decision`, or None if there is none."""
    if isinstance(value, list):
        value = {str(i): item for i, item in enumerate(value)}
    if not isinstance(value, Mapping):
        return None
    if path in value:
        return value[path]
    # A key may itself hold a full stop, as a model's name does.
    keys = (key for key in value if path.startswith(f"{key}."))
    fields = (at(value[key], path.removeprefix(f"{key}.")) for key in keys)
    return next((field for field in fields if field is not None), None)


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of each plain value, also within the first items of lists."""
    items: Iterable[tuple[Any, Any]]
    if isinstance(value, Mapping) and len(path) < _LISTED_DEPTH:
        items = value.items()
    elif isinstance(value, list) and len(path) < _LISTED_DEPTH and not chats.is_chat(value):
        items = enumerate(value[:_LISTED_ITEMS])
    else:
        yield ".".join(path), cells.text(value)
        return
    for key, item in items:
        yield from leaves(item, (*path, str(key)))


def _collections(node: Any, above: Record) -> Iterator[list[Record]]:
    """Yield each list or map of like records. What lies within a record is a field of it."""
    if _are_records(node):
        yield [row for record in node for row in finest({**above, **record})]
    if type(node) is not dict:
        return
    values = list(node.values())
    if len(values) > 1 and all(map(_are_records, values)) and _alike([v[0] for v in values]):
        yield [{**above, GROUP: key, **row} for key, rows in node.items() for row in rows]
    elif len(values) > 1 and _all(dict, values) and _alike(values):
        grouped: list[Record] = [
            {GROUP: key, **row}
            for key, value in node.items()
            for row in max(_collections(value, above), key=len, default=[])
        ]
        keyed: list[Record] = [{**above, "index": key, **record} for key, record in node.items()]
        holds_tasks = len(grouped) > len(keyed) and not _has_label(values[0])
        yield grouped if holds_tasks and {"task", "id"} & _roles(grouped[0]) else keyed
    else:
        peer = {key: value for key, value in node.items() if _roles([key]) == {"peer"}}
        for value in values:
            yield from _collections(value, {**above, **_inherited(peer)})


def _promise(rows: list[Record]) -> tuple[bool, int]:
    """The results are the longest collection whose fields are named as those of results are."""
    return bool(_roles(rows[0]) - {"peer"}), len(rows)


def _is_table_of_cells(document: Record) -> bool:
    """Whether it is keyed by column and then by row, or the reverse, as pandas writes it."""
    values = list(document.values())
    if not (len(values) > 1 and _all(dict, values) and _alike(values)):
        return False
    fields = (field for record in values[:_COMPARED] for field in islice(record.values(), 5))
    return not any(type(field) is dict or _are_records(field) for field in fields)


def _by_row(document: Record) -> list[Record]:
    inner = list(dict.fromkeys(key for fields in document.values() for key in fields))
    by_column = any(map(column_names.is_known, document)) or all(map(str.isdigit, inner))
    if by_column or not (any(map(column_names.is_known, inner)) or len(document) > len(inner)):
        return [{"index": key} | {c: v.get(key) for c, v in document.items()} for key in inner]
    return [{"index": key} | fields for key, fields in document.items()]


def _are_records(value: Any) -> bool:
    return type(value) is list and _all(dict, value) and not chats.is_chat(value)


def _alike(records: list[Record]) -> bool:
    """Whether most of them share most of their keys with the first."""
    first = set(records[0])
    compared = records[1:_COMPARED]
    sharing = sum(2 * len(first & set(other)) >= max(len(first), 1) for other in compared)
    return 2 * sharing > len(compared)


def _roles(names: Iterable[str]) -> set[str]:
    return {role for name in islice(names, 200) if (role := column_names.role_of(str(name)))}


def _has_label(record: Record) -> bool:
    labels = (value for key, value in record.items() if _roles([key]) == {"correct"})
    return any(cells.value(cells.text(value)) in (0, 1) for value in labels)


def _inherited(record: Record) -> dict[str, Any]:
    """Return the fields that also describe the records below. A total or a mean does not."""
    return {
        key: value
        for key, value in record.items()
        if (type(value) is str and _roles([key]) != {"correct"})
        or (_roles([key]) & {"id", "task", "gold", "answer"} and not _are_records(value))
    }


def _all(kind: type, values: list[Any]) -> bool:
    return bool(values) and all(type(value) is kind for value in values)
