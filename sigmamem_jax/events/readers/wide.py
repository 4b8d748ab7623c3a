"""Finding the peers among the columns of a wide table, where a row is a task."""

import re
from collections import defaultdict

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.answers import TRUTHS
from sigmamem_jax.events.readers import column_names
from sigmamem_jax.events.readers.column_names import is_metadata
from sigmamem_jax.events.readers.layout import SHORT_ANSWER, WIDE, Fields, Layout, Roles
from sigmamem_jax.events.readers.options import REPLY_ROLES
from sigmamem_jax.events.readers.survey import overlap

BY_NAME = "are no peers, by their names and cells"
NO_PEERS = "belong to no one peer"
NO_RESULTS = "hold no labels or answers"
_EITHER = "may hold a peer's answers, or whether it was right: the gold answers look alike."
_YES_OR_NO = {"yes", "no", "Y", "N"}


def layout(roles: Roles) -> Layout:
    roles.take("gold", roles.named(column_names.EITHER))
    why = {roles.found[role]: NO_PEERS for role in ("peer", *REPLY_ROLES) if role in roles.found}
    peers, bare = _by_affix(roles, why)
    extras = _extras(roles, peers, bare)
    answers = _answer_columns(roles, bare)
    binary = (roles.columns[name] for name in bare if roles.columns[name].is_binary)
    labels = {cell for column in binary for cell in column.sample}
    for name in bare:
        if name not in roles.kept and (roles.peers or name in extras):
            why[name] = "are not among --peer-columns" if roles.peers else "are each peer's extras"
        elif name not in roles.kept and (is_metadata(name) or column_names.is_known(name)):
            why[name] = BY_NAME
        elif role := _role_of(roles, name, peers[name], name in answers, labels):
            peers[name][role] = name
        else:
            why[name] = NO_RESULTS
    graded = {}
    for peer, fields in peers.items():
        wanted = not roles.peers or roles.kept.keys() & {peer, *fields.values()}
        if wanted and _is_graded(roles, fields, answers, why):
            graded[peer] = fields
        else:
            why |= dict.fromkeys(fields.values(), "belong to no graded peer")
    return roles.layout(WIDE, graded, why)


def _role_of(roles: Roles, name: str, own: Fields, answers: bool, labels: set[str]) -> str | None:
    """Of a column that bears a peer's name alone. `labels` are the cells that other such hold."""
    column = roles.columns[name]
    if not column.filled or {"correct", "answer"} <= set(own):
        return None
    if "correct" in own:
        return (
            "answer"
            if column.longest <= SHORT_ANSWER
            else None
            if "response" in own
            else "response"
        )
    if answers and "answer" not in own:
        return "answer"
    if len(name) == 1 and name.upper() in roles.golds and not column.has_labels:
        return None  # an option of a multiple-choice question
    # If a quarter of its cells are like the others' labels, the rest are errors to be named.
    alike = sum(column.sample[cell] for cell in labels) >= max(column.filled / 4, 2)
    if column.has_scores or (column.numbers and roles.reading.scale):
        return "correct"
    if name in roles.kept and roles.golds:
        return "answer"
    return (
        "correct" if name in roles.kept or (alike and column.numbers == column.extremes) else None
    )


def _by_affix(roles: Roles, why: dict[str, str]) -> tuple[dict[str, Fields], list[str]]:
    """The peers in names such as `small_cost`, and the other columns."""
    peers = defaultdict[str, Fields](dict)
    bare = []
    spelling = {c.casefold(): c for c in roles.free}
    parted = {c: column_names.of_peer(c) or ("", "") for c in roles.free}
    labelled = {
        c.casefold() for c in roles.free if roles.columns[c].has_labels and not parted[c][1]
    }
    scored = {peer.casefold() for peer, role in parted.values() if role == "correct"}
    for column, (peer, role) in parted.items():
        names_the_writer = role == "response" and column_names.role_of(column) == "peer"
        odd = is_metadata(peer) or is_metadata(column) or names_the_writer
        odd = not roles.fits(role, column) if role in ("propensity", "seconds") else odd
        # Falcon-Reward is a peer of its own, beside Falcon and a peer that has no such column.
        apart = role == "correct" and peer.casefold() in labelled and not labelled <= scored
        if not role or apart or (odd and column not in roles.kept):
            bare.append(column)
        elif role in (fields := peers[spelling.get(peer.casefold(), peer)]):
            why[column] = "repeat a peer's other column"
        else:
            fields[role] = column
    return peers, bare


def _extras(roles: Roles, peers: dict[str, Fields], bare: list[str]) -> set[str]:
    """Such as `small.steps` and `large.steps`, beside `small.correct` or the labels in `small`."""
    binary = {c for c in bare if roles.columns[c].is_binary}
    by_ending = defaultdict(list)
    for column in bare:
        for sign in re.finditer("[|.:/ _-]", column[:300]):
            stem = column[: sign.start()]
            ending = column[sign.end() :]
            if (stem in peers and column not in peers) or (stem in binary and column not in binary):
                by_ending[ending].append(column)
    return {column for columns in by_ending.values() if len(columns) > 1 for column in columns}


def _is_graded(roles: Roles, fields: Fields, answers: set[str], why: dict[str, str]) -> bool:
    if "answer" not in fields and fields.get("correct") in answers:
        fields["answer"] = fields.pop("correct")
    if "correct" in fields:
        by_gold = roles.reading.cells == "answers" and "answer" in fields and roles.golds
        if roles.columns[fields["correct"]].filled and not (by_gold or roles.is_confidence(fields)):
            return True
        why[fields.pop("correct")] = "hold no labels (a formula needs its saved value)"
    if "answer" not in fields and roles.can_grade(fields.get("response")):
        fields["answer"] = fields["response"]
    return "answer" in fields and bool(roles.golds)


def _answer_columns(roles: Roles, bare: list[str]) -> set[str]:
    """Answers look like the gold ones. A column of yes and no, or of 0 and 1, may be either."""
    golds = roles.golds
    reading = roles.reading
    found = set[str]()
    either = []
    names = [c for c in bare if c in roles.kept or not is_metadata(c)]
    names += [c for c, plain in roles.free.items() if plain.endswith("label") and c not in bare]
    plain = False  # whether some column can only be answers, so that the others are too
    for name in names if golds and reading.cells != "labels" else ():
        column = roles.columns[name]
        forms = roles.answers(name)
        share = overlap(forms, golds)
        covered = overlap(golds, forms)
        truths = column.is_binary and {*golds, *forms} <= {*TRUTHS}
        plain |= not column.is_binary and min(share, covered) >= 0.5
        if reading.cells == "answers" or not column.has_scores:
            found.update([name] * (truths or share >= 0.05))
        elif not reading.scale and (truths or share >= 0.5):
            either.append((name, truths, share >= 0.5 and (column.words > 0 or covered > 0.9)))
            found.update([name] * (covered >= 0.5 and not column.is_binary))
    for name, truths, same in either:
        if plain or (truths and not same and {*roles.columns[name].forms()} <= _YES_OR_NO):
            found.add(name)
        if same and not plain and roles.columns[name].is_binary:
            place = f"{roles.survey.table.name}: the column {excerpt(name)}"
            raise InputError(f"{place} {_EITHER} Add --cells answers or --cells labels.")
        if truths and not plain:
            kinds = ("answers", "labels") if name in found else ("labels", "answers")
            reading.doubt(f"Each column {_EITHER}", *({"cells": kind} for kind in kinds))
    return found
