"""Telling a table's shape: wide, long, one peer's own, or a list of gold answers."""

from collections import Counter

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.readers import column_names
from sigmamem_jax.events.readers.layout import (
    GOLD,
    LONG,
    OWN,
    Forms,
    Layout,
    is_confidence,
    is_short,
)
from sigmamem_jax.events.readers.options import EVENT_ROLES, REPLY_ROLES, Reading, UnrecognisedError
from sigmamem_jax.events.readers.roles import Roles
from sigmamem_jax.events.readers.survey import Survey, overlap
from sigmamem_jax.events.readers.wide import Wide


def of_gold(survey: Survey, reading: Reading, stated: bool) -> Layout | None:
    """The layout of a table of gold answers; None if it is not one, and is not `stated` to be."""
    roles = Roles(survey, reading)
    if stated or column_names.is_gold_file(survey.table.path[-1]):
        roles.take("gold", roles.named(column_names.EITHER))
    found = roles.found
    if stated:
        if len(survey.columns) == 2 and not {"id", "task"} & set(found):
            roles.take("id", list(roles.free))
        if len(survey.columns) == 2 and "gold" not in found:
            found["gold"] = next(
                c for c in survey.columns if c not in (found.get("id"), found.get("task"))
            )
        if "gold" not in found or not {"id", "task"} & set(found):
            raise InputError(
                f"{survey.table.name}: gold answers need a column of them, and one of ids or "
                f"tasks. {_columns(survey)} Name them, as in --column gold=NAME --column id=NAME."
            )
    elif (
        (
            "gold" not in found
            or not {"id", "task"} & set(found)
            or {"peer", *REPLY_ROLES} & set(found)
        )
        or roles.named(column_names.EITHER)
        or Wide(roles, reading, Counter(), survey).has_peers()
    ):
        return None
    return Layout(survey, GOLD, {role: found[role] for role in EVENT_ROLES if role in found})


def of_peers(survey: Survey, reading: Reading, golds: Forms, alone: bool) -> Layout:
    """`golds` is a sample of the gold answers in other tables."""
    roles = Roles(survey, reading)
    if not survey.rows:
        raise UnrecognisedError(f"{survey.table.name}: it has no events. Add rows below a header.")
    if "peer" in roles.found and not roles.peers:
        return _of_replies(survey, roles, golds, LONG)
    others = [
        c for c in roles.free if survey.columns[c].has_labels and not column_names.is_metadata(c)
    ]
    own = "answer" in roles.found or ("correct" in roles.found and not (alone and len(others) > 1))
    if roles.peers or not own:
        wide = Wide(Roles(survey, reading), reading, golds, survey).layout()
        if wide.peers:
            return wide
    return _of_replies(survey, roles, golds, OWN)


def _of_replies(survey: Survey, roles: Roles, golds: Forms, shape: str) -> Layout:
    """A row is one peer's reply to one task."""
    found, name = roles.found, survey.table.name
    _take_answer_and_label(roles, bool(golds), name)
    gold = roles.columns.get(found.get("gold", ""))
    if is_confidence(found, roles.columns, golds + gold.forms() if gold else golds):
        roles.free[found.pop("correct")] = ""
    if "correct" not in found and not ("answer" in found and (golds or "gold" in found)):
        labels = [
            c for c in roles.free if roles.columns[c].has_scores and not column_names.is_metadata(c)
        ]
        if shape == LONG and len(labels) == 1:
            roles.take("correct", labels)
        elif (golds or "gold" in found) and is_short(roles.columns.get(found.get("response", ""))):
            found["answer"] = found["response"]
        else:
            raise (InputError if "answer" in found and shape == LONG else UnrecognisedError)(
                f"{name}: no column says who was right. {_columns(survey)} Name the labels with "
                "--column correct=NAME, or a column for each peer with --peer-columns. To grade "
                "answers, add --gold FILE or --column gold=NAME. If a column marks errors, add "
                "--scale 1:0."
            )
    if not {"id", "task"} & set(found):
        raise UnrecognisedError(
            f"{name}: no column tells which task a row is about. {_columns(survey)} Name one with "
            "--column id=NAME or --column task=NAME."
        )
    event, reply = (
        {r: found[r] for r in some if r in found} for some in (EVENT_ROLES, REPLY_ROLES)
    )
    unused = dict.fromkeys(roles.free, "nothing here needs")
    return Layout(survey, shape, event, {"": reply}, found.get("peer"), unused)


def _take_answer_and_label(roles: Roles, has_gold: bool, name: str) -> None:
    """Beside a prediction, `answer` and `label` are gold. Otherwise they are the peer's."""
    found, answers, labels = roles.found, roles.named(["answer"]), roles.named(["label"])
    ungraded = not (has_gold or labels or {"gold", "correct"} & set(found))
    if "answer" in found or ("response" in found and ungraded):
        roles.take("gold", answers)
    else:
        roles.take("answer", answers)
    if not labels:
        return
    label, given = roles.columns[labels[0]], roles.columns.get(found.get("answer", ""))
    if given:
        is_gold = overlap(given.forms(), label.forms()) > 0.5 or not label.has_scores
        roles.take("gold" if is_gold else "correct", labels)
    elif "correct" in found or not label.has_labels:
        roles.take("answer", labels)
    elif has_gold or "gold" in found:
        gold = roles.columns.get(found.get("gold", ""))
        roles.take(
            "correct" if gold and not overlap(gold.forms(), label.forms()) > 0.5 else "answer",
            labels,
        )
    elif label.numbers and column_names.plain(found.get("peer", "")).startswith(
        ("worker", "annotator")
    ):
        raise InputError(
            f"{name}: the column {excerpt(labels[0])} may hold each worker's answer, or whether it "
            f"was right. Give the right answers with --gold FILE, or add "
            f"--column correct={labels[0]}."
        )
    else:
        roles.take("correct", labels)


def _columns(survey: Survey) -> str:
    return f"The columns are {excerpt(list(survey.columns), 300)}."
