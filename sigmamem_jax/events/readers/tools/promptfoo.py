"""promptfoo's results, as JSON or CSV. A peer is a provider with one prompt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from sigmamem_jax.events.readers import cells, column_names
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply, short, within

NAME = "promptfoo results"

_OUTAGE = 2
_HEADING = re.compile(r"\[([^]]+)\] (.*)", re.DOTALL)
_CELL = re.compile(r"\[(PASS|FAIL|ERROR)\] ?")


def recognises(record: Mapping[str, Any]) -> bool:
    row = (_within(record) or [None])[0]
    keyed = type(within(row, "testIdx")) is int or type(within(row, "vars")) is dict
    return keyed and {"provider", "success"} <= {*(row or ())}


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    rows = [row for record in log.each() for row in _within(record)]
    log.used = {"id": "testIdx", "task": "vars", "peer": "provider"}
    prompts = defaultdict[str, dict[Any, None]](dict)
    priced = set()
    shown = Counter[str]()
    for row in log.each(rows, "result"):
        prompts[_provider(row)][_prompt(row)] = None
        priced |= {_provider(row)} if row.get("cost") else set()  # it writes 0 for no price
        for name, value in _variables(row).items():
            shown[name] += (
                1 if cells.text(value) in cells.text(within(row, "prompt", "raw")) else -1
            )
    tests: dict[str, Any] = {}  # a test that was repeated keeps its first number
    for row in log.each(sorted(rows, key=lambda row: row.get("testIdx", 0)), "result"):
        provider = _provider(row)
        variables = _variables(row)
        case = row.get("testCase") or {}
        number = sorted(prompts[provider]).index(_prompt(row)) + 1
        peer = f"{provider} #{number}" if len(prompts[provider]) > 1 else provider
        if (peer) != provider:
            reading.notes.add("A provider that appears more than once is numbered", peer)
        checked = re.findall(r"\{\{\s*(\w+)", str(case.get("assert")))
        golds = [
            n
            for n in variables
            if column_names.plain(n) in (*column_names.BY_ROLE["gold"], "answer")
        ]
        hidden = [name for name in (*golds, *checked) if shown[name] < 0 and len(variables) > 1]
        task = "\n".join(
            cells.text(value) for name, value in variables.items() if name not in hidden
        )
        scores = {"success": row["success"], "score": row.get("score")} | (
            row.get("namedScores") or {}
        )
        metric = reading.metric or "success"
        label = scores.get(metric)
        output = within(row, "response", "output")
        reading.metrics.update({name: name == metric for name in scores})
        if _failed(row):
            label = None
            reading.notes.add("Where a call or its grader failed, the answer is not graded.")
        log.used["correct"] = metric
        same = str((variables, case) if variables or case else row.get("testIdx"))
        yield {
            "id": tests.setdefault(same, row.get("testIdx", len(tests))),
            "task": task or case.get("description"),
            "domain": within(case, "metadata", "category"),
            "gold": next((variables[name] for name in golds if name in hidden), None),
            "peer": peer,
            "correct": label,
            "answer": short(output),
            "response": output,
            "cost": row.get("cost") if provider in priced else None,
            "seconds": row["latencyMs"] / 1000 if row.get("latencyMs") else None,
            "fields": row,
        }


def _within(record: Mapping[str, Any]) -> list[Any]:
    """The results in a whole file, in one line of JSON, or in one row of CSV."""
    for rows in (within(record, "results", "results"), record.get("results")):
        if isinstance(rows, list):
            return rows
    items = [
        (str(name), cells.text(cell))
        for name, cell in islice(record.items(), 2000)
        if type(cell) is str
    ]
    rows = []
    outputs = [
        (i, heading) for i, (name, _) in enumerate(items) if (heading := _HEADING.match(name))
    ]
    for n, (i, heading) in enumerate(outputs):
        text = items[i][1]
        (after, status) = (items[i + 1 : i + 2] or [("", "")])[0]
        marked = _CELL.match(text)
        if marked:  # as older versions write it
            text = text[marked.end() :]
            status = marked[1]
        if status in ("PASS", "FAIL", "ERROR") and (marked or after.startswith("Status")):
            variables = {k: v for k, v in items[: outputs[0][0]] if k != "Description"}
            row = {
                "provider": heading[1],
                "promptIdx": n,
                "vars": variables,
                "response": {"output": text},
            }
            rows.append(
                row | {"success": status == "PASS", "failureReason": _OUTAGE * (status == "ERROR")}
            )
    return rows or [record] * (not outputs)


def _provider(row: Mapping[str, Any]) -> str:
    provider = row["provider"]
    return cells.text(
        provider if type(provider) is str else provider.get("label") or provider["id"]
    )


def _prompt(row: Mapping[str, Any]) -> Any:
    return row.get("promptIdx", within(row, "prompt", "label") or 0)


def _variables(row: Mapping[str, Any]) -> Mapping[str, Any]:
    return row.get("vars") or within(row, "testCase", "vars") or {}


def _failed(row: Mapping[str, Any]) -> bool:
    results = (row.get("gradingResult"), *(within(row, "gradingResult", "componentResults") or ()))
    outage = (
        row.get("failureReason", _OUTAGE * bool(row.get("error") and not results[0])) == _OUTAGE
    )
    return outage or any(within(result, "metadata", "graderError") for result in results)
