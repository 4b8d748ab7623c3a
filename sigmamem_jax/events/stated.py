r"""The answer that a worked text states, taken whole.

A text states its answer in a box, as in `\boxed{…}`, or after a marker such as "the answer is".
What follows a marker may go on to give a unit or a reason, so it is narrowed to the letter, the
yes or no, or the quantity that it opens with. A text with no marker is narrowed in the same way,
by its opening or its last sentence. Where none of this applies, the answer is the whole text.
"""

import re
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from sigmamem_jax.events.answers import canonical

_SEARCHED = 20_000  # characters at the end of a text
_CLAIM = 400  # characters of a sentence
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_FIELD = re.compile(
    r'"(?:final_)?answer"\s{0,9}:\s{0,9}(?:"(?P<text>(?:[^"\\]|\\.){0,2000})"|(?P<bare>[-\w.]+))'
    r"|<answer>(?P<tag>[^<]{1,2000})</answer>",
    re.IGNORECASE,
)
_MARKER = re.compile(r"(?:\banswer(?: is\b:?| ?:)|(?<!#)####)\s{0,9}(\S.{0,400})", re.IGNORECASE)
_MARKUP = re.compile(r"\*\*|<<[^<>]*>>")  # Bold type, and GSM8K's notes for a calculator.
_SENTENCE_END = re.compile(r"(?<!\b[A-Z][a-z])(?<!\b[A-Z])[.!?](?=\s|$)|\n")
_REASON = r"(?=\s*$|\s*[.,:;!(—–]|\s+-\s|\s+(?:because|since|as|is)\b)"
_OPENING_LETTER = re.compile(rf"(?:[Oo]ption |[Cc]hoice )?[(\[]?([A-J])(?:[)\]]|{_REASON})")
_CLOSING_LETTER = re.compile(r"(?<![\w'])([A-J])\)?\.?$")
_NO_CHOICE = r"(\b[A-J]\)?(,| or| and)|\bnot) \(?[A-J]\)?\.?$"
_OPENING_TRUTH = re.compile(rf"(yes|no|true|false){_REASON}", re.IGNORECASE)
_SECOND_LETTER = re.compile(r"\)?(?:,| or| and)\s+\(?[A-J]\b(?! (?!and\b|or\b)[a-z])")
_FIGURES = r"(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+"
# A quantity stands free: no operator, bracket or letter makes it a part of something larger.
_QUANTITY = re.compile(
    r"(?<![^\s=:≈])(?<!\d:)(?<![-+*/^×÷] )"
    rf"[-+]?[$€£¥]?-?(?:\d+ \d+/\d+|(?:{_FIGURES})(?:e[-+]?\d+)?(?:/\d+)?)"
    r"(?: (?:hundred|thousand|million|billion|trillion)\b)?"
    r"(?=[%°]?[.,;!]?(?:\s|$))(?! [-+*/^×÷=\\])"
)
_HEDGE = re.compile(r"\d%? (?:or|to) [-$€£¥]*\d|\bbetween [-$€£¥]*\d")
_PROSE = re.compile(r"(?<![\\\w])[^\W\d]{2,}|=")
_SIMPLE_FRACTION = re.compile(r"-?\d{1,30}(?:/[1-9]\d{0,30}|\.\d{1,30})?")
# Each pair is LaTeX that only sets type, and what it reads as.
_TYPESETTING = [
    (re.compile(pattern), plain)
    for pattern, plain in [
        (r"\{,\}|,\\!", ","),
        (r"\\(?:text|textbf|mathrm|mathbf|mbox)\s*\{([^{}]*)\}", r"\1"),
        (r"\\(?:left|right|displaystyle)\b|\\[!,;()\[\]]|\^\{?\\circ\}?", ""),
        (r"\\[dt]frac", r"\\frac"),
        (r"(?<=\d)(?=\\frac\{\d+\}\{\d+\})", " "),
        (r"\\frac\s*(?:\{(-?\d+)\}|(\d))\s*(?:\{(\d+)\}|(\d))", r"\1\2/\3\4"),
        (r"(?<!\\)\$([^\s$](?:[^$]{0,400}[^\s$\\])?)\$(?!\d)", r"\1"),
        (r"\\([$% ])", r"\1"),
        ("−", "-"),
    ]
]


class Expected(NamedTuple):
    """Which kinds of answer a set of tasks has, so that no other kind is picked out of a text."""

    letters: bool
    truths: bool
    quantities: bool

    @classmethod
    def by(cls, golds: Counter[str | None]) -> "Expected":
        """Each kind counts if a tenth of the gold answers, in canonical form, are of it."""

        def is_common(pattern: str) -> bool:
            alike = (n for gold, n in golds.items() if re.fullmatch(pattern, untyped(gold or "")))
            return 10 * sum(alike) >= max(golds.total(), 1)

        return cls(is_common("[A-J]"), is_common("yes|no|true|false"), is_common(r"-?[\d./]+"))


_ANYTHING = Expected(True, True, True)


class Stated(NamedTuple):
    """An answer, and the passage that it was picked from if the pick may be wrong."""

    answer: str
    passage: str = ""


