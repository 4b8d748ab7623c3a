"""A whole table in one JSON object, in any of the ways that pandas and people write one."""

from collections.abc import Mapping
from typing import Any

from sigmamem_jax.events.readers import column_names


def rows_of(document: Mapping[str, Any]) -> list[Any] | None:
    """None if the object is itself one row."""
    values = list(document.values())
    if _all(list, [document.get("columns"), document.get("data")]) and _all(list, document["data"]):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    if len(values) > 1 and _all(dict, values):
        return _of_objects(document)
    if len(values) > 1 and _all(list, values) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    lists = [v for v in values if type(v) is list and _all(dict, v) and "role" not in v[0]]
    if len(lists) != 1:
        return None
    model = {
        k: v for k, v in document.items() if column_names.plain(k) in column_names.BY_ROLE["peer"]
    }
    return [model | row for row in lists[0]]


def _of_objects(document: Mapping[str, Any]) -> list[Any]:
    """Keyed by column and then by row, or the other way round."""
    inner = list(dict.fromkeys(key for fields in document.values() for key in fields))
    by_column = any(map(column_names.is_known, document)) or all(key.isdigit() for key in inner)
    if by_column or not (any(map(column_names.is_known, inner)) or len(document) > len(inner)):
        return [{"index": key} | {c: v.get(key) for c, v in document.items()} for key in inner]
    return [{"index": key} | fields for key, fields in document.items()]


def _all(kind: type, values: list[Any]) -> bool:
    return bool(values) and all(type(value) is kind for value in values)
