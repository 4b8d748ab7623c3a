"""A first pass over a table, to learn what each column holds and which rows are no events."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.answers import canonical
from sigmamem_jax.events.readers import cells, tables
from sigmamem_jax.events.readers.options import Reading, matching
from sigmamem_jax.events.readers.tables import Batch, Table

Forms = Counter[str | None]

_SAMPLED = 500
_FOOTER_ROWS = 5
_IDENTIFIER = re.compile(r"(?=\D*\d)[\w.:/#?=&%-]+", re.ASCII)
_TOTAL = re.compile(
    r"(?i)((grand|totals?|sum|summary|mean|average|avg|overall|accuracy|score|all|count|pass|rate"
    r"|correct|%)[\s:()]*){1,4}"
)
_REMARK = re.compile(r"(?i)(exported|generated|created|source|notes?)(:| on | at | by | from | \d)")


@dataclass
class Column:
    filled: int = 0
    words: int = 0  # such as yes and fail
    numbers: int = 0
    credits: int = 0  # the numbers from 0 to 1
    extremes: int = 0  # those that are 0 or 1
    signs: int = 0  # −1 or 1
    low: float = math.inf
    high: float = -math.inf
    total: float = 0  # of the words and the numbers
    longest: int = 0
    sample: Counter[str] = field(default_factory=Counter)  # the first distinct values
    head: list[float | None] = field(default_factory=list)  # the first rows' labels

    def see(self, values: Sequence[str]) -> None:
        self.head = self.head or [*map(cells.value, values[:200])]
        for cell, count in Counter(values).items():
            if cells.is_missing(cell):
                continue
            self.filled, self.longest = self.filled + count, max(self.longest, len(cell))
            if len(self.sample) < _SAMPLED:
                self.sample[cell.strip()[:-160][:40] + cell.strip()[-160:]] += count
            number = cells.value(cell)
            if number is None:
                continue
            self.total += count * number
            if cells.word(cell) is not None:
                self.words += count
            else:
                self.numbers += count
                self.credits += count * (0 <= number <= 1)
                self.extremes += count * (number in (0, 1))
                self.signs += count * (abs(number) == 1)
                self.low, self.high = min(self.low, number), max(self.high, number)

    @property
    def has_labels(self) -> bool:
        """Mostly. The rest is then an error that names its place."""
        return 2 * (self.words + self.credits) > self.filled

    @property
    def needs_no_scale(self) -> bool:
        """Whether it holds labels, of which at most one in twenty is outside 0 to 1."""
        return self.has_labels and 20 * (self.numbers - self.credits) <= self.filled

    @property
    def has_scores(self) -> bool:
        """Labels, or numbers that might be labels on another scale."""
        numeric = 2 * (self.words + self.numbers) > self.filled
        coded = self.extremes > 0 and len(self.sample) <= 3  # such as −999 for missing
        return self.has_labels or (numeric and (coded or (self.low >= -10 and self.high <= 100)))

    @property
    def is_binary(self) -> bool:
        return 0 < self.filled == self.words + self.extremes

    @property
    def mean(self) -> float:
        return self.total / max(self.words + self.numbers, 1)

    @property
    def has_ids(self) -> bool:
        return sum(map(bool, map(_IDENTIFIER.fullmatch, self.sample))) >= 0.9 * len(self.sample)

    def is_status_of(self, label: "Column") -> bool:
        """Whether it is nearly always true, and a label that varies is right only where it is."""
        pairs = zip(self.head, label.head, strict=False)
        implied = all(status or not credit for status, credit in pairs)
        return self.is_binary and self.mean >= 0.9 > label.mean and implied

    def forms(self, read: Callable[[str], str] = str) -> Forms:
        """The sample, as a vote would count it."""
        found: Forms = Counter()
        for cell, count in self.sample.items():
            found[canonical(read(cell))] += count
        return found


@dataclass(eq=False)
class Survey:
    table: Table
    source: Table  # the same, unless that was turned
    reading: Reading
    rows: int = 0
    columns: dict[str, Column] = field(default_factory=dict)
    skipped: set[int] = field(default_factory=set)  # the numbers of rows
    names: list[str] = field(default_factory=list)  # of the rows that might have been

    def batches(self) -> Iterator[Batch]:
        return (batch.without(self.skipped) for batch in self.table.batches())

    def see(self, batch: Batch) -> None:
        self.rows += len(batch.numbers)
        for name, values in batch.columns.items():
            if name.endswith(tables.REPEAT):
                twice = excerpt(name.rstrip(tables.REPEAT))
                raise InputError(f"{self.table.name}: two columns are named {twice}. Rename one.")
            seen = [*map(self.reading.translated, values)] if self.reading.labels else values
            self.columns.setdefault(name, Column()).see(seen)
        tables.require_width(self.table.name, len(self.columns))


def survey(table: Table, reading: Reading, source: Table | None = None) -> Survey:
    """A row that may be a total is held back, until the other rows can tell."""
    found = Survey(table, source or table, reading)
    held = list[tuple[int, str, dict[str, str]]]()
    for batch in table.batches():
        odd = [*_perhaps_totals(batch, reading)]
        found.see(batch.without({number for number, _, _ in odd}))
        held += odd
    for number, name, row in sorted(held, key=lambda one: bool(_TOTAL.fullmatch(one[1]))):
        found.names.append(name)
        total, sure = _is_total(name, row, found)
        kept = matching([name], *reading.keep)
        if kept or matching([name], *reading.ignore):
            total = not kept
        elif name and not sure:
            choices = [{"keep": [name]}, {"ignore": [name]}][:: -1 if total else 1]
            reading.doubt(f"The row {excerpt(name)} may be a task, or a total.", *choices)
        if total:
            found.skipped.add(number)
            reading.notes.add("Left out, as a total or a remark", table.place(number))
        else:
            found.see(Batch([number], {column: [cell] for column, cell in row.items()}))
    return found


def overlap(values: Forms, among: Forms) -> float:
    """The share of the values that are also found among the others."""
    return sum(count for form, count in values.items() if form in among) / max(values.total(), 1)


def _perhaps_totals(batch: Batch, reading: Reading) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Rows of one name and then numbers: those named like a total, and the last few."""
    size = len(batch.numbers)
    sides = [*batch.columns.values()][:2]
    totals = {
        cell
        for cell in set().union(*sides)
        if _TOTAL.fullmatch(cell[:40].strip()) or cell in reading.ignore
    }
    named = {i for side in sides if totals for i, cell in enumerate(side) if cell in totals}
    for i in sorted(named | {*range(max(size - _FOOTER_ROWS, 1), size)}):
        row = {column: values[i] for column, values in batch.columns.items()}
        texts = [
            c.strip() for c in row.values() if not cells.is_missing(c) and cells.number(c) is None
        ]
        plain = all(cells.number(cell) in (None, 0, 1) for cell in [*row.values()][1:])
        name = "".join(texts[:1])
        if len(texts) < 2 and (i in named or not plain or _REMARK.match(name)):
            yield batch.numbers[i], name, row


