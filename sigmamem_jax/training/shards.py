"""A head's training data: streams with pools of their own, and pieces of datasets kept on disk."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import Stream
from sigmamem_jax.events.readers.reading import as_stream, read_events
from sigmamem_jax.storage import snapshots
from sigmamem_jax.training import data
from sigmamem_jax.training.data import Events, Split
from sigmamem_jax.training.settings import HeadSettings

EVENTS = 1 << 14  # of a dataset, read at a time
_MAX_TESTED = 1 << 15  # events in all

Vectors = Float[np.ndarray, "events width"]


@dataclass(frozen=True)
class Shard:
    """A window of training never crosses from one to another."""

    vectors: Vectors
    labels: Callable[[Events], Float[np.ndarray, "taken peers"]]
    peers: int
    domains: list[str]
    codes: Int[np.ndarray, " events"]  # each event's place in `domains`
    split: Split


class Corpus(NamedTuple):
    shards: list[Shard]
    tests: list[tuple[Stream, Vectors]]
    peers: set[str]
    fingerprints: dict[str, str]  # of the events, and of them with their vectors


def sources(events: Any, vectors: Any) -> list[tuple[Any, Any]]:
    """A list of streams or datasets is several. Anything else, such as records, is one."""
    if not (
        isinstance(events, list | tuple)
        and events
        and all(isinstance(e, Stream) or _is_dataset(e) for e in events)
    ):
        return [(events, vectors)]
    if vectors is not None and len(vectors) != len(events):
        raise InputError(
            f"there are {len(events):,} streams. Give a list of as many arrays as vectors."
        )
    return list(zip(events, [None] * len(events) if vectors is None else vectors, strict=True))


def gather(
    given: Sequence[tuple[Any, Any]],
    embed: Callable[[Stream, Any], Vectors],
    settings: HeadSettings,
    scratch: Path,
) -> Corpus:
    found = Corpus([], [], set(), {})
    prints = []
    useful = np.zeros(2, int)
    for source, own in given:
        for stream, rows, spills in _pieces(source, own):
            vectors = embed(stream, rows)
            if found.shards and vectors.shape[1] != found.shards[0].vectors.shape[1]:
                raise InputError("the streams' vectors differ in width. Give vectors of one kind.")
            split = data.drawn(stream, vectors, settings)
            useful += [data.contested(stream)[side].sum() for side in split[1:3]]
            with_vectors = "" if rows is None else data.fingerprint(stream, vectors)
            prints.append((data.fingerprint(stream), with_vectors))
            test = split.test[: _MAX_TESTED - sum(len(one) for one, _ in found.tests)]
            if len(test):
                found.tests.append((stream.take(test), vectors[test]))
            found.peers.update(stream.peers)
            file = scratch / str(len(found.shards)) if spills else None
            found.shards.append(shard(stream, vectors, split, file))
    data.require_contested(*useful)
    for name, each in zip(("events", "vectors"), zip(*prints, strict=True), strict=True):
        found.fingerprints[name] = (
            hashlib.sha256("".join(each).encode()).hexdigest() if each[1:] else each[0]
        )
    return found


def shard(stream: Stream, vectors: Vectors, split: Split, file: Path | None = None) -> Shard:
    """With a file, its arrays are mapped from there, and the stream is let go."""
    names = sorted({domain or "" for domain in stream.domains})
    place = {name: i for i, name in enumerate(names)}
    codes = np.array([place[domain or ""] for domain in stream.domains], np.int32)
    if file is None:
        return Shard(
            vectors, lambda t: stream.take(t).table().labels, len(stream.peers), names, codes, split
        )
    arrays = [vectors, stream.table().labels.astype(np.float32), codes, *split]
    with snapshots.writing(file):
        # One file, since each mapping holds a descriptor.
        file.write_bytes(b"".join(array.tobytes() + bytes(-array.nbytes % 8) for array in arrays))
    mapped = np.memmap(file, mode="r")
    ends = np.cumsum([0, *(a.nbytes + -a.nbytes % 8 for a in arrays)])
    vectors, labels, codes, *sides = (
        np.ndarray(a.shape, a.dtype, mapped, start) for a, start in zip(arrays, ends, strict=False)
    )
    return Shard(vectors, labels.__getitem__, len(stream.peers), names, codes, Split(*sides))


def domain_counts(shards: Sequence[Shard]) -> Counter[str]:
    """Of the training events."""
    counts = Counter[str]()
    for one in shards:
        found = np.bincount(one.codes[one.split.training], minlength=len(one.domains))
        counts.update(
            {name: n for name, n in zip(one.domains, found.tolist(), strict=True) if name and n}
        )
    return counts


def _pieces(source: Any, vectors: Any) -> Iterator[tuple[Stream, Any, bool]]:
    """Each with its own vectors, if there are any, and whether it belongs on disk."""
    if not _is_dataset(source) or (hasattr(source, "__len__") and len(source) <= EVENTS):
        yield as_stream(source), vectors, False
        return
    batches = source.with_format("arrow").iter(EVENTS)
    for start, batch in zip(itertools.count(0, EVENTS), batches):
        try:
            stream = read_events(batch, keep_responses=False)
        except InputError as error:
            raise InputError(
                f"among the {len(batch):,} rows after row {start:,}, {error}"
            ) from None
        yield stream, None if vectors is None else vectors[start : start + EVENTS], True


def _is_dataset(value: Any) -> bool:
    return type(value).__module__.startswith("datasets.") and not isinstance(value, dict)
