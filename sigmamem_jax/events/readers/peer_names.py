"""The peer's name for a table that holds one peer's results: its file's, or its folder's."""

import re
from collections import Counter, defaultdict

from sigmamem_jax.events.readers.layout import OWN, WIDE, Layout, Roles
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.survey import Survey

_SIGNS = (
    "/",
    "__",
    "_",
    " ",
    "-",
)  # the first that every file's name has may part a peer and a topic


def named(layouts: list[Layout], reading: Reading) -> list[Layout]:
    wide = [layout for layout in layouts if layout.shape == WIDE]
    pools = [tuple(sorted(layout.peers)) for layout in wide]
    if _share_tasks(wide, pools, 0.5):
        labels = wide[0].columns("correct")
        if labels and not reading.peer_columns:
            reading.doubt(
                "Several tables have the same columns and tasks. Each may be one peer's.",
                {"peer_columns": list(wide[0].peers)},
                *({"columns": {"correct": label}} for label in labels[:3]),
            )
    elif len(set(pools)) == 1 < len(wide):
        topics = _distinct([layout.survey.table.path for layout in wide])
        if len({re.sub(r"\d+", "", topic) for topic in topics}) > 1:  # and not numbered parts
            for layout, topic in zip(wide, topics, strict=True):
                layout.topic = topic
    own = [layout for layout in layouts if layout.shape == OWN]
    if not own:
        return layouts
    paths = [layout.survey.table.path for layout in own]
    by_folder = reading.peer_from == "folder" or (not reading.peer_from and _by_folder(own))
    files = [path[-1] for path in paths]
    folders = _distinct([path[:-1] for path in paths])
    if not by_folder and not reading.peer_from and _share_tasks(own, files):
        files = _distinct(paths)
    peers, topics = (folders, files) if by_folder else (files, folders)
    if not reading.peer_from and (parted := _parted(own, peers)):
        peers, topics = parted
    for layout, peer, topic in zip(own, peers, topics, strict=True):
        layout.peers = {peer: layout.peers[""]}
        layout.topic = topic if len(set(peers)) < len(peers) else None
    reading.notes.add(f"Peers named by their {'folders' if by_folder else 'files'}", *peers)
    return layouts


def of_one_peer_each(surveys: list[Survey], reading: Reading) -> set[Survey]:
    """Return the tables that another of the same shape rivals, on the same tasks.

    Such a table is one peer's, unless a column names more than one peer across the tables.
    """
    if len(surveys) < 2 or reading.peer_columns or reading.columns.get("peer"):
        return set()
    found = {survey: Roles(survey, reading, Counter()).found for survey in surveys}
    with_peers = [survey for survey in surveys if "peer" in found[survey]]
    peers = {name for one in with_peers for name in one.columns[found[one]["peer"]].sample}
    seen: dict[object, list[tuple[Survey, set[str]]]] = defaultdict(list)
    rivals = set()
    for survey, roles in found.items():
        if "peer" in roles and len(peers) > 1:
            continue
        key = roles.get("task") or roles.get("id")
        tasks = set(survey.columns[key].sample) if key else set()
        shape = frozenset(name.partition(".")[0] for name in survey.columns)
        rival = next((other for other, own in seen[shape] if _overlaps(tasks, own, 0.5)), None)
        if rival:
            rivals |= {survey, rival}
        else:
            seen[shape].append((survey, tasks))
    return rivals


def _by_folder(own: list[Layout]) -> bool:
    """Two tables about the same tasks are two peers'. So a folder with two such is no peer."""
    paths = [layout.survey.table.path for layout in own]
    folders = [path[:-1] for path in paths]
    files = [path[-1] for path in paths]
    if len(set(folders)) == 1 or len(set(files)) == len(files) == len(set(folders)):
        return False
    return not _share_tasks(own, folders) or _share_tasks(own, files)


def _parted(own: list[Layout], files: list[str]) -> tuple[list[str], list[str]] | None:
    """Peers and topics from names such as `gpt-4o_gsm8k`. Files of one topic share tasks."""
    sign = next((sign for sign in _SIGNS if all(sign in name for name in files)), None)
    if sign is None or len(groups := _by_tasks(own)) == 1:
        return None
    for order in (1, -1):  # the topic comes first, or last
        words = [name.split(sign)[::order] for name in files]
        lengths = _topic_lengths([[words[i] for i in group] for group in groups])
        if lengths:
            length = {i: n for group, n in zip(groups, lengths, strict=True) for i in group}
            peers = [sign.join(name[length[i] :][::order]) for i, name in enumerate(words)]
            topics = [sign.join(name[: length[i]][::order]) for i, name in enumerate(words)]
            if all(peers) and len({*zip(peers, topics, strict=True)}) == len(files):
                return peers, topics
    return None


def _by_tasks(own: list[Layout]) -> list[list[int]]:
    groups: list[tuple[set[str], list[int]]] = []
    for i, sample in enumerate(map(_sample, own)):
        alike = [group for seen, group in groups if _overlaps(sample, seen)]
        if alike:
            alike[0].append(i)
        else:
            groups.append((sample, [i]))
    return [group for _, group in groups]


def _topic_lengths(groups: list[list[list[str]]]) -> list[int] | None:
    """For each group, the fewest leading words to drop so that it has a peer of another group."""
    rests = [
        {
            n: {tuple(name[n:]) for name in names}
            for n in range(1, min(map(len, names)))
            if all(name[:n] == names[0][:n] for name in names)
        }
        for names in groups
    ]
    # A group of one file could be cut anywhere, so it follows the others and is no witness.
    witnesses = Counter(
        rest
        for names, options in zip(groups, rests, strict=True)
        if len(names) > 1
        for rest in set().union(*options.values())
    )
    lengths = [
        next((n for n, of in options.items() if any(witnesses[r] > (len(of) > 1) for r in of)), 0)
        for options in rests
    ]
    return lengths if all(lengths) else None


def _sample(layout: Layout) -> set[str]:
    column = layout.event.get("task") or layout.event.get("id")
    return set(layout.survey.columns[column].sample) if column else set()


def _overlaps(sample: set[str], seen: set[str], share: float = 0.2) -> bool:
    return len(seen & sample) > share * len(sample)


def _share_tasks(
    own: list[Layout], groups: list[str] | list[tuple[str, ...]], share: float = 0.2
) -> bool:
    """Whether two tables of one group are about the same tasks."""
    seen = defaultdict[object, set[str]](set)
    for layout, group in zip(own, groups, strict=True):
        sample = _sample(layout)
        if _overlaps(sample, seen[group], share):
            return True
        seen[group] |= sample
    return False


def _distinct(paths: list[tuple[str, ...]]) -> list[str]:
    """The parts of each path that the others do not all share."""
    shared = set.intersection(*map(set, paths))
    return [
        "/".join([p for p in path if p not in shared] or path[-1:]) or "table" for path in paths
    ]
