"""Replay's throughput beside a plain scan, two Numba loops and the machine's matrix products."""

import itertools
import tracemalloc
from functools import partial
from pathlib import Path

import baselines
import jax
import measure
import numpy as np
import plain
import roofline
from rich.console import Console
from rich.progress import track

from sigmamem_jax import competence
from sigmamem_jax.bench import timing, workloads
from sigmamem_jax.kernels import packing

DECAY, RATE = np.float32(workloads.LONG_DECAY), np.float32(1)
LONGEST_CALL = 1.5  # seconds; a slower contender replays a prefix of the events
FEWEST_EVENTS = 64  # so that copying the state once does not count against it
COSTED_EVENTS = 512  # compile time and memory are for this many, the same for all
OTHERS = ["plain scan", "plain Numba", "tuned Numba"]


def draw_events(peers, rank):
    flops = 4 * packing.packed_size(rank) * peers
    events = min(1 << int(np.log2(1.5e11 / flops)), (1 << 24) // peers, 1 << 16)
    return workloads.random_events(events, peers, rank)


def prefix(function, state, directions, outcomes):
    """As many of the events as fit in the longest call."""
    count = 16
    function(state, directions[:count], outcomes[:count], DECAY, RATE)
    probe = timing.seconds(
        lambda: function(state, directions[:count], outcomes[:count], DECAY, RATE)
    )
    empty = timing.seconds(lambda: state.copy())
    count = max(int(count * LONGEST_CALL / max(probe - empty, probe / 4)), FEWEST_EVENTS)
    return state, directions[:count], outcomes[:count], DECAY, RATE


def jax_costs(function, arguments):
    """Seconds to compile, and the bytes of inputs, outputs and temporaries."""
    jax.clear_caches()
    return workloads.compiled(function, *arguments)[1:]


def numba_costs(function, arguments):
    """The same. Numba compiles once for all sizes."""
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    timers = function.get_metadata(function.signatures[0])["timers"]
    return timers["compiler_lock"], peak + sum(argument.nbytes for argument in arguments)


def run(peers, rank, rounds):
    device = draw_events(peers, rank)
    host = [np.array(values) for values in device]
    full, empty = np.zeros((peers, rank, rank), np.float32), competence.init(peers, rank)
    packed = np.zeros((peers, packing.packed_size(rank)), np.float32)
    contenders = {
        "sigmamem": (competence.replay, (empty, *device, DECAY, RATE), jax_costs),
        "plain scan": (
            f := plain.scan,
            prefix(f, jax.device_put(full), *device),
            jax_costs,
        ),
        "plain Numba": (f := baselines.plain_numba, prefix(f, full, *host), numba_costs),
        "tuned Numba": (f := baselines.tuned_numba, prefix(f, packed, *host), numba_costs),
    }
    sample = {jax_costs: device, numba_costs: host}
    costs = {
        name: cost(f, (state, *(x[:COSTED_EVENTS] for x in sample[cost]), DECAY, RATE))
        for name, (f, (state, *_), cost) in contenders.items()
    }
    calls = {name: partial(f, *arguments) for name, (f, arguments, _) in contenders.items()}
    scores = {name: np.asarray(call()[1]) for name, call in calls.items()}
    for name, found in scores.items():
        ours = scores["sigmamem"][: len(found)]
        np.testing.assert_allclose(found, ours, atol=1e-4 * np.abs(ours).max(), err_msg=name)

    limits = timing.limits()
    times = timing.interleaved(calls | {name: one.call for name, one in limits.items()}, rounds)
    rates = {name: len(scores[name]) / times[name] for name in calls}
    product_rate, bandwidth = timing.rates(limits, times)
    flops = workloads.replay_flops(workloads.Size(peers, rank, np.median(rates["sigmamem"])))
    return {
        "peers": peers,
        "rank": rank,
        "product_gflops": product_rate / 1e9,
        "copy_gigabytes_per_second": bandwidth / 1e9,
        "flops_per_byte": 4 * packing.packed_size(rank) * peers / (4 * (2 * peers + rank)),
        "share_of_product_rate": flops / product_rate,
        "contenders": {
            name: {
                "events": len(scores[name]),
                "events_per_second": np.median(rates[name]),
                "sigmamem_speedup": np.median(rates["sigmamem"] / rates[name]),
                "sigmamem_speedup_by_round": (rates["sigmamem"] / rates[name]).tolist(),
                "compile_seconds": costs[name][0],
                "peak_megabytes": costs[name][1] / 1e6,
            }
            for name in calls
        },
    }


def print_results(results, args):
    speed, costs = [], []
    for result in results:
        size, found = [f"{result['peers']:,}", result["rank"]], result["contenders"]
        speed.append(
            [
                *size,
                f"{found['sigmamem']['events_per_second']:,.0f}",
                *(f"{found[name]['sigmamem_speedup']:.2f}" for name in OTHERS),
                f"{result['share_of_product_rate']:.0%} of {result['product_gflops']:.0f} GFLOP/s",
            ]
        )
        costs.append(
            size
            + [
                f"{c['compile_seconds']:.1f} s, {c['peak_megabytes']:.0f} MB"
                for c in found.values()
            ]
        )
    header = ["peers", "rank", "events/s", *(f"× {name}" for name in OTHERS), "product rate"]
    measure.table("replay", header, speed, args)
    print(f"Compile time and peak memory, for {COSTED_EVENTS} events:\n")
    measure.table("replay costs", ["peers", "rank", "sigmamem", *OTHERS], costs, args)


def main():
    parser = measure.options(__doc__, rounds=5)
    parser.add_argument("--peers", type=int, nargs="+", default=[3, 64, 1024, 4096])
    parser.add_argument("--ranks", type=int, nargs="+", default=[16, 64])
    args = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    sizes = list(itertools.product(args.peers, args.ranks))
    # No refresh thread, which would take time from the contenders.
    sizes = track(sizes, "sizes", auto_refresh=False, console=Console(stderr=True), transient=True)
    results = [run(peers, rank, args.rounds) for peers, rank in sizes]
    print_results(results, args)
    measure.write_json("replay", results)
    folder = measure.marked.DOCS / "images" if args.write else Path("build")
    roofline.draw(results).savefig(folder / "roofline.png", dpi=110)


if __name__ == "__main__":
    main()
