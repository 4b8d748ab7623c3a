"""Finding the peers among the columns of a wide table."""

from collections import defaultdict
from functools import cached_property

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.readers import column_names
from sigmamem_jax.events.readers.layout import WIDE, Fields, Forms, Layout, is_confidence, is_short
from sigmamem_jax.events.readers.options import EVENT_ROLES, REPLY_ROLES, Reading
from sigmamem_jax.events.readers.roles import Roles
from sigmamem_jax.events.readers.survey import Survey, overlap


class Wide:
    """A row is a task, and a peer has one column or several."""

    def __init__(self, roles: Roles, reading: Reading, golds: Forms, survey: Survey) -> None:
        self._roles, self._reading, self._survey = roles, reading, survey
        roles.take("gold", roles.named(column_names.EITHER))
        gold = roles.columns.get(roles.found.get("gold", ""))
        self._why: dict[str, str] = {}  # from a column that is left out to the reason
        self._golds = golds + gold.forms() if gold else golds

    def has_peers(self) -> bool:
        try:
            return bool(self.layout().peers)
        except InputError:
            return True

    def layout(self) -> Layout:
        found, named = self._roles.found, self._roles.peers
        peers, spelling = (
            defaultdict[str, Fields](dict),
            {c.casefold(): c for c in self._roles.free},
        )
        why = self._why
        why |= {
            found[role]: "belong to no one peer" for role in ("peer", *REPLY_ROLES) if role in found
        }
        bare = []
        for column in self._roles.free:
            parts = column_names.of_peer(column)
            if not parts or (
                column not in named and any(map(column_names.is_metadata, (parts[0], column)))
            ):
                bare.append(column)
            elif parts[1] in (fields := peers[spelling.get(parts[0].casefold(), parts[0])]):
                why[column] = "repeat a peer's other column"
            else:
                fields[parts[1]] = column
        for column in bare:
            if named and column not in named:
                why[column] = "are not among --peer-columns"
            elif column not in named and (
                column_names.is_metadata(column) or column_names.is_known(column)
            ):
                why[column] = "are no peers, by their names"
            elif role := self._role_of(column, peers.get(column, {}), column in named):
                peers[column][role] = column
            else:
                why[column] = "hold no labels or answers"
        kept = {}
        for peer, fields in peers.items():
            if (not named or named.keys() & {peer, *fields.values()}) and self._is_graded(fields):
                kept[peer] = fields
            else:
                why |= dict.fromkeys(fields.values(), "belong to no graded peer")
        event = {role: found[role] for role in EVENT_ROLES if role in found}
        return Layout(self._survey, WIDE, event, kept, None, why)

    def _is_graded(self, fields: Fields) -> bool:
        columns = self._roles.columns
        either = column_names.plain(fields.get("correct", "")).endswith("label")
        if either and "answer" not in fields and self._are_answers(fields["correct"]):
            fields["answer"] = fields.pop("correct")
        if "correct" in fields:
            if columns[fields["correct"]].filled and not is_confidence(
                fields, columns, self._golds
            ):
                return True
            self._why[fields.pop("correct")] = "hold no labels (a formula needs its saved value)"
        if (
            self._golds
            and "answer" not in fields
            and is_short(columns.get(fields.get("response", "")))
        ):
            fields["answer"] = fields["response"]
        return bool(self._golds) and "answer" in fields

    def _role_of(self, name: str, fields: Fields, named: bool) -> str | None:
        column = self._roles.columns[name]
        if not column.filled or {"correct", "answer"} <= set(fields):
            return None
        if "correct" in fields:
            return "answer" if is_short(column) else None if "response" in fields else "response"
        if "answer" not in fields and self._are_answers(name):
            return "answer"
        if len(name) == 1 and name.upper() in self._golds and not column.has_labels:
            return None  # an option of a multiple-choice question
        if column.has_scores or (column.numbers and self._reading.scale):
            return "correct"
        return ("answer" if self._golds else "correct") if named else None

    def _are_answers(self, name: str) -> bool:
        """Answers look like the gold ones. A column of yes and no, or of 0 and 1, may be either."""
        column, stated = self._roles.columns[name], self._reading.cells
        if not self._golds or stated == "labels":
            return False
        found, covered = overlap(column.forms(), self._golds), overlap(self._golds, column.forms())
        if stated == "answers" or not column.has_scores:
            return found >= 0.05
        if self._reading.scale or found < 0.5:
            return False
        if (not column.is_binary and covered >= 0.5) or self._has_plain_answers:
            return True
        if not column.is_binary:
            return False
        if column.words or covered > 0.9:
            raise InputError(
                f"{self._survey.table.name}: the column {excerpt(name)} may hold a peer's answers, "
                "or whether it was right: the gold answers look the same. Add --cells answers or "
                "--cells labels."
            )
        return False

    @cached_property
    def _has_plain_answers(self) -> bool:
        """Whether some bare column can only be answers, so that the others are too."""
        bare = (
            c
            for c in self._roles.free
            if not (column_names.is_metadata(c) or column_names.of_peer(c))
        )
        samples = (
            self._roles.columns[c].forms() for c in bare if not self._roles.columns[c].is_binary
        )
        return any(
            min(overlap(one, self._golds), overlap(self._golds, one)) >= 0.5 for one in samples
        )
