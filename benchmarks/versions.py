"""Simulation beside an earlier commit's, each in a process of its own, taking turns.

It needs setuptools 77 or later, to build that commit's kernel.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
WORK = {  # a rule, and its feedback
    "route": ("route", "full"),
    "vote": ("vote", "full"),
    "route, chosen feedback": ("route", "chosen"),
}
PEERS = 16_384
EVENTS = 1024


def call_of(rule, feedback):
    """Its peer-events, and a call that returns a figure on which the versions should agree."""
    from sigmamem_jax.simulation import World, simulate

    run = partial(simulate, World(peers=PEERS, events=EVENTS, feedback=feedback), rules=rule)
    return PEERS * EVENTS, lambda: run().accuracy[rule][0]


def serve(name):
    """Runs once for each line that it is sent."""
    cells, call = call_of(*WORK[name])
    for _ in sys.stdin:
        start = time.perf_counter()
        figure = float(call())
        print(json.dumps([time.perf_counter() - start, cells, figure]), flush=True)


def compare(name, folders, rounds):
    start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    command, runs = [sys.executable, __file__, "--serve", name], ([], [])
    servers = [start(command, env=os.environ | {"PYTHONPATH": str(f)}) for f in folders]
    for server, found in [*zip(servers, runs, strict=True)] * (1 + rounds):
        print(file=server.stdin, flush=True)
        found.append(json.loads(server.stdout.readline()))
    for server in servers:
        server.communicate()
    (times, cells, figures), (earlier, _, earlier_figures) = np.array(runs).transpose(0, 2, 1)
    return {
        "ns a peer and event": 1e9 * np.median(times[1:]) / cells[0],
        "× the earlier speed": np.median(earlier[1:] / times[1:]),
        "compiling, s": times[0] - np.median(times[1:]),
        "earlier, s": max(earlier[0] - np.median(earlier[1:]), 0),
        "difference in result": abs(figures[0] - earlier_figures[0]),
    }


def demo_seconds(folder):
    """Time the whole command, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(folder), "SIGMAMEM_CACHE": cache}
        command = [sys.executable, "-m", "sigmamem_jax", "demo"]
        start = time.perf_counter()
        subprocess.run(command, env=environment, cwd=cache, capture_output=True, check=True)
        return time.perf_counter() - start


def main():
    import measure

    parser = measure.options(__doc__, rounds=3)
    parser.add_argument(
        "--commit", required=True, help="such as HEAD, before a change to the speed"
    )
    parser.add_argument("--only", default="", help="the rows with this in their names")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", args.commit], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", earlier], input=archive, check=True)
        build = [sys.executable, "setup.py", "build_ext", "--inplace"]
        subprocess.run(build, cwd=earlier, capture_output=True, check=True)
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        now, before = map(demo_seconds, (ROOT, earlier))
        print(f"The demo takes {now:.1f} s with a cold cache, and took {before:.1f}.")
        names = [name for name in WORK if args.only in name]
        results = {name: compare(name, (ROOT, earlier), args.rounds) for name in names}
    measure.figures("versions", results, args)
    measure.write_json("versions", results)


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main()
