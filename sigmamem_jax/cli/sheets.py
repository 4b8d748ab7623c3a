"""An evaluation's decisions and estimates as CSV files."""

import csv
import json
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from sigmamem_jax._base import outputs
from sigmamem_jax.evaluation import Evaluation

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d[\d,]*\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_decisions(result: Evaluation, path: Path) -> None:
    """A row an event. `route` and `vote` are always there, and empty where there is no decision."""
    nothing = [None] * len(result.stream)
    columns: dict[str, Sequence[object]] = {
        "id": result.stream.ids,
        "route": nothing,
        "vote": nothing,
    }
    for rule, record in result.records.items():
        name = "id_rule" if rule == "id" else rule
        columns[name] = result.choices(rule)
        for field in ("confidence", "evidence", "propensity", "graded"):
            values = getattr(record, field)
            if values is not None:
                columns[f"{name}_{field}"] = values.tolist()
        if record.asked is not None:
            is_route = result.rules[rule].kind == "route"
            rows = record.asked[:, 1:] if is_route else record.asked
            asked = ([result.stream.peers[p] for p in row if p >= 0] for row in rows)
            lists = [json.dumps(names, ensure_ascii=False) for names in asked]
            columns[f"{name}_trials" if is_route else f"{name}_peers"] = lists
    _write(path, list(columns), zip(*columns.values(), strict=True))


def write_estimates(result: Evaluation, path: Path) -> None:
    """A row for each peer present in each event."""
    assert result.probabilities is not None and result.evidence is not None
    stream = result.stream
    cells = stream.event_of_entries(), stream.entries.peer
    rows = zip(
        (stream.ids[t] for t in cells[0]),
        (stream.peers[p] for p in cells[1]),
        result.probabilities[cells].tolist(),
        result.evidence[cells].tolist(),
        strict=True,
    )
    _write(path, ["id", "peer", "probability", "evidence"], rows)


def _write(path: Path, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    with (
        outputs.replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    text = "" if value is None else str(value)
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
