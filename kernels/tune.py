"""Find the fastest form and chunk size of `competence.replay` on this machine's default device."""

import argparse
import itertools
import time
from functools import partial

import jax
import numpy as np

from sigmamem_jax import competence
from sigmamem_jax.kernels import dispatch

SIZES = [2**power for power in range(4, 12)]
MOST_UNPACKED_PEERS = 64


def candidates(events, peers):
    forms = ["chunked"] + ["unpacked"] * (peers <= MOST_UNPACKED_PEERS)
    return list(itertools.product(forms, [size for size in SIZES if size <= events]))


def seconds(calls, rounds):
    """The median time of each call. They take turns, after a first round that compiles."""
    times = {key: [] for key in calls}
    for _, (key, call) in itertools.product(range(1 + rounds), calls.items()):
        start = time.perf_counter()
        jax.block_until_ready(call())
        times[key].append(time.perf_counter() - start)
    return {key: np.median(taken[1:]) for key, taken in times.items()}


def tune(events, peers, rank, rounds):
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((events, rank), np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    outcomes = np.sign(rng.standard_normal((events, peers), np.float32))
    inputs = competence.init(peers, rank), *jax.device_put((directions, outcomes))
    form = dispatch.choose_form(events, peers)
    default = form, dispatch.choose_chunk_size(form, events, peers, rank)
    calls = {
        (form, size): partial(competence.replay, *inputs, form=form, chunk_size=size)
        for form, size in sorted({default, *candidates(events, peers)})
    }
    times = seconds(calls, rounds)
    print(f"\n{peers:,} peers, rank {rank}, {events:,} events")
    for (form, size), taken in times.items():
        mark = "  the default" * ((form, size) == default)
        print(f"  {form:9}{size:5}{events / taken:14,.0f} events/s{mark}")
    form, size = best = min(times, key=times.get)
    gain = times[default] / times[best]
    print(f'Best: form="{form}", chunk_size={size}, at {gain:.2f} times the default.', flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=int, nargs="+", default=[64, 4096])
    parser.add_argument("--ranks", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--events", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    for peers, rank in itertools.product(args.peers, args.ranks):
        tune(args.events, peers, rank, args.rounds)


if __name__ == "__main__":
    main()
