"""HELM: a run's `per_instance_stats.json`, with the model and the tasks in the files beside it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events.readers import cells
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply, short, within

NAME = "a HELM run"

_KEYS = [{"adapter_spec"}, {"instance_id", "train_trial_index"}, {"name", "sum_squared"}]
_LABELS = re.compile(
    "correctness|math_equiv|^(exact_match|quasi_exact|pass$)|accuracy|_exact_match|f1_score"
)


def recognises(record: Mapping[str, Any]) -> bool:
    return any(keys <= set(record) for keys in _KEYS)


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    stats = next(log.each()).get("stats")  # a list there, and a dict in display_predictions.json
    if stats is None or (type(stats) is dict and log.beside("per_instance_stats.json*")):
        return  # the run's other files
    [state] = log.beside("scenario_state.json*") or [{}]
    [run] = log.beside("run_spec.json*") or [state]
    if "adapter_spec" not in run:
        raise InputError(
            "HELM's scenario_state.json is not beside it. Name the run's whole folder."
        )
    name = run.get("name") or (log.file.folders[-1] if log.file else "")
    domain = re.sub(r"[,:_-]?model(_deployment)?=[^,]*", "", name)
    asked = {
        r["instance"]["id"]: r
        for r in state.get("request_states", ())
        if not r["instance"].get("perturbation")
    }
    asked = asked or {one["id"]: {"instance": one} for one in log.beside("instances.json*")}
    log.used = {"id": "instance_id", "peer": "adapter_spec.model"}
    for record in log.each():
        stats = record["stats"]
        if type(stats) is list:
            stats = {one["name"]["name"]: one.get("mean") for one in stats}
        # Its first match is the main one. A reasoned or a mathematical answer has its own.
        options = sorted(
            filter(_LABELS.search, stats), key=lambda n: not re.search("correctness|math_equiv", n)
        )
        if reading.metric in stats and not record.get("perturbation"):
            options.append(reading.metric)
        if record.get("perturbation") or not options:
            continue
        request = asked.get(record["instance_id"], {})
        references = within(request, "instance", "references") or ()
        text = cells.text([c["text"] for c in within(request, "result", "completions") or ()][:1])
        text = record.get("predicted_text", text)
        yield {
            "id": f"{domain}/{record['instance_id']}",
            "task": within(request, "instance", "input", "text"),
            "domain": domain,
            "gold": [r["output"]["text"] for r in references if "correct" in r["tags"]],
            "peer": run["adapter_spec"]["model"],
            "correct": stats[log.metric(options, reading)],
            "answer": short((request.get("output_mapping") or {}).get(text.strip(), text)),
            "response": text,
            "seconds": stats.get("inference_runtime"),
            "fields": request | stats,
        }
