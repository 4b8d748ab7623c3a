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
# The main metrics in HELM's schemas, for the scenarios where that is not `exact_match`.
_MAIN = {
    scenario: metrics.split()
    for metrics, scenarios in {
        "quasi_exact_match": "boolq imdb raft civil_comments wikifact babi_qa synthetic_reasoning "
        "legalbench legal_support lsat_qa med_qa entity_data_imputation entity_matching bbq",
        "f1_score": "narrative_qa natural_qa quac",
        "final_number_exact_match exact_match_indicator": "gsm dyck_language",
        "f1_set_match": "synthetic_reasoning_natural",
        "math_equiv_chain_of_thought math_equiv": "math",
        "pass test_avg": "code",
        "bleu_4": "wmt_14",
        "rouge_2": "summarization_cnndm summarization_xsum",
        "ifeval_strict_accuracy": "ifeval",
        "wildbench_score_rescaled": "wildbench",
    }.items()
    for scenario in scenarios.split()
}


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
        main = [metric for metric in _MAIN.get(re.split("[:,]", name)[0], ()) if metric in stats]
        others = sorted(filter(_LABELS.search, stats), key=_rank)
        options = list(dict.fromkeys(main + others))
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


def _rank(metric: str) -> tuple[bool, bool]:
    """A reasoned or a mathematical answer has a metric of its own, which comes first."""
    return not re.search("correctness|math_equiv", metric), metric != "exact_match"
