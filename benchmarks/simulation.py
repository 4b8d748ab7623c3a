"""Whole simulations: beside bare replay, as the pool and the stream grow, and when sparse."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import measure
import numpy as np

from sigmamem_jax import competence, events
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.simulation import World, simulate


def rates(rounds, peers=4096, rank=64, count=4096):
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((count, rank), np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    given = jax.device_put((directions, np.sign(rng.standard_normal((count, peers), np.float32))))
    world = World(peers=peers, events=count, width=rank)
    calls = {
        "bare replay": partial(competence.replay, competence.init(peers, rank), *given),
        "simulation, published rule": partial(simulate, world, rules="paper_route", rank=rank),
        "simulation, default router": partial(simulate, world, rules="route", rank=rank),
    }
    measure.interleaved(calls, 1)
    times = measure.interleaved(calls, rounds)
    bare, published, _ = times.values()
    return {
        name: {
            "events/s": count / np.median(taken),
            "rate, × bare replay": np.median(bare / taken),
            "time, × published rule": np.median(taken / published),
        }
        for name, taken in times.items()
    }


def alone(peers, count):
    """In a process of its own, so that its peak memory is its own. Compiling is not timed."""
    marks = []

    def progress(news):
        marks.append((news.done, time.perf_counter()))

    simulate(World(peers=peers, events=count), rules="route", rank=16, progress=progress)
    (first, started), (last, ended) = marks[1], marks[-1]
    return {
        "seconds": (ended - started) * last / (last - first),
        "with compiling": ended - marks[0][1],
        "peak MB": measure.peak_megabytes(),
    }


def growth(_):
    results, spawn = {}, multiprocessing.get_context("spawn")
    for peers, count in [(10_000, 10_000), (100_000, 10_000), (10_000, 100_000)]:
        with ProcessPoolExecutor(1, spawn) as pool:
            found = pool.submit(alone, peers, count).result()
        first = next(iter(results.values()), found)
        ratio = {"time, × the first row": found["seconds"] / first["seconds"]}
        results[f"{peers:,} peers, {count:,} events"] = found | ratio
    return results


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
    measure.interleaved(calls, 1)
    times = measure.interleaved(calls, rounds)
    return {
        f"{name}, 10 of {peers:,} peers": {
            "events/s": count / np.median(taken),
            "time, × the smallest pool": np.median(taken / times[name, pools[0]]),
        }
        for (name, peers), taken in sorted(times.items())
    }


def main():
    # Growth comes first, since a new process counts its parent's memory in its own peak.
    parts = {part.__name__: part for part in (growth, rates, sparse)}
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