def _is_total(name: str, row: dict[str, str], survey: Survey) -> tuple[bool, bool]:
    """With whether that is sure. Its figures have to bear out its name, or be the others' means."""
    (side, first), *rest = row.items()
    given = [(survey.columns[c], cell, cells.number(cell)) for c, cell in rest]
    figures = [(column, cell, value) for column, cell, value in given if value is not None]
    if not figures:
        return bool(_REMARK.match(name) or _TOTAL.fullmatch(name)), True

    def sums_up(column: Column, cell: str, value: float) -> bool:
        places = len(re.sub(r"^[^.,]*[.,]?", "", cell.strip(" %"))) + 2 * ("%" in cell)
        means = column.mean, column.total / max(survey.rows, 1)
        near = (abs(value - m * scale) <= 0.51 * 10**-places for m in means for scale in (1, 100))
        return math.isclose(value, column.total) or (
            (places > 0 or value > column.high) and any(near)
        )

    values = {value for _, _, value in figures}
    agrees = all(sums_up(*one) for one in figures)
    foreign = any(
        not c.words + c.numbers or (c.is_binary and v not in (0, 1)) for c, _, v in figures
    )
    if _TOTAL.fullmatch(name) or (not name and not first.strip() and survey.columns[side].filled):
        return agrees or foreign or not values <= {0, 1}, agrees or foreign or values <= {0, 1}
    telling = (
        agrees and len(figures) > 1 and survey.rows > 3 and any(10 * v % 1 or v > 1 for v in values)
    )
    return telling and foreign, not telling or foreign