def stated(text: str, expected: Expected) -> Stated:
    """Return the final answer of a text. A short answer comes back as it is."""
    end = text[-_SEARCHED:]
    enclosed = _last_box(end) or _last_field(end)
    if enclosed:
        return Stated(_narrowed(enclosed, expected) or enclosed)
    claim = _last_claim(end)
    if claim is not None:
        answer = _narrowed(claim, expected)
        return Stated(answer or _sentences(claim)[0], claim)
    opening = _opening(untyped(text[:_CLAIM].replace("**", "")).strip(), expected)
    if opening:
        return Stated(opening)
    closing = _sentences(_MARKUP.sub("", end[-_CLAIM:]))[-1]
    return Stated(_closing(untyped(closing), expected) or text, closing)


def answer_or_text(text: str) -> str:
    """Return the answer where the text marks it, and otherwise the whole text.

    This reads a gold answer, and a reply for which no gold answers say what to look for.
    """
    end = text[-_SEARCHED:]
    enclosed = _last_box(end) or _last_field(end)
    if enclosed:
        return _narrowed(enclosed, _ANYTHING) or enclosed
    claim = _last_claim(end)
    if claim:
        return _narrowed(claim, _ANYTHING) or _sentences(claim)[0]
    opening = text[:_CLAIM].strip()
    if _OPENING_TRUTH.match(opening) and re.match(r"\w+[.,]\s", opening):
        return _opening(opening, _ANYTHING) or text
    return text


def form(answer: str) -> str:
    r"""Return the form in which answers are compared: `\dfrac{1}{2}`, `1/2` and `.5` agree."""
    if len(answer) > _SEARCHED:
        return answer.strip()
    plain = canonical(untyped(answer)) or ""
    if _SIMPLE_FRACTION.fullmatch(plain) and not re.match(r"-?0\d", plain):
        return str(Fraction(plain))
    return re.sub(r" ?([-+*/^=,(){}\[\]\\]) ?", r"\1", plain)


def untyped(text: str) -> str:
    """Return the text without the LaTeX that only sets its type."""
    if not any(sign in text for sign in "\\${−"):
        return text
    for pattern, plain in _TYPESETTING:
        text = pattern.sub(plain, text)
    return text


def _last_box(text: str) -> str | None:
    """Return what the last box holds. A box that was cut short holds nothing."""
    starts = [box.end() for box in _BOX.finditer(text)]
    if not starts:
        return None
    depth = 1
    for brace in _BRACE.finditer(text, starts[-1]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return text[starts[-1] : brace.start()].strip().replace("{,}", ",") or None
    return None


def _last_field(text: str) -> str | None:
    """Return the last answer in a JSON field or a tag. The JSON may be invalid, as it often is."""
    fields = list(_FIELD.finditer(text))
    if not fields:
        return None
    last = fields[-1]
    if last["text"] is None:
        return (last["bare"] or last["tag"]).strip()
    return re.sub(r'\\([\\"])', r"\1", last["text"]).strip() or "''"


def _last_claim(text: str) -> str | None:
    claims = _MARKER.findall(text.replace("**", ""))
    return claims[-1].strip() if claims else None


def _sentences(text: str) -> list[str]:
    parts = (part.strip() for part in _SENTENCE_END.split(text))
    return [part for part in parts if re.search(r"\w", part)] or [text]


def _narrowed(claim: str, expected: Expected) -> str | None:
    """Return the letter, the yes or no, or the one quantity that a claim gives."""
    plain = untyped(claim[:_CLAIM]).strip()
    opening = _opening(plain, expected)
    if opening or not expected.quantities:
        return opening
    statement = re.split(r",? (?:because|since|which|as|for|in|after) | \(", _sentences(plain)[0])[
        0
    ]
    # In "20 + 30 = 50" and "x = 50" the result is on the right. "y = 2x + 1" has no quantity.
    result = statement.rpartition("=")[2].strip()
    quantities = _quantities(result)
    is_list = statement.count("=") > 1 and re.search(r", | and | or ", statement)
    if len(quantities) != 1 or is_list:
        return None
    alone = re.fullmatch(r"([^\W\d]|[\s%°/.,-])*", result.replace(quantities[0], "", 1))
    if plain == quantities[0] or not alone:
        return None
    return quantities[0] if re.match(r"(about |approximately )?\W{0,3}\d", result) else None


def _opening(text: str, expected: Expected) -> str | None:
    letter = _OPENING_LETTER.match(text) if expected.letters else None
    if letter and not _SECOND_LETTER.match(text, letter.end(1)):
        return letter[1]
    truth = _OPENING_TRUTH.match(text) if expected.truths else None
    return truth[1] if truth else None


def _closing(sentence: str, expected: Expected) -> str | None:
    if not _PROSE.search(sentence):
        return None
    letter = _CLOSING_LETTER.search(sentence) if expected.letters else None
    if letter and not re.search(_NO_CHOICE, sentence):
        return letter[1]
    quantities = _quantities(sentence) if expected.quantities else []
    if not quantities:
        return None
    # Figures after the last quantity belong to something that it is not all of.
    return None if re.search(r"\d", sentence.rpartition(quantities[-1])[2]) else quantities[-1]


def _quantities(text: str) -> list[str]:
    return [] if _HEDGE.search(text) else _QUANTITY.findall(text)
