"""A table of text cells that can be read twice: once to learn its columns, and once to fill."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import accumulate, chain, compress, islice, pairwise, takewhile
from typing import Any, NamedTuple

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import limits
from sigmamem_jax.events.readers import cells, column_names, nested
from sigmamem_jax.events.readers.options import Reading, UnrecognisedError

Row = tuple[int, list[str]]  # after its number
Records = Callable[[], Iterator[tuple[int, Any]]]

HEADER_WITHIN = 30  # rows that are not blank
_BATCH_CELLS = 1 << 18
_BATCH_CHARACTERS = 1 << 24
REPEAT = "\0"  # after the name of a column that repeats one, which only some tools may do


class Batch(NamedTuple):
    numbers: Sequence[int]
    columns: Mapping[str, Sequence[str]]

    def __call__(self, column: str | None) -> Sequence[str]:
        """Blank for a column that these rows lack."""
        return self.columns.get(column or "") or [""] * len(self.numbers)

    def without(self, numbers: Set[int]) -> "Batch":
        if numbers.isdisjoint(self.numbers):
            return self
        kept = [number not in numbers for number in self.numbers]
        columns = {name: [*compress(values, kept)] for name, values in self.columns.items()}
        return Batch([*compress(self.numbers, kept)], columns)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    format: str
    path: tuple[str, ...]  # its folders, and then its own name with no suffix
    batches: Callable[[], Iterator[Batch]]
    unit: str = "row"
    decimal_comma: bool = False
    objects: Callable[[], Iterable[Any]] = tuple  # The rows of JSON, before they are flattened.

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def records(self) -> Iterator[tuple[int, Any]]:
        for numbers, columns in self.batches():
            for number, *row in zip(numbers, *columns.values(), strict=True):
                yield number, dict(zip(columns, row, strict=True))


def of_rows(name: str, unit: str, rows: Iterable[Row], reading: Reading) -> Iterator[Batch]:
    """Titles above the header, blank rows and repeated headers are left out."""
    rows = (row for row in rows if "".join(row[1]).strip())
    head = list(islice(rows, HEADER_WITHIN))
    if not head:
        raise UnrecognisedError(f"{name}: it has no events. Give a table with a header and rows.")
    top = max(range(len(head)), key=lambda i: _header_rank(head[i][1], reading))
    require_width(f"{name}, {unit} {head[top][0]}", len(first := head[top][1]))
    start, stop, names = _stacked([row for _, row in head], top) or (top, top + 1, first)
    if start:
        reading.notes.add("Left out, as a title above the header", f"{name}, {unit} {head[0][0]}")
    if _is_data(names) and not _header_rank(names, reading)[0]:
        raise UnrecognisedError(
            f"{name}, {unit} {head[top][0]}: {excerpt(first)} looks like data, and no header is "
            "above it. Add a row that names the columns, such as task, small, large."
        )
    header = []
    seen = Counter[str]()
    width = len(names)
    for i, cell in enumerate(map(str.strip, names), 1):
        header.append(cell + REPEAT * seen[cell] if cell else f"unnamed column {i}")
        seen[cell] += 1

    def body() -> Iterator[Row]:
        for number, row in chain(head[stop:], rows):
            if len(row) > width and "".join(row[width:]).strip():
                raise InputError(
                    f"{name}, {unit} {number}: it has {len(row):,} cells, and the header "
                    f"{width:,}. Put text that holds the separator in quotation marks, name every "
                    "column, or give the right --delimiter."
                )
            if len(row) == 1 < width and unit == "line":
                reading.notes.add("Left out, as a total or a remark", f"{name}, {unit} {number}")
            elif row != first:
                if len(row) < width and unit == "line":
                    reading.notes.add(
                        "Some lines are short, and their last cells count as empty", name
                    )
                yield number, row if len(row) == width else (row + [""] * width)[:width]

    for group in _groups(body(), lambda row: row):
        numbers, values = zip(*group, strict=True)
        yield Batch(numbers, dict(zip(header, zip(*values, strict=True), strict=True)))


def of_records(name: str, unit: str, records: Records, paths: Sequence[str]) -> Iterator[Batch]:
    """Nested objects become columns. A field that lies deeper is one if `paths` names it."""

    def flat() -> Iterator[tuple[int, dict[str, str]]]:
        for number, record in records():
            if not isinstance(record, Mapping):
                raise UnrecognisedError(
                    f"{name}, {unit} {number}: found {excerpt(record)}, not an event. Write an "
                    "object with named fields."
                )
            for finest in nested.finest(record):
                row = nested.flattened(finest)
                for path in paths:
                    if path not in row and (value := nested.at(finest, path)) is not None:
                        row[path] = cells.text(value)
                yield number, row

    for group in _groups(flat(), dict.values):
        numbers, rows = zip(*group, strict=True)
        header = dict.fromkeys(chain.from_iterable(rows))
        require_width(name, len(header))
        yield Batch(numbers, {column: [row.get(column, "") for row in rows] for column in header})


def require_width(place: str, columns: int) -> None:
    if columns > limits.COLUMNS:
        raise InputError(
            f"{place}: there are over {limits.COLUMNS:,} columns. Write a long table, with a row "
            "for each task and peer."
        )


def _header_rank(row: Sequence[str], reading: Reading) -> tuple[bool, int]:
    """The header is the first row of top rank: it has a name that we know, and the most cells."""
    given = set(
        map(column_names.plain, filter(None, (*reading.columns.values(), *reading.peer_columns)))
    )
    names = (cell for cell in row[:1000] if len(cell) < 100 and cells.word(cell) is None)
    known = any(column_names.plain(n) in given or column_names.is_known(n) for n in names)
    filled = sum(bool(cell.strip()) for cell in row[1:]) + 1  # an index column has no name
    return known and filled > 1, filled


def _is_data(row: Sequence[str]) -> bool:
    """Labels, or a pair that starts with a number. Columns may be numbered 0, 1, 2, though."""
    numbers = [cells.number(cell) for cell in row]
    if len(row) > 3 and all(a is not None and b == a + 1 for a, b in pairwise(numbers[1:])):
        return False
    labels = {0, 1} & set(numbers) or any(cells.word(cell) is not None for cell in row)
    return bool(labels) or (len(row) == 2 and numbers[0] is not None)


def _stacked(head: list[list[str]], top: int) -> tuple[int, int, list[str]] | None:
    """A header of two rows, with peers in one and roles in the other: its extent and its names."""
    for start in range(max(top - 1, 0), min(top + 1, len(head) - 2)):
        upper, lower, below = ([cell.strip() for cell in row] for row in head[start : start + 3])
        upper += [""] * (len(lower) - len(upper))
        upper = list(accumulate(upper, lambda last, cell: cell or last, initial=""))[1:]  # merged
        names = ["|".join(filter(None, pair)) for pair in zip(upper, lower, strict=False)]
        roles = [[*filter(column_names.is_affix, row)] for row in (upper, lower)]
        grouped = 1 < len({*upper}) < len(upper) and any(len({*r}) < len(r) for r in roles)
        if grouped and len({*names}) == len(names) and not any(map(cells.number, lower)):
            # pandas names the index in a third row of its own.
            index = [*takewhile(bool, below)]
            index *= not any(below[len(index) :]) and all(name.count(" ") < 2 for name in index)
            return start, start + 2 + bool(index), index + names[len(index) :]
    return None


def _groups(rows: Iterable[Any], texts: Callable[[Any], Any]) -> Iterator[list[Any]]:
    group = []
    width = 0
    characters = 0
    for row in rows:
        group.append(row)
        width = max(width, len(row[1]))
        characters = characters + sum(map(len, texts(row[1])))
        if len(group) * width > _BATCH_CELLS or len(group) > 4096 or characters > _BATCH_CHARACTERS:
            yield group
            group = []
            width = 0
            characters = 0
    if group:
        yield group
