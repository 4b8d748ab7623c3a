"""Steer SmolLM2-135M-Instruct on the demo stream. Run it again after a stop, and it resumes.

Training sees three peers and the first half of the tasks. Evaluation starts from an empty memory on
400 events of the second half, with those three peers and then with the fourth added.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import publish

from sigmamem_jax import events
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.nn.judge.scoring import Judge
from sigmamem_jax.training import SteeringSettings, train_steering

JUDGE = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = Path(__file__).parents[1] / "train" / "steering-smollm2.toml"
ADDED = "flan-t5-base"
ROWS = {
    "steered_with_g": "steered, with G",
    "steered": "steered",
    "judge": "judge alone",
    "shuffled": "steered, readouts shuffled",
    "paper_route": "memory alone (`paper_route`)",
    "route": "memory alone (`route`)",
    "best_fixed": "best fixed peer",
}


def counterfactual(records, ratio, without=None, prefix=""):
    pool = [
        record | {"peers": {prefix + n: e for n, e in record["peers"].items() if n != without}}
        for record in records
    ]
    return list(events.to_records(events.counterfactual(events.from_records(pool), ratio)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/steering"))
    parser.add_argument("--events", type=int, default=400, help="to evaluate in each column")
    parser.add_argument("--write", action="store_true", help="put the results in the docs")
    args = parser.parse_args()

    demo = list(events.to_records(events.demo_stream()))
    # Two pools, so that the maps meet a memory that is sure and one that is not.
    training = counterfactual(demo[:500], 0, ADDED, "CF@0 ")
    training += counterfactual(demo[500:1000], 0.9, ADDED, "CF@90 ")
    settings = SteeringSettings.load(CONFIG)
    run = train_steering(training, args.out, settings, judge=JUDGE, progress=report)
    print(len(training), "events to train on.", run, flush=True)

    judge, columns = Judge(JUDGE, max_tokens=settings.max_tokens), {}
    for name, ratio, without in (
        ("CF@90", 0.9, ADDED),
        ("CF@0", 0, ADDED),
        ("CF@90, a peer added", 0.9, None),
    ):
        stream = events.from_records(counterfactual(demo[1000:], ratio, without)[: args.events])
        result = evaluate(stream, rules=list(ROWS), judge=judge, steering=run.model)
        columns[name] = {row: np.array([result.credit(rule)]) for rule, row in ROWS.items()}
        print(name, result, file=sys.stderr, flush=True)
    publish.paired("steering", dict(sorted(columns.items())), args)


def report(news):
    if "validation_loss" in news.figures:
        print(f"{news.stage} {news.done}/{news.total}: {news.figures}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
