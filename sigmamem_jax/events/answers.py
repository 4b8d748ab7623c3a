"""When two answers are the same answer."""

import ast
import json
import re
import unicodedata
import warnings
import zlib
from contextlib import suppress
from decimal import Decimal
from typing import Any

_LONGEST = 100_000
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: "-", 0x3002: "."}
_WORD = re.compile(r"[^\W\d_]+")
_CHOICE = re.compile(r"\(([a-z])\)|([a-z])[):]?", re.IGNORECASE | re.ASCII)
# Leading zeros mark a code (007), and a comma counts only between groups of three digits.
_NUMBER = re.compile(
    r"([+-]?)[$€£¥]? ?([+-]?)"
    r"((?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d*)?|\.\d+)(e[+-]?\d{1,3})?",
    re.IGNORECASE | re.ASCII,
)
_NO_LITERAL = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
TRUTHS = dict.fromkeys(["yes", "true", "Y", "T", "1"], "1") | dict.fromkeys(
    ["no", "false", "N", "F", "0"], "0"
)


def canonical(answer: str) -> str | None:
    """The form under which an answer is counted in a vote; None for a blank one.

    `1,000`, `1000.0` and ` $1000 ` are one answer, and so are `(b)` and `B.`. Other text is
    compared without regard to case, spacing or a final full stop. Case is kept where it looks
    meant: between quotation marks, and in a word such as `mRNA` or `qoZx`. An answer of over
    100,000 characters is compared as it stands.

    Args:
        answer: as a peer wrote it.
    """
    if len(answer) > _LONGEST:
        return answer.strip() or None
    # Not NFKC, which would turn 2² into 22.
    text = " ".join(unicodedata.normalize("NFC", answer).translate(_FULL_WIDTH).split())
    text = text.removesuffix(".").rstrip() or text
    choice = _CHOICE.fullmatch(text)
    if choice:
        return (choice[1] or choice[2]).upper()
    number = _NUMBER.fullmatch(text)
    if number and not (number[1] and number[2]):
        value = Decimal(number[1] + number[2] + number[3].replace(",", "") + (number[4] or ""))
        digits = f"{value:f}" if value else "0"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if text.count("'") > 1 or text.count('"') > 1:
        return text
    return _WORD.sub(lambda word: _folded(word[0]), text) or None


def _folded(word: str) -> str:
    return word.casefold() if word.isupper() or word.istitle() or word.islower() else word


def kind(answer: str) -> int:
    """A hash of what kind of answer this is, so that a vote can learn how often such are right.

    Words and single signs stand for themselves. Anything else stands for its shape: `-12.5` and
    `-3.75` are both `-9.9`.
    """
    text = canonical(answer[:_LONGEST]) or ""
    if len(text) > 1 and not text.replace(" ", "").isalpha():
        letters = re.sub(r"[^\W\d]+", "a", text)
        text = "#" + re.sub(r"\d+", "9", letters)[:6]
    return zlib.crc32(text.encode(errors="surrogatepass")) >> 1


def as_list(text: str) -> list[Any] | None:
    """A list as JSON or as Python prints it. Nothing in it is run."""
    if text.startswith("[") and text.endswith("]") and len(text) < 1 << 20:
        for parse in (json.loads, ast.literal_eval):
            with suppress(*_NO_LITERAL), warnings.catch_warnings(action="ignore"):
                found = parse(text)
                return found if isinstance(found, list) else None
    return None
