"""The default rules with one part taken out at a time."""

from dataclasses import replace

import numpy as np
import publish

from sigmamem_jax.evaluation import scoring
from sigmamem_jax.nn import basis
from sigmamem_jax.policies import Default, Explorer, Forecaster, Voter
from sigmamem_jax.policies.default.posterior import RIDGES
from sigmamem_jax.runtime.blocks import Blocks, Span
from sigmamem_jax.runtime.replay import replay

ROUTES = {
    "route": Forecaster(),
    "no short task-conditioned horizon": Forecaster(task_decays=Forecaster.task_decays[:1]),
    "no recent task-blind horizons": Forecaster(recent_decays=()),
    "no anchor": Forecaster(anchor=0.0),
    "no whitening": Forecaster(whitening=0.0),
    "mixture not learned": Forecaster(mixture_ridge=1e12),
}
EXPLORERS = {
    "route": Explorer(),
    "no bonus for few trials": Explorer(level_bonus=0.0),
    "no bonus for an unfamiliar task": Explorer(task_bonus=0.0),
    "no recent task-blind horizons": Explorer(recent_decays=()),
    "no slopes shared by the pool": Explorer(ridges=RIDGES._replace(pool=1e9)),
    "ridge not learned": Explorer(ridges=RIDGES._replace(inertia=1e9)),
}
VOTERS = {
    "vote": Voter(),
    "no discount for erring together": Voter(discount=False),
    "shared weights not learned": Voter(shared_ridge=1e12),
    "no weights for each peer": Voter(peer_rate=0.0),
    "no prior on the kind of answer": Voter(kind_rate=0.0),
}


class FixedBasis(Blocks):
    """Takes its vectors for coordinates, and never refits."""

    def _projected(self):
        vectors = self.vectors(0, len(self.stream))
        yield Span(0, vectors, vectors.var(axis=0), np.ones(len(vectors), np.float32), None)


def on_fixed_basis(case):
    blocks = FixedBasis(**vars(case.blocks()))
    parts = [
        scoring.score("route", made["route"], block.table).label
        for block, [made] in replay([Default()], blocks, chosen=False)
    ]
    return np.nan_to_num(np.concatenate(parts))


def routing(case, _):
    found = case.credits({label: Default(forecaster) for label, forecaster in ROUTES.items()})
    start = basis.init(case.vectors.shape[1], 32)
    hindsight = basis.refit(basis.refit(start, case.vectors), case.vectors)
    for label, vectors in {
        "task-blind": np.zeros((len(case.stream), 32), np.float32),
        "a random projection": basis.project(start, case.vectors, 32),
        "components of all tasks, in hindsight": basis.project(hindsight, case.vectors, 32),
    }.items():
        found[label] = on_fixed_basis(replace(case, vectors=vectors))
    return found


def exploring(case, seed):
    rules = {label: Default(explorer) for label, explorer in EXPLORERS.items()}
    return case.credits(rules, feedback="chosen", seed=seed)


def voting(case, _):
    return case.credits({label: Default(voter=voter) for label, voter in VOTERS.items()})


def main():
    args = publish.options(__doc__, orders=3)
    for name, run, labels in [
        ("ablate-route", routing, ["llmrouter", "llmrouter, shifted", "llmrouter, restless"]),
        ("ablate-chosen", exploring, ["llmrouter", "demo", "llmrouter, restless"]),
        ("ablate-vote", voting, ["mmlu_pro", "zeroeval, copies", "crowd_reading"]),
    ]:
        columns = {label: publish.over_orders(label, run, args.orders) for label in labels}
        publish.paired(name, columns, args)


if __name__ == "__main__":
    main()
