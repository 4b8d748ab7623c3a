"""The default rules with one part taken out at a time."""

from dataclasses import replace

import numpy as np
import publish

from sigmamem_jax.evaluation import scoring
from sigmamem_jax.nn import basis
from sigmamem_jax.policies.default.exploring import RIDGES, Explorer
from sigmamem_jax.policies.default.forecast import Forecaster
from sigmamem_jax.policies.default.routing import Default
from sigmamem_jax.policies.default.voting import Voter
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
        yield Span(0, vectors, vectors.var(axis=0), None)


def credits(rules, name, blocks, chosen=False):
    parts = [
        [np.nan_to_num(scoring.score(name, made[name], block.table).label) for made in decided]
        for block, decided in replay(list(rules.values()), blocks, chosen)
    ]
    return dict(zip(rules, np.concatenate(parts, axis=1), strict=True))


def routing(case, _):
    rules = {label: Default(forecaster, None) for label, forecaster in ROUTES.items()}
    found = credits(rules, "route", case.blocks())
    start = basis.init(case.vectors.shape[1], 32)
    hindsight = basis.refit(basis.refit(start, case.vectors), case.vectors)
    for label, vectors in {
        "task-blind": np.zeros((len(case.stream), 32), np.float32),
        "a random projection": basis.project(start, case.vectors, 32),
        "components of all tasks, in hindsight": basis.project(hindsight, case.vectors, 32),
    }.items():
        blocks = FixedBasis(**vars(replace(case, vectors=vectors).blocks()))
        found |= credits({label: rules["route"]}, "route", blocks)
    return found


def exploring(case, seed):
    rules = {label: Default(explorer, None) for label, explorer in EXPLORERS.items()}
    return credits(rules, "route", case.blocks(seed=seed), chosen=True)


def voting(case, _):
    return credits({k: Default(voter=v) for k, v in VOTERS.items()}, "vote", case.blocks())


def main():
    args = publish.options(__doc__, orders=3)
    changing = [f"llmrouter, {change}" for change in ("recurring", "shifted", "restless")]
    for name, run, labels in [
        ("ablate-route", routing, ["llmrouter", "mmlu_pro", *changing]),
        ("ablate-chosen", exploring, ["llmrouter", "mmlu_pro", "demo", *changing[::2]]),
        ("ablate-vote", voting, ["mmlu_pro", "zeroeval", "zeroeval, copies", "crowd_reading"]),
    ]:
        columns = {label: publish.over_orders(label, run, args.orders) for label in labels}
        publish.paired(name, columns, args)


if __name__ == "__main__":
    main()
