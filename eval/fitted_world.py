"""How like its log a fitted world is, at the log's own size and at larger ones."""

import numpy as np
import publish
import streams

from sigmamem_jax.simulation import FittedWorld, draw


def figures(labels, real):
    correlations = np.corrcoef(labels.T)
    pairs = correlations[np.triu_indices(len(correlations), 1)]
    own = labels[:, : real.shape[1]]
    gaps = own.mean(axis=0) - real.mean(axis=0), np.corrcoef(own.T) - np.corrcoef(real.T)
    found = labels.mean(), pairs.mean(), labels.max(axis=1).mean(), *(abs(g).max() for g in gaps)
    return [f"{100 * value:.1f}" for value in found]


def main():
    args = publish.options(__doc__, orders=1)
    stream = streams.load("llmrouter", "hashed").stream
    real, world = stream.table().labels, FittedWorld.fit(stream, events=50_000)
    rows = [["llmrouter, 9 models", *figures(real, real)[:3], "", ""]]
    for peers in (9, 100, 1000):
        right = np.asarray(draw(world.changed(peers=peers)).right, np.float32)
        rows.append([f"fitted, {peers:,} peers", *figures(right, real)])
    means = ["mean accuracy", "mean correlation", "oracle"]
    gaps = ["largest error in a real peer's accuracy", "and in a real pair's correlation"]
    publish.table("fitted-world", ["percent", *means, *gaps], rows, args)


if __name__ == "__main__":
    main()
