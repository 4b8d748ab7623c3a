"""Route plus feedback, one event at a time from Python, beside Vowpal Wabbit and ParetoBandit.

Each gets the same ready vectors and the chosen peer's label. Needs the `bench` extra.
"""

import itertools
import logging
import time
from functools import partial

import jax
import measure
import numpy as np
import psutil
import vowpalwabbit
from pareto_bandit import BanditRouter, FeatureService
from pareto_bandit.storage import EphemeralContextStore

from sigmamem_jax import SigmaMem

WARM_UP = 70  # events: past the first refresh and refit, which compile
TURN = 64  # events that a contender takes in a row


def sigmamem(peers, width):
    memory, index = SigmaMem(peers), {peer: i for i, peer in enumerate(peers)}

    def event(vector, labels):
        decision = memory.route(vector)
        right = bool(labels[index[decision.peer]])
        memory.feedback(decision.id, {decision.peer: right})
        return right

    return event


def vowpal_wabbit(peers, width, reuse=False):
    """From lines of text, as in its tutorials. With `reuse`, the actions are parsed only once."""
    learner = vowpalwabbit.Workspace("--cb_explore_adf -q sa --quiet")
    parsed = learner.example if reuse else str
    template = "shared |s " + " ".join(f"{i}:%.4f" for i in range(width))
    lines, rng = [f"|a {peer}" for peer in peers], np.random.default_rng(0)
    actions = [parsed(line) for line in lines]

    def event(vector, labels):
        examples = [parsed(template % tuple(vector.tolist())), *actions]
        chances = learner.predict(examples)
        totals = np.cumsum(chances)
        i = int(totals.searchsorted(rng.random() * totals[-1]))
        examples[i + 1] = parsed(f"0:{-int(labels[i])}:{chances[i]} {lines[i]}")
        learner.learn(examples)
        return labels[i]

    return event


def pareto_bandit(peers, width):
    prices = {"input_cost_per_m": 1.0, "output_cost_per_m": 1.0}
    router = BanditRouter.create(
        model_registry={peer: dict(prices) for peer in peers},
        feature_service=FeatureService.for_precomputed(width + 1),
        context_store=EphemeralContextStore(),
        priors="none",
    )
    index = {peer: i for i, peer in enumerate(peers)}

    def event(vector, labels):
        peer, log = router.route(np.append(vector, 1.0))
        router.process_feedback(log.request_id, float(labels[index[peer]]))
        return labels[index[peer]]

    return event


CONTENDERS = {
    "sigmamem": sigmamem,
    "Vowpal Wabbit": vowpal_wabbit,
    "Vowpal Wabbit, reusing examples": partial(vowpal_wabbit, reuse=True),
    "ParetoBandit": pareto_bandit,
}


def world(peers, width, events, seed=0):
    """Unit vectors around eight topics, and a skill for each peer on each."""
    rng = np.random.default_rng(0)
    centres, skills = rng.standard_normal((8, width)), rng.uniform(0.3, 0.9, (8, peers))
    rng = np.random.default_rng(seed + 1)
    topics = rng.integers(8, size=events)
    vectors = centres[topics] + rng.standard_normal((events, width))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return list(zip(np.float32(vectors), rng.random((events, peers)) < skills[topics], strict=True))


def latencies(peers, width, events):
    names, stream = [f"p{i:04}" for i in range(peers)], world(peers, width, WARM_UP + events)
    steps = {name: make(names, width) for name, make in CONTENDERS.items()}
    times, right = {name: [] for name in steps}, dict.fromkeys(steps, 0)
    for first in range(0, len(stream), TURN):
        for name, step in steps.items():
            for event in stream[first : first + TURN]:
                start = time.perf_counter()
                right[name] += int(step(*event))
                times[name].append(1e6 * (time.perf_counter() - start))
    return {
        name: {
            "median": np.median(t[WARM_UP:]),
            "p99": np.percentile(t[WARM_UP:], 99),
            "mean": np.mean(t[WARM_UP:]),
            "right": 100 * right[name] / len(t),  # to show that each is really learning
        }
        for name, t in times.items()
    }


def endurance(peers, width, events):
    """Resident megabytes after each tenth of the events, and compilations after the warm-up."""
    step, compiled, sizes = sigmamem([f"p{i}" for i in range(peers)], width), [], []
    for event in world(peers, width, WARM_UP):
        step(*event)
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **__: compiled.append(name) if "compile" in name else None
    )
    for tenth in range(10):
        for event in world(peers, width, events // 10, seed=tenth + 1):
            step(*event)
        sizes.append(round(psutil.Process().memory_info().rss / 1e6))
    return {"resident MB": sizes, "compilations": len(compiled)}


def main():
    parser = measure.options(__doc__)
    parser.add_argument("--peers", type=int, nargs="+", default=[3, 29, 1024])
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 384], help="of the vectors")
    parser.add_argument("--events", type=int, default=1000)
    parser.add_argument("--endurance", type=int, default=100_000, help="events, at 29 peers")
    args = parser.parse_args()
    logging.getLogger("pareto_bandit").setLevel(logging.ERROR)

    results, rows = {}, []
    if args.endurance:  # first, or memory that the others have freed would hide any growth
        found = results["endurance"] = endurance(29, args.widths[0], args.endurance)
        first, *_, last = found["resident MB"]
        header = ["events", "MB after a tenth", "MB at the end", "compilations after the warm-up"]
        row = [f"{args.endurance:,}", first, last, found["compilations"]]
        measure.table("endurance", header, [row], args)
    for width, peers in itertools.product(args.widths, args.peers):
        found = results[f"{width} wide, {peers} peers"] = latencies(peers, width, args.events)
        cells = (f"{one['median']:,.0f} / {one['p99']:,.0f}" for one in found.values())
        rows.append([width, f"{peers:,}", *cells])
    measure.table("live", ["vector", "peers", *CONTENDERS], rows, args)
    measure.write_json("live", results)


if __name__ == "__main__":
    main()
