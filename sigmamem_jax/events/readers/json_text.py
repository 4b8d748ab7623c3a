"""JSON as lines, as an array or as objects that span lines. Values are read one at a time."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import limits
from sigmamem_jax.events.readers.files import File, Text

Numbered = Iterator[tuple[int, Any]]  # each value, after its line

_ARRAY = re.compile(r"\s*\[\s*[{\[\]]")
_SPANNING = re.compile(r"\s*\{(?:[^\n]*[{\[,])?[ \t]*\n")
_GAP = re.compile(r"[\s,\ufeff]*")
_PIECE = 1 << 20


def is_json(head: str) -> bool:
    return head.lstrip().startswith("{") or bool(_ARRAY.match(head))


def values(file: File) -> Numbered:
    with file.text() as text:
        head = text.read(1 << 16)
    with file.text() as text:
        in_array = bool(_ARRAY.match(head))
        yield from _spanning(text, in_array) if in_array or _SPANNING.match(head) else lines(text)


def lines(text: Text) -> Numbered:
    """Each line's value, as soon as it arrives."""
    for number, line in enumerate(text.lines(), 1):
        if line := line.strip():
            try:
                value = json.loads(line)
                flat = _is_flat(line, value)
            except (ValueError, RecursionError):
                flat = False
            yield number, value if flat else parse(line, f"{text.name}, line {number}")


def parse(source: str, place: str) -> Any:
    with _explained(place):
        try:
            return _checked(_DECODER.decode(source))
        except json.JSONDecodeError as error:
            raise _invalid(error) from None


def _spanning(text: Text, in_array: bool) -> Numbered:
    limit = limits.LINE_CHARACTERS if in_array else limits.DOCUMENT_CHARACTERS
    buffer, line, ended, closed = text.read(_PIECE), 1, False, not in_array
    counted, start = 0, buffer.index("[") + 1 if in_array else 0
    while True:
        start = _GAP.match(buffer, start).end()  # type: ignore[union-attr]
        line, counted = line + buffer.count("\n", counted, start), start
        if in_array and buffer.startswith("[" if closed else "]", start):
            start, closed = start + 1, not closed
            continue
        if ended and start == len(buffer) and closed:
            return
        failure = None
        with _explained(f"{text.name}, line {line}"):
            try:
                value, start = _DECODER.raw_decode(buffer, start)
                _checked(value)
            except json.JSONDecodeError as error:
                failure = error
        if failure is None:
            yield line, value
        elif ended:
            at = line + buffer.count("\n", start, failure.pos)
            raise InputError(f"{text.name}, line {at}: {_invalid(failure)}")
        elif (held := len(buffer) - start) > limit:
            raise InputError(
                f"{text.name}, line {line}: no JSON value ends within {limit:,} characters. "
                "Mend it, or write one event a line."
            )
        else:
            more = text.read(min(max(_PIECE, 3 * held), limit + 1 - held))
            buffer, start, counted, ended = buffer[start:] + more, 0, 0, not more


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InputError(f"{place}: {_too_deep()}") from None
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except ValueError:  # Python refuses integers of over 4,300 digits
        raise InputError(
            f"{place}: a number has too many digits. Put it in quotation marks."
        ) from None


def _invalid(error: json.JSONDecodeError) -> InputError:
    start = error.pos - error.colno + 1
    return InputError(
        f"{excerpt(error.doc[start : start + 80].partition(chr(10))[0], 40)} is not valid JSON "
        f"({error.msg.removesuffix(' at')} at column {error.colno}). Mend it, or if the file was "
        "cut short, write it again."
    )


def _too_deep() -> InputError:
    return InputError(
        f"the JSON is nested over {limits.NESTING} levels deep. Flatten or remove that field."
    )


def _is_flat(line: str, record: Any) -> bool:
    """Whether the line's brackets alone rule out a repeated peer and deep nesting."""
    if type(record) is not dict or line.count("[") >= 50:
        return False
    if type(peers := record.get("peers")) is dict:
        return line.count("{") == len(peers) + 2
    return line.count("{") == 1 and line.count('":') == len(record)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{excerpt(key)} appears twice in one object. Keep one, or rename one.")
    return found


def _checked(value: Any) -> Any:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        if (depth := depth + 1) > limits.NESTING:
            raise _too_deep()
        level = [v for item in level for v in (item.values() if type(item) is dict else item)]
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
