"""Users' text and figures, made fit to show, and lists of names as users write them."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from sigmamem_jax.errors import InputError, excerpt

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


def not_mathematics(text: str) -> str:
    """For a chart's label. Matplotlib reads dollar signs, and hides what starts with _."""
    return "\u200b" * text.startswith("_") + text.replace("$", r"\$")


def money(amount: float) -> str:
    """To three figures or more, in full: 0.0000123, 0.50, 12.35 or 1,234. A log names no unit."""
    if not math.isfinite(amount) or amount == 0:
        return f"{amount:g}"
    places = 2 - math.floor(math.log10(abs(amount)))
    if places == 1:  # Two places are shown, so the second has to be true as well.
        places = 2
    whole, _, fraction = f"{amount:,.{max(places, 0)}f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}" if fraction.strip("0") else whole


def points(fraction: float) -> str:
    """A difference of two accuracies, with its sign."""
    return f"{round(100 * fraction, 1) + 0.0:+.1f}".replace("-", "−")


def margin(gap: Mapping[str, float]) -> str:
    """A paired difference with half its interval's width; blank if there is none."""
    return f"{points(gap['value'])} ±{50 * (gap['high'] - gap['low']):.1f}" if "low" in gap else ""


def listed(asked: str | Iterable[str]) -> list[str]:
    """From a list, or from one text with commas."""
    return [str(name).strip() for name in (asked.split(",") if isinstance(asked, str) else asked)]


def expanded(
    asked: str | Iterable[str], known: Sequence[str], presets: Mapping[str, Sequence[str]]
) -> list[str]:
    """The known names that are asked for, by themselves or by a preset, in the order of `known`."""
    wanted: set[str] = set()
    for name in listed(asked) or [""]:
        if name not in (*known, *presets):
            options = ", ".join((*known, *presets))
            raise InputError(f"there is no rule {excerpt(name)}. Choose from {options}.")
        wanted.update(presets.get(name, [name]))
    return [name for name in known if name in wanted]


def rounded(value: float) -> str:
    """To three figures, and never with an exponent above 1."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 999.5 else f"{value:.3g}"


def joined(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
