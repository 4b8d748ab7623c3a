"""Users' text, made safe to show."""

import unicodedata

_DIRECTION_OVERRIDES = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def printable(text: str) -> str:
    """The text, with anything that a terminal or a browser would act on spelled out."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1]
        if unicodedata.category(c) in ("Cc", "Cs") or c in _DIRECTION_OVERRIDES
        else c
        for c in text
    )


def shortened(text: str, limit: int) -> str:
    """On one line, with the middle cut out: long names and prompts often differ at the end."""
    text = printable(" ".join(text.split()))
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2) :]}"
