"""lm-evaluation-harness: `samples_<task>_<date>.jsonl`, with the results of that date beside it."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from sigmamem_jax.events.readers import cells, column_names
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply, short, within

NAME = "lm-evaluation-harness samples"

_FILE = re.compile(r"samples_(.+?)(?:_(\d{4}-\d\d-\d\dT[\d.-]*\d))?\.jsonl?")
_TEXTS = (*column_names.BY_ROLE["task"], "ctx", "goal", "sentence", "premise", "question_stem")
_LEAKS = {
    *column_names.BY_ROLE["gold"],
    *column_names.EITHER,
    "solution",
    "explanation",
    "rationale",
}


def recognises(record: Mapping[str, Any]) -> bool:
    sample = {"doc_id", "doc"} <= set(record) and {"resps", "filtered_resps"} & set(record)
    return bool(sample or ("results" in record and {"n-shot", "lm_eval_version"} & set(record)))


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    """A question has a row for each filter. A metric is named as in the results: NAME,FILTER."""
    options = {o: None for row in log.each() if "doc" in row for o in _metrics(row)}
    if not options:  # the results, which are read beside their samples
        return
    parts = _FILE.search(log.file.path.name) if log.file else None
    task, date = parts.groups() if parts else (None, None)
    [results] = (
        (date and log.beside(f"*{date}.json")) or log.beside(f"*results_{date or ''}*.json") or [{}]
    )
    arguments = within(results, "config", "model_args") or {}
    peer = results.get("model_name") or cells.text(arguments or None)
    if not peer:
        peer = log.file.folders[-1].replace("__", "/") if log.file and log.file.folders else "model"
        reading.notes.add("Named by its folder, since no results file is beside its samples", peer)
    settings = dict(
        re.findall(r"(\w+)=([^,]*)", arguments) if isinstance(arguments, str) else arguments
    )
    settings |= {
        "shots": within(results, "n-shot", task or ""),
        "gen_kwargs": within(results, "config", "gen_kwargs"),
    }
    log.used = {"id": "doc_id", "task": "doc"}
    metric, _, wanted = log.metric([*options], reading).rpartition(",")
    for row in (row for row in log.each() if str(row.get("filter", "none")) == wanted):
        gold = cells.text(row.get("target"))
        filtered = row.get("filtered_resps") or [None]
        reply = {"id": f"{task}/{row['doc_id']}" if task else row["doc_id"], "domain": task}
        reply |= {"task": _question(row["doc"], gold), "gold": gold, "correct": row[metric]}
        if len(filtered) > 1 and all(isinstance(option, list) for option in filtered):
            reply["answer"] = _likeliest(row, metric) if metric in ("acc", "acc_norm") else None
        elif isinstance(filtered[0], str):
            answer = None if filtered[0] == "[invalid]" else short(filtered[0])
            reply |= {"answer": answer, "response": row.get("resps")}
        yield reply | {"peer": peer, "settings": settings, "fields": row}


def _metrics(row: Mapping[str, Any]) -> list[str]:
    """Those that look like labels come first."""
    stated = row.get("metrics") or [key for key in row if key not in ("doc_id", "target")]
    scalars = [name for name in stated if isinstance(row[name], int | float | None)]
    if not scalars:
        raise ValueError("no metric is one number a question")
    scalars.sort(key=lambda name: not name.startswith(("acc", "exact", "pass", "em")))
    return [f"{name},{row.get('filter', 'none')}" for name in scalars]


def _question(doc: Any, gold: str) -> str:
    """Not the prompt, which holds the few-shot examples."""
    fields = (
        {column_names.plain(k): v for k, v in doc.items()} if type(doc) is dict else {"text": doc}
    )
    others = (v for k, v in fields.items() if isinstance(v, str) and k not in _LEAKS and v != gold)
    return next(filter(None, (cells.text(fields.get(name)) for name in _TEXTS)), "\n".join(others))


def _likeliest(row: Mapping[str, Any], metric: str) -> int:
    """The chosen option's number. For acc_norm, likelihoods are divided by the options' lengths."""
    scores = [float(option[0]) for option in row["filtered_resps"]]
    asked = row.get("arguments")
    if metric == "acc_norm" and isinstance(asked, Mapping):
        lengths = (len(one["arg_1"].removeprefix(" ")) for one in asked.values())
        scores = [score / max(length, 1) for score, length in zip(scores, lengths, strict=True)]
    elif metric == "acc_norm" and (gold := cells.text(row["target"])).isdigit():
        scores[int(gold)] = math.inf if row[metric] else -math.inf  # the label is all that tells
    return scores.index(max(scores))
