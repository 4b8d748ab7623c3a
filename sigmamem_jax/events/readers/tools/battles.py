"""Pairwise battles, from Chatbot Arena, MT-Bench and AlpacaEval. A tie is half for each."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events.readers import cells, column_names
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply

NAME = "pairwise battles"

_SIDES = (("model_a", "model_b"), ("model_1", "model_2"), ("generator_1", "generator_2"))
_VERDICTS = ("winner", "g1_winner", "winner_tie", "preference")
_TASKS = ("instruction", "prompt", "question", "conversation_a")


def recognises(record: Mapping[str, Any]) -> bool:
    """A wide table may have the same names, for columns of labels or of answers."""
    record = _in_lower_case(record)
    names = (cells.text(record[a]) for a, b in _SIDES if a in record and b in record)
    graded = {column_names.plain(str(name)) for name in record} & {*column_names.BY_ROLE["gold"]}
    named = any(name and cells.value(name) is None for name in names)
    return named and not graded and any(verdict in record for verdict in _VERDICTS)


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    for original in log.each():
        record = _in_lower_case(original)
        sides = next(sides for sides in _SIDES if sides[0] in record)
        verdict = next(name for name in _VERDICTS if name in record)
        log.used = {"peer": ", ".join(sides), "correct": verdict}
        won = _second_won(record, sides)
        task = cells.unlisted(cells.text(next(filter(None, map(record.get, _TASKS)), None)))
        id = "/".join(
            filter(None, (cells.text(record.get(k)) for k in ("question_id", "id", "turn")))
        )
        event = {"id": id, "task": task, "domain": record.get("dataset") or record.get("category")}
        event |= {"time": record.get("tstamp"), "fields": original}
        if verdict == "preference":  # every model meets one reference, so their shares compare
            reading.notes.add("Left out, as the reference that each peer met", record[sides[0]])
            yield event | {
                "peer": record[sides[1]],
                "correct": won,
                "response": record.get("output_2"),
            }
            continue
        for side, credit in zip(sides, (None if won is None else 1 - won, won), strict=True):
            yield event | {"peer": record[side], "correct": credit, "event": log.place}


def _in_lower_case(record: Mapping[str, Any]) -> dict[str, Any]:
    return {str(name).strip().lower().replace(" ", "_"): value for name, value in record.items()}


def _second_won(record: Mapping[str, Any], sides: tuple[str, str]) -> float | None:
    if "winner_tie" in record:
        tie, second = (
            cells.label(cells.text(record[f"winner_{k}"]), None) for k in ("tie", sides[1])
        )
        return second + tie / 2
    if not {"winner", "g1_winner"} & set(record):  # from 1 to 2, and in older files 0 is a tie
        preference = cells.number(cells.text(record["preference"]))
        return None if preference is None or preference < 0 else (preference or 1.5) - 1
    names = {
        side: i
        for i, s in enumerate(sides)
        for side in (s, s.replace("_", " "), s[-1], str(record[s]).lower())
    }
    games = {
        cells.text(record[k]).lower().strip()
        for k in ("winner", "g1_winner", "g2_winner")
        if k in record
    }
    if any(map(cells.is_missing, games)):
        return None
    odd = [game for game in games if game not in names and not re.search("tie|both|draw", game)]
    if odd:
        raise InputError(f"the winner is {odd[0]!r:.60}. Write {sides[0]}, {sides[1]} or tie.")
    return names.get(games.pop(), 0.5) if len(games) == 1 else 0.5  # the order swayed the judge
