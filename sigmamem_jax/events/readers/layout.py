"""Which columns of a table hold what, for the event and for each peer."""

from collections import Counter
from dataclasses import dataclass, field

from sigmamem_jax.events.origin import listed
from sigmamem_jax.events.readers.options import REPLY_ROLES
from sigmamem_jax.events.readers.survey import Column, Survey, overlap

Fields = dict[str, str]  # from a role to its column
Forms = Counter[str | None]

WIDE, LONG, OWN, GOLD = "a wide table", "a long table", "one peer's table", "gold answers"
SHORT_ANSWER = 80  # a response no longer than this can be compared with a gold answer


@dataclass
class Layout:
    survey: Survey
    shape: str
    event: Fields
    peers: dict[str, Fields] = field(default_factory=dict)  # under "" if no column is its name
    peer_column: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)  # from a column to the reason
    topic: str | None = None  # the domain of rows that have none

    @property
    def is_keyed(self) -> bool:
        """Whether its rows say which task they are about."""
        return bool({"id", "task"} & set(self.event))

    def described(self) -> dict[str, str]:
        found = self.event | ({"peer": self.peer_column} if self.peer_column else {})
        for role in REPLY_ROLES:
            if columns := [fields[role] for fields in self.peers.values() if role in fields]:
                found[role] = listed(columns)
        return found


def is_short(column: Column | None) -> bool:
    return column is not None and 0 < column.longest <= SHORT_ANSWER


def is_confidence(fields: Fields, columns: dict[str, Column], golds: Forms) -> bool:
    """Whether a peer's `score` is how sure it was, beside answers that gold ones can grade."""
    if not {"correct", "answer"} <= set(fields) or not fields["correct"].lower().endswith("score"):
        return False
    score, answers = columns[fields["correct"]], columns[fields["answer"]]
    return score.credits > 2 * score.extremes and overlap(answers.forms(), golds) > 0.5
