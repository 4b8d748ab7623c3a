"""JSON as lines, as an array or as objects that span lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import limits
from sigmamem_jax.events.readers.files import File

Numbered = Iterator[tuple[int, Any]]

_ARRAY = re.compile(r"\s*\[\s*[{\[\]]")
_SPANNING = re.compile(r"\s*\{(?:[^\n]*[{\[,])?[ \t]*\n")
_JSON = re.compile(r'\s*\{|(.*\n){1,3}\{\s*"[^"\n]+":')  # perhaps after a remark, which is an error
_GAP = re.compile(r"[\s,\ufeff]*")


def unit_of(head: str) -> str | None:
    """What `values` numbers in a file that starts so; None if it is not JSON."""
    return "item" if _ARRAY.match(head) or _SPANNING.match(head) else _JSON.match(head) and "line"


def values(file: File) -> Numbered:
    head = file.head()
    if unit_of(head) == "item":
        yield from enumerate(_items(file, bool(_ARRAY.match(head))), 1)
        return
    for number, line in enumerate(map(str.strip, file.lines()), 1):
        if line:
            try:
                flat = _is_flat(line, value := json.loads(line))
            except (ValueError, RecursionError):
                flat = False
            yield number, value if flat else parse(line, f"{file.name}, line {number}")


def parse(source: str, place: str) -> Any:
    with _explained(place):
        return _checked(_DECODER.decode(source))


def _items(file: File, in_array: bool) -> Iterator[Any]:
    """A long array is streamed. Anything else is parsed whole, which also takes Python's NaN."""
    limit = limits.LINE_CHARACTERS if in_array else limits.DOCUMENT_CHARACTERS
    with file.text() as text:
        whole = text.read(limit + 1)
        end = 0
    if len(whole) > limit:
        del whole
        yield from _streamed(file, limit if in_array else 0, limit)
        return
    while (start := _GAP.match(whole, end).end()) < len(whole):  # type: ignore[union-attr]
        with _explained(file.name, spans_lines=True):
            value, end = _DECODER.raw_decode(whole, start)
            _checked(value)
        yield from value if in_array and type(value) is list else [value]


def _streamed(file: File, room: int, limit: int) -> Iterator[Any]:
    import ijson

    def read(size: int) -> bytes:
        nonlocal room
        room = room - len(piece := text.read(size))
        if room < 0:
            raise InputError(f"no JSON value ends within {limit:,} characters.")
        return piece.lstrip("\ufeff").encode()

    with file.text() as text:
        try:
            source = SimpleNamespace(read=read)
            size = min(limit // 4, 1 << 16)
            for item in ijson.items(source, "item", use_float=True, buf_size=size):
                room = limit
                yield _checked(item)
        except (InputError, ijson.JSONError) as error:
            cause = excerpt(" ".join(str(error).split()), 160)
            raise InputError(f"{file.name}: {cause} Write one event a line.") from None


@contextmanager
def _explained(place: str, spans_lines: bool = False) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InputError(f"{place}: {_too_deep()}") from None
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except json.JSONDecodeError as error:
        place += f", line {error.lineno}" * spans_lines
        line = error.doc[error.pos - error.colno + 1 :][:80].partition("\n")[0]
        raise InputError(
            f"{place}: {excerpt(line, 40)} is not valid JSON "
            f"({error.msg.removesuffix(' at')} at column {error.colno}). Mend it, or if the file "
            "was cut short, write it again."
        ) from None
    except ValueError:  # Python refuses integers of over 4,300 digits
        raise InputError(f"{place}: a number has too many digits. Put it in quotes.") from None


def _too_deep() -> InputError:
    return InputError(
        f"the JSON is nested over {limits.NESTING} levels deep. Flatten or remove that field."
    )


def _is_flat(line: str, record: Any) -> bool:
    """Whether the line's brackets alone rule out a repeated peer and deep nesting."""
    if type(record) is not dict or line.count("[") >= 50:
        return False
    peers = record.get("peers")
    if type(peers) is dict:
        return line.count("{") == len(peers) + 2
    return line.count("{") == 1 and line.count('":') == len(record)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{excerpt(key)} appears twice in one object. Keep one, or rename one.")
    return found


def _checked(value: Any) -> Any:
    depth = 0
    level = [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth = depth + 1
        if depth > limits.NESTING:
            raise _too_deep()
        level = [v for item in level for v in (item.values() if type(item) is dict else item)]
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
