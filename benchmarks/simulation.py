"""Whole simulations: as the pool and the stream grow, and when sparse."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import measure
import numpy as np

from sigmamem_jax import events
from sigmamem_jax.bench import timing
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.simulation import World, simulate


def alone(peers, count):
    """In a process of its own, so that its peak memory is its own."""
    speed = simulate(World(peers=peers, events=count), rules="route", rank=16).speed
    found = {"seconds": speed.seconds, "compiling": speed.compile_seconds}
    return found | {"peak MB": measure.peak_megabytes()}


def growth(rounds):
    sizes, spawn = [(100_000, 1000), (1_000_000, 1000), (100_000, 10_000)], get_context("spawn")
    runs = {size: [] for size in sizes}
    for size in sizes * rounds:
        with ProcessPoolExecutor(1, spawn) as pool:
            runs[size].append(pool.submit(alone, *size).result())
    found = {
        "{:,} peers, {:,} events".format(*size): {k: np.median([r[k] for r in of]) for k in of[0]}
        for size, of in runs.items()
    }
    first = next(iter(found.values()))["seconds"]
    return {
        name: one | {"time, × the first row": one["seconds"] / first} for name, one in found.items()
    }


def sparse_stream(peers, count):
    """Ten peers an event, and every peer in some event."""
    rng = np.random.default_rng(0)
    rows = np.resize(rng.permutation(peers), (count, 10))
    return events.from_records(
        {"task": f"w{rng.integers(50)}", "peers": {f"p{p}": {"correct": p % 3 > 0} for p in row}}
        for row in rows
    )


def sparse(rounds, count=10_000):
    calls, pools = {}, [1000, 10_000, 100_000]
    for peers in pools:
        world = World(peers=peers, events=count, present=10)
        calls["simulate", peers] = partial(simulate, world, rules="route", rank=16)
        stream = sparse_stream(peers, count)
        calls["evaluate", peers] = partial(evaluate, stream, rules="route", rank=16)
    timing.interleaved(calls, 1)
    times = timing.interleaved(calls, rounds)
    return {
        f"{name}, 10 of {peers:,} peers": {
            "events/s": count / np.median(taken),
            "time, × the smallest pool": np.median(taken / times[name, pools[0]]),
        }
        for (name, peers), taken in sorted(times.items())
    }


def main():
    # Growth comes first, since a new process counts its parent's memory in its own peak.
    parts = {part.__name__: part for part in (growth, sparse)}
    parser = measure.options(__doc__, rounds=3)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    results = {}
    for name in args.parts:
        results[name] = parts[name](args.rounds)
        measure.figures(f"simulation {name}", results[name], args)
    measure.write_json("simulation", results)


if __name__ == "__main__":
    main()
