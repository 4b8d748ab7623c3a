"""Other ways to route and vote. Each returns its credit on each event."""

import itertools

import numpy as np
import pandas as pd
import vowpalwabbit
from crowdkit.aggregation import DawidSkene
from sklearn.cluster import KMeans

NEIGHBOURS, CLUSTERS = 100, 32
PRIOR_LABELS = (0.5, 4, 32)
UCB_SETTINGS = list(itertools.product((0.5, 1.0), (1, 16, 64)))  # the bonus, and the slopes' ridge
VW_SETTINGS = "--cb_explore_adf --squarecb --gamma_scale 100 -q sa --quiet"


def features(case):
    """The memory's own directions, fitted on past tasks alone.

    Each new basis is turned to face the last, since a rival cannot carry its state across.
    """
    turn, parts = np.eye(32), []
    for block in case.blocks():
        if block.change is not None:
            left, _, right = np.linalg.svd(block.change.rotation @ turn)
            turn = left @ right
        parts.append(block.batch.tasks.coordinates[: len(block.table.present)] @ turn)
    rows = np.concatenate(parts).astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)


def _sums(table):
    """Credit and count, side by side."""
    return np.stack([np.nan_to_num(table.labels), ~np.isnan(table.labels)], axis=1).astype("f")


def _before(new):
    return np.cumsum(new, axis=0) - new


def _best_of(credits):
    """A rival gets its best setting on each run, chosen in hindsight."""
    return max(credits, key=np.mean)


def _credit(sums, table):
    """Route to the top rate, drawn toward the peer's own record."""
    totals = _before(_sums(table))
    record = (totals[:, 0] + 1) / (totals[:, 1] + 2)
    rates = ((sums[:, 0] + k * record) / (sums[:, 1] + k) for k in PRIOR_LABELS)
    peers = (np.where(table.present, r, -1).argmax(axis=1) for r in rates)
    return _best_of(np.nan_to_num(table.labels[np.arange(len(p)), p]) for p in peers)


def domain_beta(table, domains, decay):
    """Beta with a pair of counts for each domain. It is told the domain, and the memory is not."""
    new, counts = _sums(table), {}
    before = np.zeros_like(new)
    for t, domain in enumerate(domains):
        before[t] = counts.get(domain, 0)
        counts[domain] = decay * before[t] + new[t]
    return _credit(before, table)


def nearest_neighbours(table, directions):
    new = _sums(table)
    before = _before(new)
    for start in range(NEIGHBOURS, len(new), 256):
        stop = min(start + 256, len(new))
        distance = -directions[start:stop] @ directions[:stop].T
        distance[np.arange(stop) >= np.arange(start, stop)[:, None]] = np.inf
        before[start:stop] = new[np.argpartition(distance, NEIGHBOURS)[:, :NEIGHBOURS]].sum(axis=1)
    return _credit(before, table)


def k_means(table, directions):
    """Rates by cluster, with the clusters refitted on past tasks every 512 events."""
    new, centres = _sums(table), "k-means++"
    before = _before(new)
    starts = [128, 256, *range(512, len(new), 512)]
    for start, stop in zip(starts, [*starts[1:], len(new)], strict=True):
        model = KMeans(CLUSTERS, init=centres, n_init=1, max_iter=20, random_state=0)
        cluster = model.fit(directions[:start]).predict(directions[:stop])
        centres = model.cluster_centers_
        totals = np.tensordot(np.eye(CLUSTERS, dtype="f")[cluster[:start]].T, new[:start], 1)
        for t in range(start, stop):
            before[t] = totals[cluster[t]]
            totals[cluster[t]] += new[t]
    return _credit(before, table)


def linear_ucb(table, directions):
    return _best_of(_linear_ucb(table, directions, *setting) for setting in UCB_SETTINGS)


def _linear_ucb(table, directions, bonus, ridge):
    inputs = np.hstack([np.ones((len(directions), 1)), directions])
    (events, peers), width = table.labels.shape, inputs.shape[1]
    inverse, moment = np.tile(np.eye(width) / ridge, (peers, 1, 1)), np.zeros((peers, width))
    inverse[:, 0, 0] = 1
    credit = np.zeros(events)
    for t, x in enumerate(inputs):
        pulled = inverse @ x
        index = np.sum(pulled * moment, axis=1) + bonus * np.sqrt(pulled @ x)
        p = np.where(table.present[t], index, -np.inf).argmax()
        credit[t] = np.nan_to_num(table.labels[t, p])
        inverse[p] -= np.outer(pulled[p], pulled[p]) / (1 + pulled[p] @ x)
        moment[p] += (credit[t] - 0.5) * x
    return credit


def vowpal_wabbit(table, directions, seed):
    learner, rng = vowpalwabbit.Workspace(VW_SETTINGS), np.random.default_rng(seed)
    credit = np.zeros(len(directions))
    for t, direction in enumerate(directions):
        peers = np.flatnonzero(table.present[t])
        shared = "shared |s " + " ".join(f"f{i}:{x:.4f}" for i, x in enumerate(direction))
        lines = [shared, *(f"|a p{p}" for p in peers)]
        chances = np.array(learner.predict(lines))
        i = rng.choice(len(peers), p=chances / chances.sum())
        credit[t] = np.nan_to_num(table.labels[t, peers[i]])
        lines[i + 1] = f"0:{-credit[t]}:{chances[i]} {lines[i + 1]}"
        learner.learn(lines)
    learner.finish()
    return credit


def independent_log_odds(table):
    """Each peer's weight is its log-odds so far, against one of the wrong answers on offer."""
    new = _sums(table)
    before = _before(new)
    log_odds = np.log((before[:, 0] + 1) / (before[:, 1] - before[:, 0] + 1))
    credit, most = np.zeros(len(new)), 2
    for t, groups in enumerate(table.groups):
        if len(speakers := np.unique(groups[groups >= 0])):
            most = max(most, len(speakers))
            support = (groups == speakers[:, None]) @ (log_odds[t] + np.log(most - 1))
            credit[t] = np.nan_to_num(table.labels[t, speakers[support.argmax()]])
    return credit


def dawid_skene(stream):
    """crowd-kit's, offline: it sees every event's answers at once, and no labels."""
    answered = stream.entries.answer >= 0
    frame = pd.DataFrame(
        {
            "task": stream.event_of_entries()[answered],
            "worker": stream.entries.peer[answered],
            "label": np.array(stream.answers)[stream.entries.answer[answered]],
        }
    )
    found = DawidSkene(n_iter=20).fit_predict(frame).reindex(range(len(stream)))
    return (found.to_numpy() == np.array(stream.golds)).astype(float)
