"""Which column is the id, the task, the label and so on: as the user says, or else by name."""

import fnmatch
import re
from collections.abc import Iterable

from sigmamem_jax.events.readers import column_names
from sigmamem_jax.events.readers.options import ROLES, Reading
from sigmamem_jax.events.readers.survey import Survey


def matching(columns: Iterable[str], pattern: str) -> list[str]:
    """The column of that name, or else those that match it in any case, or as a pattern."""
    if pattern in (columns := list(columns)):
        return [pattern]
    folded = pattern.strip().casefold()
    return [
        c for c in columns if folded == c.casefold() or fnmatch.fnmatchcase(c.casefold(), folded)
    ]


class Roles:
    """`found` is from a role to its column, and `free` lists the columns that have none."""

    def __init__(self, survey: Survey, reading: Reading) -> None:
        self.columns, self._given = survey.columns, reading.columns
        ignored, self.peers = (
            dict.fromkeys(c for pattern in patterns for c in matching(self.columns, pattern))
            for patterns in (reading.ignore, reading.peers)
        )
        self.found = {
            role: found[0]
            for role, name in reading.columns.items()
            if name and (found := matching(self.columns, name))
        }
        taken = {*ignored, *self.found.values()}
        self.free = {c: column_names.plain(c) for c in self.columns if c not in taken}
        for role in ROLES:
            if role == "correct":
                self._take_label()
            elif role == "time":
                self.take(role, [*filter(self._holds_times, self.named(column_names.TIMES))])
            elif role != "task":
                self.take(role, self.named(column_names.BY_ROLE[role]))
        self._take_task()
        if {"correct", "answer"} & set(self.found):
            columns = {c: self.columns[c] for c in self.named(column_names.PERHAPS_PEER)}
            self.take(
                "peer", [c for c, of in columns.items() if len(of.sample) > 1 and of.longest < 60]
            )

    def named(self, plain_names: Iterable[str]) -> list[str]:
        """The free columns of these names that hold anything, in this order."""
        order = {name: i for i, name in enumerate(plain_names)}
        found = [c for c, plain in self.free.items() if plain in order and c not in self.peers]
        return sorted(
            (c for c in found if self.columns[c].filled), key=lambda c: order[self.free[c]]
        )

    def take(self, role: str, candidates: list[str]) -> bool:
        """The first candidate, unless the role is filled or the user has left it empty."""
        if not candidates or role in self.found or self._given.get(role) == "":
            return False
        self.found[role] = candidates[0]
        del self.free[candidates[0]]
        return True

    def _holds_times(self, name: str) -> bool:
        """Small numbers under a name such as `time` are more likely how long an answer took."""
        column = self.columns[name]
        if 2 * column.numbers > column.filled:
            return column.low > 1e7 or self.free[name] == "timestamp"
        return any(
            re.search(r"\d[-/.]\d+[-/.]\d|\d{8}T|\b20\d\d\b", cell) for cell in column.sample
        )

    def _take_label(self) -> None:
        candidates = self.named(column_names.BY_ROLE["correct"])
        scores = [c for c in candidates if self.columns[c].has_scores or self.columns[c].numbers]
        self.take("correct", sorted(scores, key=lambda c: not self.columns[c].has_labels))
        self.take("gold", [c for c in self.named(["correct"]) if c not in scores])

    def _take_task(self) -> None:
        """A column named `task` or `question` may also hold ids, or the names of benchmarks."""

        def variety(column: str) -> int:
            return len(self.columns[column].sample)

        candidates = self.named(column_names.BY_ROLE["task"])
        texts = [c for c in candidates if not self.columns[c].has_ids]
        keys = [self.found[role] for role in ("id", "task") if role in self.found] + candidates
        most = max(map(variety, keys), default=0)
        topics = [
            c for c in self.named(["task"]) if 2 * variety(c) <= most or variety(c) == 1 < len(keys)
        ]
        self.take("task", sorted((c for c in texts if c not in topics), key=lambda c: -variety(c)))
        self.take("domain", topics)
        self.take("id", [c for c in candidates if c in self.free and c not in texts])
