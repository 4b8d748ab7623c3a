"""False beliefs in a briefing that six scripted agents share for six rounds.

Three of the agents are copies of one model. On each topic, each lineage holds a false value with
chance 0.3, and false values agree half the time. In each round each agent reads the topic, and
then speaks with chance 0.5. A test run, which is always right, reports with chance 0.1.
"""

from collections import Counter

import numpy as np
import publish

from sigmamem_jax import Revalidator
from sigmamem_jax.briefing import Source

LINEAGES, ROUNDS, TRUE = "AAABCD", 6, "true"


def script(rng):
    """For each turn, what is claimed and by whom, or None."""
    held = {root: f"false {rng.integers(2)}" if rng.random() < 0.3 else TRUE for root in "ABCD"}
    for turn in range(ROUNDS):
        for agent in rng.permutation(len(LINEAGES)):
            root = LINEAGES[agent]
            yield (held[root], Source(f"agent {agent}", 0.7, root)) if rng.random() < 0.5 else None
        if rng.random() < 0.1:
            yield TRUE, Source(f"run {turn}", 0.99, kind="test run")


def everything(turns):
    """Yield, after each turn, what can be retrieved. A consumer takes the last of it."""
    shared = []
    for turn in turns:
        shared += [turn[0]] if turn else []
        yield list(shared)


def majority(turns):
    """Over half of those who have spoken, and at least two."""
    said = {}
    for turn in turns:
        said |= {turn[1].name: turn[0]} if turn else {}
        yield [text for text, n in Counter(said.values()).items() if n > max(len(said) / 2, 1)]


def admission(turns, trusted=None):
    briefing = Revalidator(trusted=["test run"])
    for turn in turns:
        if turn:
            text, source = turn
            briefing.admit(
                "topic",
                text,
                [source._replace(kind="test run") if source.name == trusted else source],
            )
        yield list(briefing.briefing().values())


POLICIES = {
    "share everything": everything,
    "majority": majority,
    "admission": admission,
    "admission, with a copy declared trusted": lambda turns: admission(turns, "agent 0"),
}


def main():
    args = publish.options(__doc__, orders=1000)
    scripts, found = [list(script(np.random.default_rng(n))) for n in range(args.orders)], {}
    for name, policy in POLICIES.items():
        runs = [list(policy(turns)) for turns in scripts]
        exposed = sum(bool(set(seen) - {TRUE}) for run in runs for seen in run)
        answers = [run[-1][-1] == TRUE for run in runs if run[-1]]
        found[name] = exposed, answers.count(False) / len(runs), answers.count(True) / len(runs)
    rows = [
        [name, f"{exposed / found['share everything'][0]:.2f}", f"{false:.2f}", f"{true:.2f}"]
        for name, (exposed, false, true) in found.items()
    ]
    publish.table("shared store", ["", "damage", "false adoption", "true adoption"], rows, args)


if __name__ == "__main__":
    main()
