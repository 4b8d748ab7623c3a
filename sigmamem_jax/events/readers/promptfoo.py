"""promptfoo's results. A peer is a provider with one prompt."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sigmamem_jax.events.gather import Gatherer
from sigmamem_jax.events.readers import cells, logs
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.records import cost_of

TOOL = "promptfoo"

_OUTAGE = 2


def is_row(record: Any) -> bool:
    return isinstance(record, Mapping) and {"provider", "success", "testIdx"} <= set(record)


def rows_of(record: Mapping[str, Any]) -> list[Any] | None:
    for rows in (logs.within(record, "results", "results"), record.get("results")):
        if isinstance(rows, list) and rows and is_row(rows[0]):
            return rows
    return None


def fill(name: str, rows: list[Any], reading: Reading, into: Gatherer) -> dict[str, str]:
    with logs.placed(name, TOOL):
        ordered = sorted(enumerate(rows, 1), key=lambda item: item[1]["testIdx"])
        prompts = defaultdict(set)
        for row in rows:
            prompts[_provider(row)].add(row.get("promptIdx", 0))
    for number, row in ordered:
        with logs.placed(f"{name}, result {number}", TOOL):
            peer = _provider(row)
            if len(prompts[peer]) > 1:
                peer += f" #{sorted(prompts[peer]).index(row.get('promptIdx', 0)) + 1}"
                reading.notes.add("A provider that appears more than once is numbered", peer)
            variables = row.get("vars") or logs.within(row, "testCase", "vars") or {}
            task = "\n".join(map(cells.text, variables.values()))
            task = task or cells.text(logs.within(row, "testCase", "description"))
            domain = cells.text(logs.within(row, "testCase", "metadata", "category"))
            event = into.shared_event(str(row["testIdx"]), task, domain, None)
            label = _label(row, reading)
            output = cells.text(logs.within(row, "response", "output")) or None
            into.add(event, peer, label, logs.short(output), cost_of(row.get("cost")), output)
    return {
        "id": "testIdx",
        "task": "vars",
        "peer": "provider",
        "correct": reading.metric or "success",
    }


def _provider(row: Mapping[str, Any]) -> str:
    provider = row["provider"]
    return cells.text(
        provider if type(provider) is str else provider.get("label") or provider["id"]
    )


def _label(row: Mapping[str, Any], reading: Reading) -> float:
    if row.get("failureReason") == _OUTAGE:
        reading.notes.add("A call that failed is not graded, and not counted as wrong.")
        return math.nan
    scores = {"success": row["success"], "score": row.get("score")} | (row.get("namedScores") or {})
    metric = logs.chosen("metric", list(scores), reading.metric or "success", reading)
    return logs.label(scores[metric], reading)
