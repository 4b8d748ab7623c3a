"""A table's cell as text, and that text as a label or a cost."""

import datetime
import functools
import json
import math
import re
import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np

from sigmamem_jax._base import chats
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.answers import as_list
from sigmamem_jax.events.records import answer_of, cost_of

_RIGHT = "true t yes y pass passed correct right ok success wahr vrai verdadero ja oui ✓ ✔ ✔️ ✅"
_WRONG = "false f no n fail failed incorrect wrong failure falsch faux falso nein non ✗ ✘ ❌"
_NOT_GRADED = "na n/a #n/a <na> nan null none - – — ? error timeout skip skipped ungraded pending"
WORDS = dict.fromkeys(_RIGHT.split(), 1.0) | dict.fromkeys(_WRONG.split(), 0.0)
WORDS |= dict.fromkeys(["partial", "partially correct", "partly correct"], 0.5)
_MISSING = frozenset(["", "not graded", *_NOT_GRADED.split()])
_NO_ANSWER = frozenset(["", "NA", "N/A", "#N/A", "<NA>", "nan", "NaN", "null", "NULL"])
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_LONGEST_NUMBER = 40


def text(value: Any) -> str:
    """Blank for a missing value. Of a chat, what the user wrote."""
    if isinstance(value, str):
        return value.replace("\r\n", "\n")
    if isinstance(value, np.generic | np.ndarray):
        return text(value.tolist())
    if value is None or isinstance(value, bytes):
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        whole = value.is_integer() and abs(value) < 1e15
        return "" if math.isnan(value) else str(int(value) if whole else value)
    if isinstance(value, datetime.date):
        return answer_of(value) or ""
    if isinstance(value, list | tuple | Mapping):
        return _nested(value)
    return str(value)


def unlisted(cell: str) -> str:
    """With no space around it. A chat, or a list of one text, may have been printed into it."""
    cell = cell.strip()
    found = as_list(cell) if cell.startswith(('["', "['", "[{")) else None
    return text(found) if found and (len(found) == 1 or chats.is_chat(found)) else cell


def is_missing(cell: str) -> bool:
    return len(cell) <= _LONGEST_NUMBER and cell.strip().casefold() in _MISSING


def answer(cell: str) -> str | None:
    return None if cell.strip() in _NO_ANSWER else cell


def word(cell: str) -> float | None:
    """The credit for a word such as yes or fail."""
    return WORDS.get(cell.strip().casefold()) if len(cell) <= _LONGEST_NUMBER else None


def number(cell: str) -> float | None:
    """With a decimal point or comma, or as a percentage."""
    return _number(cell) if len(cell) <= _LONGEST_NUMBER else None


def value(cell: str) -> float | None:
    credit = word(cell)
    return number(cell) if credit is None else credit


def label(cell: str, scale: tuple[float, float] | None, slack: float = 0) -> float:
    """Credit from 0 to 1, or NaN for not graded. A score may miss the scale by `slack`."""
    if is_missing(cell):
        return math.nan
    credit = word(cell)
    if credit is not None:
        return 1 - credit if scale and scale[0] > scale[1] else credit
    score = number(cell)
    if score is None:
        raise InputError(
            f"{excerpt(cell)} is no label. Say what each such word means, as in --labels "
            f"{shlex.quote(cell.strip()[:60] + '=0')}: 1 is right, 0 is wrong, and nothing after "
            "the = is not graded. If the column holds no labels, leave it out with --ignore."
        )
    worst, best = scale if scale and "%" not in cell else (0, 1)
    credit = (score - worst) / (best - worst)
    if not -slack <= credit <= 1 + slack:
        raise InputError(
            f"the label {excerpt(cell)} is outside {worst:g} to {best:g}. If it marks an answer "
            f"that was not graded, add --labels={shlex.quote(cell.strip() + '=')}. If all the "
            "scores are on another scale, give its worst and its best, as in --scale 0:10. Leave "
            "out a column of other figures, or a row of totals, with --ignore NAME. If the column "
            "holds answers, add --cells answers."
        )
    return min(max(0.0, credit), 1.0)


def seconds(cell: str, in_milliseconds: bool, decimal_comma: bool) -> float | None:
    """Nobody times a call to a thousandth of a millisecond, so there `1,200` is in thousands."""
    written = cell.strip()
    if _THOUSANDS.fullmatch(written) and not decimal_comma:
        if not in_milliseconds and written.count(",") == 1 and "." not in written:
            raise InputError(
                f"the comma in {excerpt(cell)} may mark thousands or decimals. Write the number "
                "without one, or leave the times out with --column seconds=."
            )
        written = written.replace(",", "")
    found = number(written)
    return found and found / (1000 if in_milliseconds else 1)


def cost(cell: str, decimal_comma: bool) -> float:
    if is_missing(cell):
        return math.nan
    amount = cell.strip().strip("$€£¥ \xa0")
    if decimal_comma and "," in amount:
        amount = amount.replace(".", "")
    elif _THOUSANDS.fullmatch(amount):
        if amount.count(",") == 1 and "." not in amount:
            raise InputError(
                f"the comma in the cost {excerpt(cell)} may mark thousands or decimals. Write the "
                "number without one."
            )
        amount = amount.replace(",", "")
    found = number(amount)
    return cost_of(cell if found is None else found)


@functools.lru_cache(maxsize=1 << 14)
def _number(cell: str) -> float | None:
    written = cell.strip().lower().replace("−", "-")
    digits = written.removesuffix("%").rstrip()
    if not _NUMBER.fullmatch(digits):
        return None
    return float(digits.replace(",", ".")) / (100 if digits != written else 1)


def _nested(value: Any) -> str:
    if chats.is_chat(value):
        return chats.text(value)
    if isinstance(value, Mapping) and (fields := [f for f in ("content", "text") if f in value]):
        return text(value[fields[0]])
    if not isinstance(value, Mapping) and len(value) <= 1:
        return text(value[0]) if value else ""
    return json.dumps(value, ensure_ascii=False, default=text, skipkeys=True)
