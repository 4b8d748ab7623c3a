"""Telling a table's shape: wide, long, one peer's own, a row a peer, or a list of gold answers."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import stated
from sigmamem_jax.events.readers import asking, column_names, nested, wide
from sigmamem_jax.events.readers.column_names import is_metadata
from sigmamem_jax.events.readers.layout import GOLD, LONG, OWN, Layout, Roles
from sigmamem_jax.events.readers.options import REPLY_ROLES, Reading, UnrecognisedError
from sigmamem_jax.events.readers.survey import Column, Forms, Survey, overlap, survey
from sigmamem_jax.events.readers.tables import Batch

_MODEL = re.compile(r"(?=.*[a-z])(?=.*[\d/])[\w.:/@+()-]+( [\w.()-]+){0,2}", re.IGNORECASE)


def of_gold(found: Survey, reading: Reading, stated: bool) -> Layout | None:
    """The layout of a table of gold answers; None if it is not one, and is not `stated` to be."""
    roles = Roles(found, reading, Counter())
    if stated or column_names.is_gold_file(found.table.path[-1]):
        roles.take("gold", roles.named(column_names.EITHER))
    if stated and len(found.columns) == 2:
        roles.take("id", [] if "task" in roles.found else [*roles.free])
        keys = roles.found.get("id"), roles.found.get("task")
        roles.found.setdefault("gold", next(c for c in found.columns if c not in keys))
    complete = "gold" in roles.found and {"id", "task"} & set(roles.found)
    if stated and not complete:
        raise InputError(
            f"{found.table.name}: gold answers need a column of them, and one of ids or tasks. "
            f"{_columns(found)} Name them, as in --column gold=NAME --column id=NAME."
        )
    others = {"peer", *REPLY_ROLES} & set(roles.found) or roles.named(column_names.EITHER)
    with suppress(InputError):  # about peers' columns, so it has some
        if stated or (complete and not others and not wide.layout(roles).peers):
            return roles.layout(GOLD, {}, {})
    return None


def of_peers(found: Survey, reading: Reading, golds: Forms, alone: bool, rivalled: bool) -> Layout:
    """Return the layout of a table of results.

    Args:
        found: what the table's columns hold.
        reading: what the user has said.
        golds: a sample of the gold answers in other tables.
        alone: whether it is the only table of results.
        rivalled: whether another table of its shape is about the same tasks.
    """
    if not found.rows:
        raise UnrecognisedError(f"{found.table.name}: it has no events. Add rows below a header.")
    roles = Roles(found, reading, golds)
    columns = found.columns
    given = set(roles.found)
    side = roles.found.get("peer") or next((c for c in columns if not columns[c].numbers), "")
    top = [c for c in roles.free if c != side and _holds_results(c, columns[c])]
    if side and len(top) > 1 and (reading.rows or _orientation(roles, side, top)) == "peers":
        return _of_replies(Roles(_turned(found, side, top), Reading(), golds), LONG)
    if nested.GROUP in roles.free and found.table.format == "JSON" and "peer" not in given:
        _take_group(roles)
    if rivalled and "peer" in given:
        roles.free[roles.found.pop("peer")] = ""
    replies = {"correct", "answer"} & given or roles.named(column_names.EITHER)
    peer = roles.found.get("peer")
    if peer and not roles.peers and (replies or not columns[peer].is_binary):
        return _of_replies(roles, LONG)
    if roles.peers or not _is_one_peers(roles, alone, rivalled):
        layout = wide.layout(Roles(found, reading, golds))
        if len(layout.peers) > (rivalled and not roles.peers):
            return layout
    return _of_replies(roles, OWN)


def _take_group(roles: Roles) -> None:
    """The keys above lists of records are peers if the lists repeat the tasks, and else topics."""
    keys = [roles.columns[roles.found[role]] for role in ("task", "id") if role in roles.found]
    repeated = bool(keys) and min(keys[0].sample.values(), default=0) > 1
    roles.take("peer" if repeated else "domain", [nested.GROUP])


def _is_one_peers(roles: Roles, alone: bool, rivalled: bool) -> bool:
    """Whether a row is one reply, so that its other figures are tests and metrics, and no peers."""
    found = roles.found
    if "answer" in found or roles.reading.columns.get("correct"):
        return True
    labels = roles.suggested("correct")
    # Columns such as `small_score` and `large_score` are those of several peers.
    of_peers = [c for c in labels if column_names.of_peer(c) and not is_metadata(c)]
    others = [
        roles.columns[c]
        for c in roles.free
        if roles.columns[c].has_labels and not is_metadata(c) and ("." not in c or c in of_peers)
    ]
    if "correct" in found:
        return not alone or len(others) < 2
    if labels and (len(of_peers) < 2 if rivalled else not others and not of_peers):
        return True
    responses = [found["response"]] if "response" in found else roles.suggested("response")
    if len(responses) != 1 or column_names.of_peer(responses[0]):
        return False
    if not roles.reading.scale and not all(roles.columns[c].needs_no_scale for c in labels):
        return True
    has_gold = "gold" in found or roles.named(["answer"])
    return bool(has_gold) and not any(column.is_binary for column in others)


def _holds_results(name: str, column: Column) -> bool:
    return column.is_binary or (column.has_scores and not is_metadata(name))


def _orientation(roles: Roles, side: str, top: list[str]) -> str:
    """What the rows are. Peers have names like models', and tasks are numbered or are sentences."""
    names = roles.columns[side].sample
    given = set(roles.found)
    if roles.peers or {"correct", "answer"} & given or max(names.values(), default=2) > 1:
        return "tasks"
    binary = 2 * sum(roles.columns[c].is_binary for c in top) > len(top)
    tasks = _is_numbered(top) or all(name.count(" ") > 2 for name in top)
    if "peer" in given:
        return "peers" if (binary or tasks) and not {"id", "task"} & given else "tasks"
    models = 2 * sum(map(bool, map(_MODEL.fullmatch, names))) > len(names)
    broad = len(top) > roles.survey.rows
    signs = models + tasks + broad + (side in roles.free) if not _is_numbered(names) else 0
    turned = broad and tasks and signs > 2
    if 2 <= signs < 4 and (broad or (models and signs == 3)):
        choices = (
            {"rows": rows} for rows in (("peers", "tasks") if turned else ("tasks", "peers"))
        )
        roles.reading.doubt("Each row may be a task, or a peer with a column a task.", *choices)
    return "peers" if turned else "tasks"


