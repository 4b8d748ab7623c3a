"""A table of text cells that can be read twice: once to learn its columns, and once to fill."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import limits
from sigmamem_jax.events.readers import cells, column_names
from sigmamem_jax.events.readers.options import Reading, UnrecognisedError

Row = tuple[int, list[str]]  # after its number
Records = Callable[[], Iterator[tuple[int, Any]]]

HEADER_WITHIN = 30  # rows that are not blank
_BATCH_CELLS, _BATCH_CHARACTERS = 1 << 18, 1 << 24
_TOTAL = re.compile(r"(totals?|sum|mean|average|avg|overall|accuracy|summary):?", re.IGNORECASE)
_FOOTER = re.compile(
    r"((grand|total|sum|mean|average|avg|overall|accuracy|score|all|count|pass|rate|correct|%)\W*)+"
    r"|(exported|generated|created|source|notes?)(:| on | at | by | from | \d).*",
    re.IGNORECASE,
)
_FOOTER_ROWS = 5


class Batch(NamedTuple):
    numbers: Sequence[int]
    columns: dict[str, Sequence[str]]

    def __call__(self, column: str | None) -> Sequence[str]:
        """Blank for a column that these rows lack."""
        return self.columns.get(column or "") or [""] * len(self.numbers)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    format: str
    path: tuple[str, ...]  # its folders, and then its own name with no suffix
    batches: Callable[[], Iterator[Batch]]
    unit: str = "row"
    decimal_comma: bool = False

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def header_rank(row: Sequence[str], reading: Reading) -> tuple[bool, int]:
    """The header is the first row of top rank: it has a name that we know, and the most cells."""
    given = {
        column_names.plain(name) for name in (*reading.columns.values(), *reading.peers) if name
    }
    known = any(
        cells.word(cell) is None
        and (column_names.plain(cell) in given or column_names.is_known(cell))
        for cell in row[:1000]
        if len(cell) < 100
    )
    filled = sum(bool(cell.strip()) for cell in row[1:]) + 1  # an index column has no name
    return known and filled > 1, filled


def of_rows(name: str, unit: str, rows: Iterable[Row], reading: Reading) -> Iterator[Batch]:
    """Titles above the header, blank rows, repeated headers and totals are left out."""
    rows = (row for row in rows if "".join(row[1]).strip())
    if not (head := list(islice(rows, HEADER_WITHIN))):
        raise UnrecognisedError(f"{name}: it has no events. Give a table with a header and rows.")
    top = max(range(len(head)), key=lambda i: header_rank(head[i][1], reading))
    if top:
        reading.notes.add("Left out, as a title above the header", f"{name}, {unit} {head[0][0]}")
    header = _header(f"{name}, {unit} {head[top][0]}", head[top][1], reading)
    first, width = head[top][1], len(header)

    def body() -> Iterator[Row]:
        for number, row, is_footer in _marked(chain(head[top + 1 :], rows)):
            if row == first:
                continue
            if len(row) > width and "".join(row[width:]).strip():
                raise InputError(
                    f"{name}, {unit} {number}: it has {len(row):,} cells, and the header "
                    f"{width:,}. Put text that holds the separator in quotation marks, or name "
                    "every column."
                )
            if is_footer or _is_summary(row, _TOTAL) or (len(row) == 1 < width and unit == "line"):
                reading.notes.add("Left out, as a total or a remark", f"{name}, {unit} {number}")
            elif len(row) == width:
                yield number, row
            else:
                if len(row) < len(first) and unit == "line":
                    reading.notes.add(
                        "Some lines are short, and their last cells count as empty", name
                    )
                yield number, (row + [""] * width)[:width]

    for group in _groups(body(), lambda row: row):
        numbers, values = zip(*group, strict=True)
        yield Batch(numbers, dict(zip(header, zip(*values, strict=True), strict=True)))


def of_records(name: str, unit: str, records: Records) -> Iterator[Batch]:
    """Nested objects become columns such as `scores.small`."""

    def flat() -> Iterator[tuple[int, dict[str, str]]]:
        for number, record in records():
            if not isinstance(record, Mapping):
                raise UnrecognisedError(
                    f"{name}, {unit} {number}: found {excerpt(record)}, not an event. Write an "
                    "object with named fields."
                )
            yield number, _flattened(record)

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


def _header(place: str, row: list[str], reading: Reading) -> list[str]:
    require_width(place, len(row))
    labels = sum(cells.word(cell) is not None or cells.number(cell) in (0, 1) for cell in row)
    numbers = len(row) == 2 and cells.number(row[0]) is not None
    if (labels or numbers) and not header_rank(row, reading)[0]:
        raise UnrecognisedError(
            f"{place}: {excerpt(row)} looks like data, and no header is above it. Add a row that "
            "names the columns, such as task, small, large."
        )
    header = [cell.strip() or f"unnamed column {i}" for i, cell in enumerate(row, 1)]
    [(column, count)] = Counter(header).most_common(1)
    if count > 1:
        raise InputError(f"{place}: two columns are named {excerpt(column)}. Rename or remove one.")
    return header


def _marked(rows: Iterable[Row]) -> Iterator[tuple[int, list[str], bool]]:
    """With whether each is a footer. Only at the very end is a loose likeness to one enough."""
    last: deque[Row] = deque()
    for row in rows:
        last.append(row)
        if len(last) > _FOOTER_ROWS:
            yield *last.popleft(), False
    end = len(last)
    while end > 1 and (
        _is_summary(last[end - 1][1], _FOOTER) or _is_mean(last[end - 1][1], last[0][1])
    ):
        end -= 1
    yield from ((*row, i >= end) for i, row in enumerate(last))


def _is_summary(row: list[str], pattern: re.Pattern[str]) -> bool:
    """Such words, and then numbers alone."""
    filled = (cell for cell in row if cell.strip())
    first = next(filled)
    if len(first) > 80 or not pattern.fullmatch(first.strip()):
        return False
    return all(cells.number(cell) is not None for cell in filled)


def _is_mean(row: list[str], usual: list[str]) -> bool:
    """No name where others have one, and numbers alone, which are not all 0 or 1."""
    numbers = {cells.number(cell) for cell in row if cell.strip()}
    return bool(
        not row[0].strip() and usual[0].strip() and None not in numbers and numbers - {0, 1}
    )


def _flattened(record: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in record.items():
        if type(value) is dict and depth < 3:
            found |= _flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            found[f"{prefix}{key}".strip() or "unnamed column"] = cells.text(value)
    return found


def _groups(rows: Iterable[Any], texts: Callable[[Any], Any]) -> Iterator[list[Any]]:
    group, width, characters = [], 0, 0
    for row in rows:
        group.append(row)
        width, characters = max(width, len(row[1])), characters + sum(map(len, texts(row[1])))
        if len(group) * width > _BATCH_CELLS or len(group) > 4096 or characters > _BATCH_CHARACTERS:
            yield group
            group, width, characters = [], 0, 0
    if group:
        yield group
