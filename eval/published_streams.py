"""Our rules beside the published rows, on the streams that Σ-Mem's authors publish.

    hf download Sssunset/Sigma-Mem-Data --repo-type dataset --local-dir data
    python eval/published_streams.py data

NOT RUN on the real files, which were out of reach. It is tested on made-up ones of their layout.
"""

import argparse
from pathlib import Path

import numpy as np
import publish
from paper_table import PUBLISHED

from sigmamem_jax import events
from sigmamem_jax.evaluation import evaluate

FILES = [f"counterfactual_3peer/cf_{ratio}.jsonl" for ratio in (0, 50, 70, 90)]
RULES = "route,paper_route,beta,best_fixed"


def accuracies(training, test, encoder):
    """From empty; and after the training stream, to which each file is reset, as for their Beta."""
    if training.peers != test.peers:
        raise SystemExit(f"The peers differ: {training.peers} in training, and {test.peers}.")
    both = [*events.to_records(training), *events.to_records(test)]
    cold, warm = (
        evaluate(stream, rules=RULES, encoder=encoder)
        for stream in (test, events.from_records(both))
    )
    found = {f"`{name}`, from empty": value for name, value in cold.accuracy.items()}
    learned = (name for name in warm.records if name != "best_fixed")
    return found | {f"`{n}`, warmed": np.mean(warm.credit(n)[len(training) :]) for n in learned}


def rows(folder, encoder=None):
    training = events.read_events(folder / "mixed_train/train.jsonl")
    columns = [accuracies(training, events.read_events(folder / name), encoder) for name in FILES]
    ours = [[name, *(f"{100 * column[name]:.2f}" for column in columns)] for name in columns[0]]
    return [[f"published: {name}", *figures] for name, figures in PUBLISHED.items()] + ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a copy of the dataset")
    parser.add_argument("--encoder", help="by default hashed")
    args = parser.parse_args()
    publish.marked.table(
        "", ["", "CF@0", "CF@50", "CF@70", "CF@90"], rows(args.folder, args.encoder), False
    )
    print("`beta`, warmed, should match the published Beta.")