def _turned(found: Survey, side: str, top: list[str]) -> Survey:
    """The cells of a table with a row a peer, as a long table."""

    def batches() -> Iterator[Batch]:
        for batch in found.batches():
            long = {"task": [name for name in top for _ in batch.numbers]}
            long |= {
                "peer": [*batch(side)] * len(top),
                "correct": [c for n in top for c in batch(n)],
            }
            yield Batch([*batch.numbers] * len(top), long)

    format = f"{found.table.format}, turned from a row a peer"
    return survey(
        replace(found.table, format=format, batches=batches),
        Reading(labels=found.reading.labels),
        found.table,
    )


def _is_numbered(names: Iterable[str]) -> bool:
    return len({re.sub(r"\d+", "", name) for name in names}) == 1


def _of_replies(roles: Roles, shape: str) -> Layout:
    """A row is one peer's reply to one task."""
    found = roles.found
    name = roles.survey.table.name
    _take_answer_and_label(roles, bool(roles.golds), name)
    _take_suggested(roles)
    by_gold = roles.reading.cells == "answers" and {"correct", "answer"} <= set(found)
    if (by_gold and roles.golds) or roles.is_confidence(found):
        roles.free[found.pop("correct")] = ""
    if "correct" not in found and not ("answer" in found and roles.golds):
        labels = [c for c in roles.free if roles.columns[c].has_scores and not is_metadata(c)]
        if len(labels) == 1 and (shape == LONG or _is_only_label(roles, labels[0])):
            roles.take("correct", labels)
        elif roles.can_grade(found.get("response")):
            found["answer"] = found["response"]
        else:
            raise _no_label(roles, shape)
    keyed = bool({"id", "task"} & set(found))
    if not keyed and not _is_in_turn(roles, shape):
        raise UnrecognisedError(
            f"{name}: no column tells which task a row is about. {_columns(roles.survey)} Name one "
            "with --column id=NAME or --column task=NAME. If every peer met the same tasks in the "
            "same order, add --column id=."
        )
    if not keyed:
        roles.reading.notes.add("No column names a task, so rows were matched by their order", name)
    reply = {role: found[role] for role in REPLY_ROLES if role in found}
    layout = roles.layout(shape, {"": reply}, dict.fromkeys(roles.free, "nothing here needs"))
    return replace(layout, in_turn=not keyed)


