"""The default rules on each public stream, in file order, as `sigmamem evaluate` reports them."""

import publish
import streams

NAMES = (
    "llmrouter mmlu_pro zeroeval crowd_reading medagents paretobandit swebench_agents flusight "
    "evouna metabench"
)
RULES = "best_fixed route vote paper_route paper_vote majority".split()


def row(name):
    late = {"delay": "7d", "count_repeats": True} if name == "flusight" else {}
    found = streams.load(name, "hashed").evaluate(**late).summary()
    accuracy, error = found["accuracy"], found["calibration_error"]["route"]
    cells = [f"{100 * accuracy[rule]:.1f}" if rule in accuracy else "" for rule in RULES]
    return [name, *cells, f"{error:.3f}", found["verdict"]["route"]]


if __name__ == "__main__":
    header = ["", *(f"`{rule}`" for rule in RULES), "calibration error", "verdict"]
    publish.table("headline", header, map(row, NAMES.split()), publish.options(__doc__, orders=1))
