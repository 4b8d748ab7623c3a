"""A table's layout, and giving its columns their roles: as the user says, or else by name."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from sigmamem_jax.events import stated
from sigmamem_jax.events.origin import listed
from sigmamem_jax.events.readers import column_names
from sigmamem_jax.events.readers.options import EVENT_ROLES, REPLY_ROLES, ROLES, Reading, matching
from sigmamem_jax.events.readers.survey import Forms, Survey, overlap

Fields = dict[str, str]  # from a role to its column

WIDE = "a wide table"
LONG = "a long table"
OWN = "one peer's table"
GOLD = "gold answers"
SHORT_ANSWER = 80  # a response no longer than this can be compared with a gold answer


@dataclass(eq=False)
class Layout:
    """All that is settled about a table before its rows are gathered."""

    survey: Survey
    shape: str
    event: Fields
    peers: dict[str, Fields] = field(default_factory=dict)  # under "" if no column is its name
    peer_column: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)  # from a column to the reason
    topic: str | None = None  # the domain of rows that have none
    setting: tuple[str, set[str]] | None = (
        None  # a column that parts peers, and those that it parts
    )
    in_turn: bool = False  # With no id or task, the nth rows of all peers are one event.

    @property
    def is_keyed(self) -> bool:
        """Whether its rows say which task they are about."""
        return self.in_turn or bool({"id", "task"} & set(self.event))

    def columns(self, role: str) -> list[str]:
        return [fields[role] for fields in self.peers.values() if role in fields]

    def described(self) -> dict[str, str]:
        found = self.event | ({"peer": self.peer_column} if self.peer_column else {})
        return found | {role: listed(of) for role in REPLY_ROLES if (of := self.columns(role))}


class Roles:
    """`found` is from a role to its column, and `free` lists the columns that have none."""

    def __init__(self, survey: Survey, reading: Reading, golds: Forms) -> None:
        self.survey = survey
        self.columns = survey.columns
        self.reading = reading
        self._golds: dict[str | None, Forms] = {None: golds}  # by the column of this table's own
        self.peers = matching(self.columns, *reading.peer_columns)
        self.kept = self.peers | matching(self.columns, *reading.keep)  # peers, whatever they hold
        given = {"correct": reading.metric or ""} | dict(reading.columns)
        self.found = {
            r: c[0] for r, name in given.items() if (c := [*matching(self.columns, name)])
        }
        taken = {*matching(self.columns, *reading.ignore), *self.found.values()}
        self.free = {c: column_names.plain(c) for c in self.columns if c not in taken}
        for role in (role for role in ROLES if role != "task"):
            names = column_names.TIMES if role == "time" else column_names.BY_ROLE[role]
            fitting = [c for c in self.named(names) if self.fits(role, c)]
            self.take(role, sorted(fitting, key=self._as_label) if role == "correct" else fitting)
        self.take("gold", [c for c in self.named(["correct"]) if not self.fits("correct", c)])
        self.take("gold", [c for c in self.suggested("gold") if "." not in c])
        self._take_task()
        if {"correct", "answer"} & set(self.found):
            perhaps = {c: self.columns[c] for c in self.named(column_names.PERHAPS_PEER)}
            self.take(
                "peer", [c for c, of in perhaps.items() if len(of.sample) > 1 and of.longest < 60]
            )

    @property
    def golds(self) -> Forms:
        """A sample of the gold answers, in this table or in another."""
        name = self.found.get("gold")
        if name not in self._golds:
            self._golds[name] = self._golds[None] + self.columns[name or ""].forms(
                stated.answer_or_text
            )
        return self._golds[name]

    def layout(self, shape: str, peers: dict[str, Fields], left_out: dict[str, str]) -> Layout:
        event = {role: self.found[role] for role in EVENT_ROLES if role in self.found}
        column = self.found.get("peer") if shape == LONG else None
        return Layout(self.survey, shape, event, peers, column, left_out)

    def answers(self, name: str) -> Forms:
        """Return a column's sample as the answers that its cells state."""
        expected = stated.Expected.by(self.golds)
        return self.columns[name].forms(lambda cell: stated.stated(cell, expected).answer)

    def suggested(self, role: str) -> list[str]:
        """Return the free columns that a word of their name suggests for this role."""
        names = (c for c in self.free if c not in self.kept and self.columns[c].filled)
        return [c for c in names if column_names.role_of(c) == role and self.fits(role, c)]

    def can_grade(self, response: str | None) -> bool:
        if not (response and self.golds):
            return False
        short = 0 < self.columns[response].longest <= SHORT_ANSWER
        return short or overlap(self.answers(response), self.golds) > 0.3

    def is_confidence(self, fields: Fields) -> bool:
        """Whether a peer's `score` is how sure it was, beside answers that gold ones can grade."""
        if "answer" not in fields or not fields.get("correct", "").lower().endswith("score"):
            return False
        score = self.columns[fields["correct"]]
        answers = self.columns[fields["answer"]]
        return score.credits > 2 * score.extremes and overlap(answers.forms(), self.golds) > 0.5

    def named(self, plain_names: Iterable[str]) -> list[str]:
        """The free columns of these names that hold anything, in this order."""
        order = {name: i for i, name in enumerate(plain_names)}
        found = [c for c, plain in self.free.items() if plain in order and c not in self.kept]
        return sorted(
            (c for c in found if self.columns[c].filled), key=lambda c: order[self.free[c]]
        )

    def take(self, role: str, candidates: list[str]) -> None:
        """The first candidate, unless the role is filled or the user has left it empty."""
        if candidates and role not in self.found and self.reading.columns.get(role) != "":
            self.found[role] = candidates[0]
            del self.free[candidates[0]]

    def fits(self, role: str, name: str) -> bool:
        """Whether its cells could have this role."""
        column = self.columns[name]
        if role == "time" and 2 * column.numbers > column.filled:  # or else how long an answer took
            return column.low > 1e7 or self.free[name] == "timestamp"
        if role == "time":
            return any(re.search(r"\d[-/.]\d+[-/.]\d|\d{8}T|\b20\d\d\b", c) for c in column.sample)
        if role == "seconds":
            return all(re.fullmatch(r"[\d.,]+(e[+-]?\d+)?", cell) for cell in column.sample)
        if role == "propensity" or (role == "cost" and "spend" in name.lower()):
            return column.filled == (column.credits if role == "propensity" else column.numbers)
        return role != "correct" or column.has_scores or column.numbers > 0

    def _as_label(self, name: str) -> tuple[bool, bool]:
        """The likeliest sorts first. One that never varies is more likely the status of a call."""
        column = self.columns[name]
        return len(column.sample) == 1 and "correct" not in name.lower(), not column.has_labels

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
        for role in ("task", "id"):
            varied = [c for c in self.suggested(role) if variety(c) > max(most / 2, 1)]
            if len(varied) == 1 and (role == "task" or not {"id", "task"} & set(self.found)):
                self.take(role, [c for c in varied if not self.columns[c].has_labels])
