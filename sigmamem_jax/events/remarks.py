"""What a reader of the results should know about the stream itself."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sigmamem_jax.errors import excerpt
from sigmamem_jax.events import times
from sigmamem_jax.events.origin import counted
from sigmamem_jax.events.stream import Stream

GROUPED = (
    "The events come grouped by topic, which flatters a short memory. If your traffic really comes "
    "so, give each event its time; if not, add --shuffle."
)
SHARED_TIMES = (
    "Many events share one time, and each was decided with the labels of the others before it. If "
    "labels come later, say how much, as in --delay 7d; if they come at once, add --delay 0."
)
TASK_BLIND = "No event has task text, so the memory is task-blind."
_PAIRS = 1000
_PREAMBLE_CHARACTERS = 200


def repeats(stream: Stream) -> list[str]:
    first: dict[tuple[str | None, str], int] = {}
    keys = enumerate(zip(stream.domains, stream.ids, strict=True))
    again = [
        (earlier, t) for t, key in keys if key[1] and (earlier := first.setdefault(key, t)) < t
    ]
    if not again:
        return []
    found = [
        f"Events that repeat an earlier id: {len(again):,}, such as "
        f"{excerpt(stream.ids[again[0][1]])}. All were kept."
    ]
    conflicts = [t for earlier, t in again if _conflict(stream, earlier, t)]
    if conflicts:
        found.append(
            f"Labels conflict with the earlier event's in {counted(len(conflicts), 'repeat')}, "
            f"such as {excerpt(stream.ids[conflicts[0]])}."
        )
    return found


def twins(stream: Stream) -> list[str]:
    """Names that were probably meant to be one."""
    spellings: dict[str, str] = {}
    for name in stream.peers:
        other = spellings.setdefault(name.strip().casefold(), name)
        if other != name:
            return [f"{excerpt(other)} and {excerpt(name)} are two peers. If not, rename one."]
    return []


def preambles(tasks: Sequence[str]) -> list[str]:
    """A note, if long openings are shared by many different tasks."""
    groups = defaultdict(list)
    distinct = set(tasks)
    for task in distinct:
        groups[task[:_PREAMBLE_CHARACTERS]].append(task)
    shared = [group for group in groups.values() if len(group) >= max(len(distinct) / 10, 5)]
    if 2 * sum(map(len, shared)) < max(len(distinct), 1):
        return []
    # Up to the last whole word, and within one line, so that it can be typed.
    starts = (re.sub(r"(?<=\s)\S+$", "", _shared_start(group)).strip() for group in shared)
    lines = (start.splitlines()[-1] for start in starts if start)
    ends = sorted({" ".join(line.split(" ")[-8:])[-80:].strip() for line in lines})
    flags = " ".join(f"--task-after={shlex.quote(end)}" for end in ends)
    return [f"Most tasks open with a long preamble, which hides how they differ. Add {flags}"]


def _shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071, as these are no paths


def is_grouped(stream: Stream) -> bool:
    """Whether neighbours are far more alike than any two events: by domain, or else by words."""
    found = times.seconds(stream)
    if found is not None and np.ptp(found):
        return False  # this is the order in which they came
    shares = np.array([*Counter(stream.domains).values()]) / len(stream)
    expected = (len(stream) - 1) * (1 - np.sum(shares**2))
    if expected >= 8:
        return bool(sum(a != b for a, b in pairwise(stream.domains)) < expected / 3)
    if len(stream) < 30:
        return False
    rng = np.random.default_rng(0)
    events = rng.choice(len(stream) - 1, min(_PAIRS, len(stream) - 1), replace=False)
    near, far = (
        np.array(
            [
                _likeness(stream.tasks[s], stream.tasks[t])
                for s, t in zip(events, others, strict=True)
            ]
        )
        for others in (
            events + 1,
            (events + rng.integers(1, len(stream), len(events))) % len(stream),
        )
    )
    gaps = near - far
    return bool(gaps.mean() > max(5 * gaps.std() / np.sqrt(len(gaps)), 0.1 * far.mean()))


def _likeness(first: str, second: str) -> float:
    ours, theirs = (set(text[:2000].lower().split()) for text in (first, second))
    return len(ours & theirs) / max(len(ours | theirs), 1)


def _conflict(stream: Stream, first: int, second: int) -> bool:
    rows = [slice(*stream.offsets[t : t + 2]) for t in (first, second)]
    ours, theirs = (
        dict(zip(stream.entries.peer[r].tolist(), stream.entries.label[r].tolist(), strict=True))
        for r in rows
    )
    return any(abs(label - theirs.get(peer, label)) > 0 for peer, label in ours.items())
