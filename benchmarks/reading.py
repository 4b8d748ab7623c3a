"""`sigmamem evaluate` on a large log of ten peers, and on one a tenth of its size."""

import csv
import json
import sys
import tempfile
from pathlib import Path

import measure
import numpy as np

PEERS = [f"model-{p}" for p in range(10)]


def drawn(count):
    """A task of about 200 characters, and whether each peer was right."""
    rng = np.random.default_rng(0)
    skills = rng.uniform(0.3, 0.9, (8, len(PEERS)))
    for t in range(count):
        words = " ".join(f"topic{t % 8}-{w}" for w in rng.integers(500, size=18).tolist())
        yield f"q{t}", words, (rng.random(len(PEERS)) < skills[t % 8]).tolist()


def write_events(file, count):
    for id, task, labels in drawn(count):
        replies = [
            {"correct": c, "answer": "A" if c else "BCD"[p % 3]} for p, c in enumerate(labels)
        ]
        peers = dict(zip(PEERS, replies, strict=True))
        file.write(json.dumps({"id": id, "task": task, "peers": peers}) + "\n")


def write_wide(file, count):
    csv.writer(file).writerow(["id", "task", *PEERS])
    csv.writer(file).writerows([id, task, *labels] for id, task, labels in drawn(count))


def write_long(file, count):
    csv.writer(file).writerow(["id", "task", "model", "correct"])
    rows = (
        [id, task, *pair]
        for id, task, labels in drawn(count)
        for pair in zip(PEERS, labels, strict=True)
    )
    csv.writer(file).writerows(rows)


def main():
    writers = {"events": write_events, "wide": write_wide, "long": write_long}
    parser = measure.options(__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", choices=writers, default=list(writers))
    args = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        for name in args.formats:
            runs = []
            for count in (1000, args.events // 10, args.events):  # the first one compiles
                with path.open("w", newline="") as file:
                    writers[name](file, count)
                runs.append(
                    measure.command([sys.executable, "-m", "sigmamem_jax", "evaluate", path])
                )
            results[name] = {
                "file MB": path.stat().st_size / 1e6,
                "seconds": runs[2][0],
                "× a tenth of the events": runs[2][0] / runs[1][0],
                "peak MB": runs[2][1],
            }
    measure.figures("reading", results, args)
    measure.write_json("reading", results)


if __name__ == "__main__":
    main()
