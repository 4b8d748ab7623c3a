"""Simulation and replay beside an earlier commit's, each in a process of its own, taking turns."""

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
WORK = {  # a rule, a rank, and changes to a world of 16,384 peers and 1,024 events
    "route, rank 16": ("route", 16, {}),
    "route, rank 32": ("route", 32, {}),
    "route, rank 16, half graded": ("route", 16, {"graded": 0.5}),
    "vote, rank 16": ("vote", 16, {}),
    "vote, rank 32": ("vote", 32, {}),
    "route, rank 16, chosen feedback": ("route", 16, {"feedback": "chosen"}),
    "replay at decay 0.877, rank 64": (None, 64, {}),
}


def call_of(rule, rank, changes):
    """Its peer-events, and a call that returns a figure on which the versions should agree."""
    from sigmamem_jax import competence
    from sigmamem_jax.simulation import World, draw, simulate

    if rule:
        run = partial(simulate, World(peers=16_384, events=1024, **changes), rules=rule, rank=rank)
        return 16_384 * 1024, lambda: run().accuracy[rule][0]
    directions, outcomes, *_ = draw(World(peers=4096, events=8192, width=rank), rank=rank)
    run = partial(competence.replay, competence.init(4096, rank), directions, outcomes, 0.877)
    return 4096 * 8192, lambda: np.asarray(run()[1])[-1].std()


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


def main():
    import measure

    parser = measure.options(__doc__, rounds=3)
    parser.add_argument("--commit", default="a99c975")
    parser.add_argument("--only", default="", help="the rows with this in their names")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", args.commit], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", earlier], input=archive, check=True)
        names = [name for name in WORK if args.only in name]
        results = {name: compare(name, (ROOT, earlier), args.rounds) for name in names}
    measure.figures("versions", results, args)
    measure.write_json("versions", results)


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main()