def _is_only_label(roles: Roles, name: str) -> bool:
    column = roles.columns[name]
    scaled = column.has_labels or bool(roles.reading.scale)
    return scaled and (len(column.sample) > 1 or not asking.candidates(roles.survey))


def _take_suggested(roles: Roles) -> None:
    """Fill the roles that no whole name has, where one column's name has a word for it."""
    found = roles.found
    labels = [c for c in roles.suggested("correct") if roles.columns[c].needs_no_scale]
    is_guessed = "correct" in found and not roles.reading.columns.get("correct")
    rival = roles.columns[labels[0]] if labels else None
    if is_guessed and rival and roles.columns[found["correct"]].is_status_of(rival):
        roles.free[found.pop("correct")] = ""
    if not ("answer" in found and roles.golds):
        roles.take("correct", labels)
    costs = [c for c in roles.suggested("cost") if roles.columns[c].numbers]
    roles.take("cost", costs if len(costs) == 1 else [])


def _is_in_turn(roles: Roles, shape: str) -> bool:
    """Whether the rows are trials of one task: as many for each peer, and nothing to tell apart."""
    if roles.reading.columns.get("id") == "":
        return True
    if shape != LONG or any(len(roles.columns[c].sample) > 1 for c in roles.free):
        return False
    return len(set(roles.columns[roles.found["peer"]].sample.values())) == 1


def _no_label(roles: Roles, shape: str) -> InputError:
    survey = roles.survey
    message = f"{survey.table.name}: no column says for sure who was right. {_columns(survey)}"
    message += (
        " Name the labels with --column correct=NAME, or a column for each peer with "
        "--peer-columns, or add --rows peers if each row is one. To grade answers, add --gold FILE "
        "or --column gold=NAME. If a column marks errors, add --scale 1:0."
    )
    if len(survey.columns) == 1:
        message += " If cells are parted by another sign, add --delimiter."
    has_results = "answer" in roles.found and shape == LONG
    error = (InputError if has_results else UnrecognisedError)(message)
    for line in asking.candidates(survey):
        error.add_note(line)
    return error


def _take_answer_and_label(roles: Roles, has_gold: bool, name: str) -> None:
    """Beside a prediction, `answer` and `label` are gold. Otherwise they are the peer's."""
    found = roles.found
    answers = roles.named(["answer"])
    labels = roles.named(["label"])
    ungraded = not (has_gold or labels or {"gold", "correct"} & set(found))
    if answers and {"answer", "correct"} <= set(found) and not _could_be_gold(roles, answers[0]):
        roles.take("response", answers)
    elif "answer" in found or ("response" in found and ungraded):
        roles.take("gold", answers)
    else:
        roles.take("answer", answers)
    if not labels:
        return
    label = roles.columns[labels[0]]
    given = roles.columns.get(found.get("answer", ""))
    if given:
        is_gold = overlap(given.forms(), label.forms()) > 0.5 or not label.has_scores
        roles.take("gold" if is_gold else "correct", labels)
    elif "correct" in found or not label.has_labels:
        roles.take("answer", labels)
    elif has_gold or "gold" in found:
        gold = roles.columns.get(found.get("gold", ""))
        unlike = gold and overlap(gold.forms(), label.forms()) <= 0.5
        roles.take("correct" if unlike else "answer", labels)
    elif label.numbers and re.match("worker|annotator", found.get("peer", ""), re.IGNORECASE):
        raise InputError(
            f"{name}: the column {excerpt(labels[0])} may hold each worker's answer, or whether it "
            f"was right. Give the right answers with --gold FILE, or add "
            f"--column correct={labels[0]}."
        )
    else:
        roles.take("correct", labels)


def _could_be_gold(roles: Roles, name: str) -> bool:
    """Of a labelled table. If answers are right, some of them are among the gold ones."""
    if not roles.columns[roles.found["correct"]].total or roles.columns[name].longest < 20:
        return True
    golds = roles.columns[name].forms(stated.answer_or_text)
    return overlap(roles.columns[roles.found["answer"]].forms(), golds) > 0


def _columns(found: Survey) -> str:
    return f"The columns are {excerpt(list(found.columns), 300)}."
