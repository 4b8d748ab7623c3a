"""What the scripts share: options, timing a command, and printing the result."""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

from sigmamem_jax._base.texts import rounded
from sigmamem_jax.bench import timing

sys.path.append(str(Path(__file__).parents[1] / "docs"))
import marked


def options(description, rounds=None):
    parser = argparse.ArgumentParser(description=description)
    if rounds:
        parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--write", action="store_true", help="put the results in the docs")
    return parser


def table(name, header, rows, args):
    marked.table(name, header, rows, args.write)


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
    path.write_text(json.dumps({"machine": timing.device(), "results": results}, indent=1) + "\n")
    print(f"{timing.device()}\nWrote {path}")
