"""The peer's name for a table that holds one peer's results: its file's, or its folder's."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import takewhile

from sigmamem_jax.events.readers.layout import OWN, WIDE, Layout
from sigmamem_jax.events.readers.options import Reading


def named(layouts: list[Layout], reading: Reading) -> list[Layout]:
    layouts = _with_own_tables(layouts)
    wide = [layout for layout in layouts if layout.shape == WIDE]
    if _share_tasks(wide, [tuple(sorted(layout.peers)) for layout in wide]):
        reading.notes.add(
            "Several tables have the same peers and tasks, and each row was kept as an event. If "
            "each table is one model's, name its labels with --column correct=NAME."
        )
    own = [layout for layout in layouts if layout.shape == OWN]
    if not own:
        return layouts
    paths = [layout.survey.table.path for layout in own]
    by_folder = reading.peer_from == "folder" or (not reading.peer_from and _by_folder(own))
    files, folders = [path[-1] for path in paths], _distinct([path[:-1] for path in paths])
    if not by_folder and not reading.peer_from and _share_tasks(own, files):
        files = _distinct(paths)
    peers, topics = (folders, files) if by_folder else (files, folders)
    if not by_folder and not reading.peer_from and (parted := _parted(own, files)):
        peers, topics = parted
    for layout, peer, topic in zip(own, peers, topics, strict=True):
        layout.peers = {peer: layout.peers[""]}
        layout.topic = topic if len(set(peers)) < len(peers) else None
    reading.notes.add(f"Peers named by their {'folders' if by_folder else 'files'}", *peers)
    return layouts


def _with_own_tables(layouts: list[Layout]) -> list[Layout]:
    """A lone column of labels with the same name in every table is a metric, and not a peer."""
    lone = [one for one in layouts if one.shape == WIDE and len(one.peers) == 1]
    if len(lone) < 2 or len({name for one in lone for name in one.peers}) > 1:
        return layouts
    return [
        replace(one, shape=OWN, peers={"": next(iter(one.peers.values()))})
        if any(one is other for other in lone)
        else one
        for one in layouts
    ]


def _by_folder(own: list[Layout]) -> bool:
    """Two tables about the same tasks are two peers'. So a folder with two such is no peer."""
    paths = [layout.survey.table.path for layout in own]
    folders, files = [path[:-1] for path in paths], [path[-1] for path in paths]
    if len(set(folders)) == 1 or len(set(files)) == len(files) == len(set(folders)):
        return False
    return not _share_tasks(own, folders) or _share_tasks(own, files)


def _parted(own: list[Layout], files: list[str]) -> tuple[list[str], list[str]] | None:
    """Peers and topics from names such as `gpt-4o_gsm8k`. Files of one topic share tasks."""
    groups: list[tuple[set[str], list[int]]] = []
    for i, sample in enumerate(map(_sample, own)):
        if not (alike := [group for seen, group in groups if _overlaps(sample, seen)]):
            groups.append((sample, []))
        (alike or [groups[-1][1]])[0].append(i)
    peers, topics = list(files), list(files)
    for _, group in groups:
        # Words and the signs between them, in turn.
        names = [re.split(r"([\W_]+)", files[i]) for i in group]
        shortest = min(map(len, names))
        start = _common(names, shortest)
        end = _common([name[::-1] for name in names], shortest - start)
        for i, name in zip(group, names, strict=True):
            peers[i] = "".join(name[start : len(name) - end])
            topics[i] = "".join(name[: max(start - 1, 0)] + name[len(name) - end + 1 :])
    if len(groups) == 1 or any(len(group) < 2 for _, group in groups):
        return None
    distinct = len({*zip(peers, topics, strict=True)}) == len(peers)
    return (peers, topics) if distinct and all(peers) and len(set(peers)) < len(peers) else None


def _common(names: list[list[str]], room: int) -> int:
    """How many leading parts all share, in whole pairs of a word and its sign."""
    shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*names, strict=False))
    return min(len(list(shared)), room - 1) // 2 * 2


def _sample(layout: Layout) -> set[str]:
    column = layout.event.get("task") or layout.event.get("id")
    return set(layout.survey.columns[column].sample) if column else set()


def _overlaps(sample: set[str], seen: set[str]) -> bool:
    return len(seen & sample) > 0.2 * len(sample)


def _share_tasks(own: list[Layout], groups: list[str] | list[tuple[str, ...]]) -> bool:
    """Whether two tables of one group are about the same tasks."""
    seen = defaultdict[object, set[str]](set)
    for layout, group in zip(own, groups, strict=True):
        if _overlaps(sample := _sample(layout), seen[group]):
            return True
        seen[group] |= sample
    return False


def _distinct(paths: list[tuple[str, ...]]) -> list[str]:
    """The parts of each path that the others do not all share."""
    shared = set.intersection(*map(set, paths))
    return [
        "/".join([p for p in path if p not in shared] or path[-1:]) or "table" for path in paths
    ]
