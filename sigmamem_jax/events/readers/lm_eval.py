"""lm-evaluation-harness: `samples_<task>_<date>.jsonl`, with `results_<date>.json` beside it."""

import re
from collections.abc import Mapping
from typing import Any

from sigmamem_jax.events.gather import Gatherer
from sigmamem_jax.events.readers import cells, column_names, json_text, logs
from sigmamem_jax.events.readers.files import File
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tables import Records

TOOL = "lm-evaluation-harness"

_FILE = re.compile(r"samples_(.+?)(?:_(\d{4}-\d\d-\d\dT[\d.-]*\d))?\.jsonl?")
_TEXTS = (*column_names.BY_ROLE["task"], "ctx", "goal", "sentence", "premise", "question_stem")
_NOT_METRICS = frozenset(["doc_id", "target"])


def is_sample(record: Mapping[str, Any]) -> bool:
    return (
        "doc_id" in record and "doc" in record and bool({"resps", "filtered_resps"} & set(record))
    )


def is_results(record: Mapping[str, Any]) -> bool:
    return "results" in record and bool({"n-shot", "lm_eval_version"} & set(record))


def fill(
    name: str, records: Records, file: File | None, reading: Reading, into: Gatherer
) -> dict[str, str]:
    """A question has a row for each filter. A metric is named as in the results: NAME,FILTER."""
    parts = _FILE.search(file.path.name) if file else None
    benchmark, peer = parts[1] if parts else None, _model(file, parts and parts[2], reading)
    wanted, _, filter = (reading.metric or "").partition(",")
    filters: dict[str, None] = {}
    for number, row in records():
        with logs.placed(f"{name}, line {number}", TOOL):
            filters[own := str(row.get("filter", "none"))] = None
            if own != (filter or next(iter(filters))):
                continue
            metric = logs.chosen("metric", _metrics(row), wanted, reading)
            id, gold = (
                "/".join(map(str, [benchmark, row["doc_id"]][not benchmark :])),
                cells.text(row.get("target")),
            )
            event = into.shared_event(id, _question(row["doc"], gold), benchmark, gold or None)
            answer, response = _reply(row, metric)
            into.add(event, peer, logs.label(row[metric], reading), answer, response=response)
    with logs.placed(name, TOOL):
        filter = logs.chosen("filter", list(filters), filter, reading)
    return {"id": "doc_id", "task": "doc", "correct": f"{metric},{filter}"}


def _model(file: File | None, date: str | None, reading: Reading) -> str:
    beside = sorted(file.path.parent.glob(f"*results_{date or ''}*.json")) if file else []
    if len(beside) == 1:
        _, results = next(json_text.values(File(str(beside[0]), beside[0], reading.notes)), (0, 0))
        stated = logs.within(results, "model_name") or logs.within(results, "config", "model_args")
        if stated:
            return cells.text(stated)
    folder = file.folders[-1].replace("__", "/") if file and file.folders else "model"
    reading.notes.add("Named by its folder, since no results file is beside its samples", folder)
    return folder


def _metrics(row: Mapping[str, Any]) -> list[str]:
    """Those that look like labels come first."""
    stated = row.get("metrics") or [key for key in row if key not in _NOT_METRICS]
    scalars = [name for name in stated if isinstance(row[name], int | float | None)]
    if not scalars:
        raise ValueError("no metric is one number a question")
    return sorted(scalars, key=lambda name: not name.startswith(("acc", "exact", "pass", "em")))


def _question(doc: Any, gold: str) -> str:
    """Not the prompt, which holds the few-shot examples."""
    if not isinstance(doc, Mapping):
        return cells.text(doc)
    fields = {column_names.plain(key): value for key, value in doc.items()}
    for name in _TEXTS:
        if text := cells.text(fields.get(name)):
            return text
    leaks = {
        *column_names.BY_ROLE["gold"],
        *column_names.EITHER,
        "solution",
        "explanation",
        "rationale",
    }
    texts = [v for k, v in fields.items() if isinstance(v, str) and k not in leaks and v != gold]
    return "\n".join(texts)


def _reply(row: Mapping[str, Any], metric: str) -> tuple[str | None, str | None]:
    """The answer and the response. Of scored options, the answer is the likeliest one's number."""
    filtered = row.get("filtered_resps") or [None]
    if len(filtered) > 1 and all(isinstance(option, list) for option in filtered):
        likelihoods = [float(option[0]) for option in filtered]
        return str(likelihoods.index(max(likelihoods))) if metric == "acc" else None, None
    answer = logs.short(filtered[0]) if isinstance(filtered[0], str) else None
    return None if answer == "[invalid]" else answer, cells.text(row.get("resps")) or None
