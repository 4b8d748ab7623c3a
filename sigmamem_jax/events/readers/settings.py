"""Rows of one peer on one task that a column tells apart, such as a prompt or a temperature."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sigmamem_jax.events.readers import column_names
from sigmamem_jax.events.readers.layout import LONG, OWN, Layout
from sigmamem_jax.events.readers.options import Reading, matching

_MOST_VALUES = 30


def part_peers(layouts: Sequence[Layout], reading: Reading) -> None:
    """Give each setting of a peer a name of its own, where a column explains its repeated rows."""
    tables = [layout for layout in layouts if layout.shape in (LONG, OWN)]
    names = dict.fromkeys(
        name
        for layout in tables
        for name in layout.left_out
        if 0 < len(layout.survey.columns[name].sample) <= _MOST_VALUES
        and column_names.role_of(name) in (None, "peer", "domain")
    )
    telling = {name: found for name in names if (found := _values_by_peer(tables, name))}
    if not telling:
        return
    name = next(iter(matching(telling, *reading.keep) or telling))
    values = set().union(*telling[name].values())
    kept = bool(matching([name], *reading.keep))
    # A column that counts 0, 1, 2 more likely numbers the repeats of one setting.
    counts = any(values == {str(first + i) for i in range(len(values))} for first in (0, 1))
    if not kept and not (counts and column_names.is_metadata(name)):
        choices = [{"keep": [name]}, {"ignore": [name]}]
        reading.doubt(
            f"Rows of one peer on one task conflict, and the column {name} tells them apart. "
            "They may be separate peers, or repeats to be averaged.",
            *(reversed(choices) if counts else choices),
        )
    if kept or not counts:
        parted = {peer for peer, own in telling[name].items() if len(own) > 1}
        for layout in tables:
            layout.setting = name, parted


def _values_by_peer(tables: list[Layout], name: str) -> dict[str, set[str]]:
    """Return each peer's values in this column, if they tell most of the repeated rows apart."""
    rows = Counter(_keys(tables, name))
    tasks = {(peer, task) for peer, task, _ in rows}
    repeats = rows.total() - len(tasks)
    told_apart = len(rows) - len(tasks)
    values = defaultdict(set)
    for peer, _, value in rows:
        values[peer].add(value)
    # A setting goes with whole runs, so each of its values has about as many rows as a run.
    runs = sum(map(len, values.values()))
    is_run_long = 2 * len(rows) / runs > len(tasks) / len(values)
    return values if 2 * told_apart > repeats and is_run_long else {}


def _keys(tables: list[Layout], name: str) -> Iterator[tuple[str, int, str]]:
    for layout in tables:
        [own] = layout.peers
        for batch in layout.survey.batches():
            keys = (batch(layout.event.get(role)) for role in ("id", "task", "domain"))
            for peer, value, *task in zip(
                batch(layout.peer_column), batch(name), *keys, strict=True
            ):
                yield own or peer.strip(), hash((layout.topic, *task)), value.strip()
