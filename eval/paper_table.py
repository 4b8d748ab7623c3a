"""The paper's CF table, on simulated streams drawn from its three peers' published accuracies."""

import numpy as np
import publish
from paper_pool import simulate

from sigmamem_jax import events
from sigmamem_jax.evaluation import evaluate

RATIOS = [0, 0.5, 0.7, 0.9]
PUBLISHED = {
    "Beta": [51.43, 58.18, 67.26, 75.23],
    "best fixed peer": [55.68, 62.91, 69.65, 75.79],
    "route, mean of five centre models": [69.64, 57.21, 66.63, 75.91],
}


def accuracies(source, ratio, seed):
    stream = events.counterfactual(source, ratio, seed)
    vectors = np.eye(3)[np.unique(stream.domains, return_inverse=True)[1]]
    return evaluate(stream, rules="route,paper_route,beta,best_fixed", vectors=vectors).accuracy


def main():
    args = publish.options(__doc__, orders=20)
    sources = [simulate(seed) for seed in range(args.orders)]
    found = [[accuracies(s, ratio, seed) for seed, s in enumerate(sources)] for ratio in RATIOS]
    rows = [[f"published: {name}", *figures] for name, figures in PUBLISHED.items()]
    for rule in ["beta", "best_fixed", "paper_route", "route"]:
        runs = 100 * np.array([[run[rule] for run in column] for column in found])
        cells = [f"{r.mean():.1f} ±{1.96 * r.std(ddof=1) / len(r) ** 0.5:.1f}" for r in runs]
        rows.append([f"simulated: `{rule}`", *cells])
    publish.table("paper", ["", *(f"CF@{100 * r:.0f}" for r in RATIOS)], rows, args)


if __name__ == "__main__":
    main()
