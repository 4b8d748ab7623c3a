"""The public streams with their task vectors, and the variants that the experiments replay."""

import functools
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sigmamem_jax import events
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.nn import load_encoder
from sigmamem_jax.runtime.blocks import stream_blocks

MINILM = "all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Case:
    stream: events.Stream
    vectors: np.ndarray
    source: np.ndarray  # each event's place in the file, so that orders can be paired

    def take(self, rows):
        return Case(self.stream.take(rows), self.vectors[rows], self.source[rows])

    def evaluate(self, rules="all", **settings):
        return evaluate(self.stream, rules=rules, vectors=self.vectors, **settings)

    def credits(self, rules="all", **settings):
        result = self.evaluate(rules, **settings)
        return {name: result.credit(name) for name in result.records}

    def blocks(self, **settings):
        return stream_blocks(self.stream, vectors=self.vectors, **settings)

    def in_file_order(self, values):
        return values[np.argsort(self.source)]


@functools.cache
def load(name, encoder=MINILM):
    if name == "demo":
        stream = events.demo_stream()
    elif data := os.environ.get("SIGMAMEM_DATA"):
        stream = events.read_events(Path(data, "streams", f"{name}.jsonl.gz"))
    else:
        sys.exit("Set SIGMAMEM_DATA to a folder that holds the public streams in streams/.")
    return Case(stream, load_encoder(encoder).encode(stream.tasks), np.arange(len(stream)))


def variant(label, order=0, encoder=MINILM):
    """A stream such as "llmrouter" or "llmrouter, shifted". Order 0 is the file's."""
    name, _, change = label.partition(", ")
    case = load(name, encoder)
    if order:
        case = case.take(np.random.default_rng(order).permutation(len(case.stream)))
    return CHANGES[change](case) if change else case


def blocked(case):
    """Events sorted by domain."""
    return case.take(np.argsort(case.stream.domains, kind="stable"))


def recurring(case):
    """Each half of the stream is sorted by domain, so every domain leaves and comes back."""
    half = 2 * np.arange(len(case.stream)) // len(case.stream)
    return case.take(np.lexsort((case.stream.domains, half)))


def shifted(case, parts=4):
    """In part q of the stream, peer i takes the results of peer (i − q) mod P."""
    stream, event = case.stream, case.stream.event_of_entries()
    peer = (stream.entries.peer + parts * event // len(stream)) % len(stream.peers)
    order = np.lexsort((peer, event))
    entries = stream.entries._replace(peer=peer.astype(np.int32))
    return replace(case, stream=replace(stream, entries=entries._make(c[order] for c in entries)))


def copies(case, count=10):
    """Copies of the least accurate peer join the pool."""
    weak = case.stream.peers[np.nanmean(case.stream.table().labels, axis=0).argmin()]
    records = list(events.to_records(case.stream))
    for record in records:
        if entry := record["peers"].get(weak):
            record["peers"] |= {f"{weak} copy {i}": entry for i in range(count)}
    return replace(case, stream=events.from_records(records))


CHANGES = {
    "blocked": blocked,
    "recurring": recurring,
    "shifted": shifted,
    "restless": functools.partial(shifted, parts=40),
    "copies": copies,
}
