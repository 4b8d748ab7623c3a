"""Routing accuracy against the time that encoding takes, on llmrouter."""

import time

import numpy as np
import publish
import streams

from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.nn import load_encoder

ENCODERS = ("hashed", streams.MINILM, "intfloat/e5-small-v2#query: ", "all-mpnet-base-v2")
TASKS, TIMED = 4000, 128


def milliseconds(encoder, tasks):
    """Of processor time for a task, once compiled, and with no cache."""
    encoder._cache = None
    encoder.encode(tasks)
    start = time.process_time()
    encoder.encode(tasks)
    return 1000 * (time.process_time() - start) / len(tasks)


def main():
    args, rows = publish.options(__doc__, orders=5), []
    stream = streams.load("llmrouter", "hashed").stream.take(np.arange(TASKS))
    orders = [np.random.default_rng(order).permutation(TASKS) for order in range(args.orders)]
    for name in ENCODERS:
        encoder = load_encoder(name)
        vectors = encoder.encode(stream.tasks)
        runs = [evaluate(stream.take(o), rules="route", vectors=vectors[o]) for o in orders]
        accuracy = 100 * np.nanmean([run.credit("route") for run in runs])
        rows.append(
            [f"`{name}`", f"{accuracy:.1f}", f"{milliseconds(encoder, stream.tasks[:TIMED]):.2f}"]
        )
    publish.table("encoders", ["encoder", "`route`, %", "processor ms a task"], rows, args)


if __name__ == "__main__":
    main()
