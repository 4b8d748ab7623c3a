"""What a column's name says of it."""

import functools
import re

# In order of preference. `answer` and `label` may also be gold, which the other columns decide.
BY_ROLE = {
    role: names.split()
    for role, names in {
        "id": "uid task_id question_id sample_id item_id example_id doc_id problem_id query_id "
        "prompt_id instance_id test_id case_id qid id item idx index",
        "task": "question prompt problem query input instruction task_text question_text text "
        "messages task",
        "domain": "domain category subject eval_name benchmark task_type topic task_name subset "
        "dataset",
        "gold": "gold gold_answer gold_label truth ground_truth groundtruth gt true_label "
        "true_answer correct_answer expected expected_answer expected_output reference "
        "reference_answer target answer_key y_true actual actual_label class",
        "peer": "peer peer_name model model_name worker annotator agent rater llm performer "
        "peer_id model_id worker_id annotator_id agent_id rater_id provider",
        "correct": "correct is_correct iscorrect correctness pass passed success exact_match em "
        "acc accuracy score performance grade reward outcome result verdict right "
        "resolved solved",
        "answer": "pred prediction predicted predicted_answer predicted_label pred_answer "
        "extracted_answer model_answer final_answer y_pred",
        "response": "response model_response output model_output model_outputs completion "
        "generated_text generation",
        "cost": "cost total_cost cost_usd price usd spend response_cost",
        "propensity": "propensity propensity_score pscore logging_prob action_prob",
        "judge_score": "",  # only if asked for, since a column of that name is often the label
        "seconds": "seconds secs latency_s latency_sec latency_seconds duration_s duration_seconds "
        "latency_ms duration_ms",
    }.items()
}
TIMES = "timestamp time created_at created start_time started_at datetime date_time date ts".split()
EITHER = ("answer", "label")
PERHAPS_PEER = "system method variant approach engine checkpoint model_version".split()

_KNOWN = frozenset(name for names in BY_ROLE.values() for name in names) | set(EITHER)
_ROLES = {name: role for role, names in BY_ROLE.items() for name in names} | {"answer": "answer"}
_GOLD = re.compile(
    "(ref|reference|gold|golden|true|correct|expected|target)_(answer|label|output|response)s?"
)
_CONTAINERS = re.compile(r"^(metadata|meta|doc|vars|info|metrics|extra)\.", re.IGNORECASE)
_AFFIXES = {
    **dict.fromkeys(BY_ROLE["correct"] + ["scores", "results", "labels", "label"], "correct"),
    **dict.fromkeys(BY_ROLE["answer"] + ["answer", "answers", "predictions", "preds"], "answer"),
    **dict.fromkeys(BY_ROLE["response"] + ["responses", "outputs"], "response"),
    **dict.fromkeys(BY_ROLE["cost"] + ["costs"], "cost"),
    **{name: role for role in ("propensity", "seconds") for name in BY_ROLE[role]},
}
_AFFIX = "|".join(a.replace("_", "[ _-]") for a in sorted(_AFFIXES, key=len, reverse=True))
_SUFFIXED = re.compile(rf"(.+?)\s*[|_.:/ (-]\s*({_AFFIX})\)?", re.IGNORECASE | re.ASCII)
_PREFIXED = re.compile(rf"({_AFFIX})\s*[|_.:/ -]\s*(.+)", re.IGNORECASE | re.ASCII)
_METADATA = re.compile(
    r"(^|_)(latency|duration|tokens?|timestamp|logprobs?|difficulty|f1|bleu|rouge\w?)(_|$)"
    r"|(^|_)(failed|incorrect|wrong|hallucinated|hallucination|toxic|toxicity|refused)$"  # inverted
    r"|(^|_)(time_s|rate|reviewed|flagged|top_p|top_k|agree|agreement)$"
    r"|^(both|either|neither|majority|winner|option|choice|best_of_n)(_|$)"
    r"|(^|_)(time|date|ms|secs?|seconds|length|len|level|epoch|split|fold|seed|trial|run|attempt"
    r"|temperature|confidence|count|index|idx|id|weight|rank|year|notes?|comments?|row"
    r"|explanation|solution|rationale|number|error|truncated|mean|average|avg|total|sum)$"
    r"|^(oracle|is|has|num|n|any|mean|avg|average|total|unnamed)(_|$)"
    r"|^(best|all|max|min|pass|no|nr|)$|^best_(model|peer|score)"
)
_GOLD_FILE = re.compile(r"(^|_)(gold|(ground)?truth|reference|solution|answer_?key)s?(_|$)")
_SIDE_FILE = re.compile(r"(costs?|prices?|latency|latencies|tokens|times?|summary)")


def plain(name: str) -> str:
    """`Is Correct?`, `isCorrect` and `is_correct` are one name."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", _CONTAINERS.sub("", name.strip()))
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def is_known(name: str) -> bool:
    return plain(name) in _KNOWN


@functools.lru_cache(maxsize=1 << 12)
def role_of(name: str) -> str | None:
    """Return the role that a name suggests: as a whole, or else by its last word or its first.

    So `model_cost` is a cost, `is_resolved` and `pass@1` are labels, and `question_content` is a
    task.
    """
    whole = plain(name)
    if whole in _ROLES:
        return _ROLES[whole]
    if _GOLD.fullmatch(whole):
        return "gold"
    first = whole.partition("_")[0]
    last = whole.rpartition("_")[2]
    if first in ("total", "num", "n", "mean", "avg", "average"):
        return None
    if re.fullmatch(r"pass(_at)?_\d+", whole):
        return "correct"
    if last in ("content", "text", "body"):
        return _ROLES.get(first)
    return _ROLES.get(last) or _ROLES.get(last.removesuffix("s"))


def is_affix(name: str) -> bool:
    return plain(name) in _AFFIXES


def is_metadata(name: str) -> bool:
    """Whether the name speaks against a peer. `doubts` checks that by the cells."""
    if "$" in name[1:] and name.endswith(")"):  # small ($)
        return True
    return bool(
        _METADATA.search(plain(name)) or (_CONTAINERS.match(name) and name[:5] != "meta.")
    )  # a maker


def is_gold_file(name: str) -> bool:
    return bool(_GOLD_FILE.search(plain(name)))


def is_side_file(name: str) -> bool:
    """A file or a sheet that may look like results, and holds other figures."""
    return bool(_SIDE_FILE.fullmatch(plain(name)))


def of_peer(name: str) -> tuple[str, str] | None:
    """The peer and the role in a name such as `small_response` or `scores.small`."""
    if len(name) > 300:
        return None
    found = _SUFFIXED.fullmatch(name)
    if found:
        return found[1], _AFFIXES[plain(found[2].lower())]
    found = _PREFIXED.fullmatch(name)
    if found:
        return found[2], _AFFIXES[plain(found[1].lower())]
    return None
