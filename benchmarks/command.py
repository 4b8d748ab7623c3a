"""The whole `sigmamem evaluate` command, beside importing jax and parsing the same file's JSON."""

import os
import sys
import tempfile
from functools import partial

import measure
import numpy as np

from sigmamem_jax.bench import timing

FLOOR = """
import gzip, json, sys
import jax
for line in (gzip.open if sys.argv[1].endswith(".gz") else open)(sys.argv[1], "rb"):
    json.loads(line)
"""


def main():
    parser = measure.options(__doc__, rounds=3)
    parser.add_argument("file")
    args = parser.parse_args()
    evaluate = [sys.executable, "-m", "sigmamem_jax", "evaluate", args.file]
    commands = {
        "import jax, parse JSON": [sys.executable, "-c", FLOOR, args.file],
        "evaluate --rules paper": [*evaluate, "--rules", "paper"],
        "evaluate": evaluate,
    }
    peaks = {}

    def run(name, cache):
        environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        environment["SIGMAMEM_CACHE"] = cache
        peaks[name] = measure.command(commands[name], environment)[1]

    with tempfile.TemporaryDirectory() as cache:
        calls = {name: partial(run, name, f"{cache}/{i}") for i, name in enumerate(commands)}
        cold = timing.interleaved(calls, 1)
        warm = timing.interleaved(calls, args.rounds)
    results = {
        name: {
            "first run, s": cold[name][0],
            "warm cache, s": np.median(times),
            "× the first row": np.median(times / warm["import jax, parse JSON"]),
            "× the second row": np.median(times / warm["evaluate --rules paper"]),
            "peak MB": peaks[name],
        }
        for name, times in warm.items()
    }
    measure.figures("command", results, args)
    measure.write_json("command", results)


if __name__ == "__main__":
    main()
