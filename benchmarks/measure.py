"""Timing contenders side by side, and printing the result."""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "docs"))
import marked


def options(description, rounds=None):
    parser = argparse.ArgumentParser(description=description)
    if rounds:
        parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--write", action="store_true", help="put the results in the docs")
    return parser


def seconds(call):
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def interleaved(calls, rounds):
    """Each call's time in each round. Taking turns spreads a noisy spell over all of them."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.15)  # the last contender's threads spin for a while before they sleep
            times[name].append(seconds(call))
    return {name: np.array(values) for name, values in times.items()}


def machine():
    return {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "jax": jax.__version__,
    }


def table(name, header, rows, args):
    marked.table(name, header, rows, args.write)


def rounded(value):
    """To three figures, and never with an exponent above 1."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 1000 else f"{value:.3g}"


def figures(table_name, results, args):
    """From a row's name to its figures by name."""
    rows = [[name, *map(rounded, found.values())] for name, found in results.items()]
    table(table_name, ["", *next(iter(results.values()))], rows, args)


def peak_megabytes(usage=None):
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def command(arguments, environment=None):
    """Its seconds, and its peak megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, env=environment) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed.")
    return time.perf_counter() - start, peak_megabytes(usage)


def write_json(name, results):
    path = Path("build", f"{name}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine(), "results": results}, indent=1) + "\n")
    print(f"{machine()}\nWrote {path}")
