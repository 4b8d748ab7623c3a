"""A first pass over a table, to learn what each column holds."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sigmamem_jax.events.answers import canonical
from sigmamem_jax.events.readers import cells, tables
from sigmamem_jax.events.readers.tables import Table

_SAMPLED, _SAMPLED_CHARACTERS = 500, 200
_IDENTIFIER = re.compile(r"(?=\D*\d)[\w.:/#?=&%-]+", re.ASCII)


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
    longest: int = 0
    sample: Counter[str] = field(default_factory=Counter)  # the first distinct values

    def see(self, values: Sequence[str]) -> None:
        for cell, count in Counter(values).items():
            if cells.is_missing(cell):
                continue
            self.filled += count
            self.longest = max(self.longest, len(cell))
            if len(self.sample) < _SAMPLED:
                self.sample[cell.strip()[-_SAMPLED_CHARACTERS:]] += count
            if cells.word(cell) is not None:
                self.words += count
            elif (number := cells.number(cell)) is not None:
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
    def has_scores(self) -> bool:
        """Labels, or numbers that might be labels on another scale."""
        numeric = 2 * (self.words + self.numbers) > self.filled
        coded = self.extremes > 0 and len(self.sample) <= 3  # such as −999 for missing
        return self.has_labels or (numeric and (coded or (self.low >= -10 and self.high <= 100)))

    @property
    def is_binary(self) -> bool:
        return 0 < self.filled == self.words + self.extremes

    @property
    def has_ids(self) -> bool:
        ids = sum(bool(_IDENTIFIER.fullmatch(cell)) for cell in self.sample)
        return ids >= 0.9 * len(self.sample)

    def forms(self) -> Counter[str | None]:
        """The sample, as a vote would count it."""
        found: Counter[str | None] = Counter()
        for cell, count in self.sample.items():
            found[canonical(cell)] += count
        return found


@dataclass(frozen=True)
class Survey:
    table: Table
    rows: int
    columns: dict[str, Column]


def survey(table: Table) -> Survey:
    rows, columns = 0, defaultdict[str, Column](Column)
    for batch in table.batches():
        rows += len(batch.numbers)
        for name, values in batch.columns.items():
            columns[name].see(values)
        tables.require_width(table.name, len(columns))
    return Survey(table, rows, dict(columns))


def overlap(values: Counter[str | None], among: Counter[str | None]) -> float:
    """The share of the values that are also found among the others."""
    return sum(count for form, count in values.items() if form in among) / max(values.total(), 1)
