"""The event format on disk: one JSON object a line, plain or gzip."""

import codecs
import gzip
import io
import json
import os
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.records import from_placed_records, to_records
from sigmamem_jax.events.stream import Stream

MAX_LINE_CHARACTERS = 64_000_000
MAX_NESTING = 100

_ONE_A_LINE = "Write each event as one JSON object on a line of its own."


def read_events(*paths: str | os.PathLike[str]) -> Stream:
    """The events of these files, one file after another. Raises `InputError` at a bad line."""
    return from_placed_records(placed for path in paths for placed in _records(Path(path)))


def write_events(stream: Stream, path: str | os.PathLike[str]) -> None:
    """Write the event format, compressed if the name ends in `.gz`."""
    opener = gzip.open if Path(path).suffix == ".gz" else open
    with opener(path, "wt", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in to_records(stream))


def placed_values(source: io.BufferedReader, name: str) -> Iterator[tuple[str, object]]:
    """Each line's JSON value as soon as it arrives, with the place that an error should name."""
    number = 0
    try:
        for number, line in enumerate(_lines(source), 1):
            # Files joined with cat keep a byte-order mark at each seam.
            if len(line) > MAX_LINE_CHARACTERS or (line := line.lstrip("\ufeff").strip()):
                yield f"{name}, line {number}", _parse(line)
    except InputError as error:
        raise InputError(f"{name}, line {number}: {error}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise InputError(
            f"{name}, after line {number}: the file is cut short or damaged ({error}). "
            "Copy or write it again."
        ) from None


def _records(path: Path) -> Iterator[tuple[str, object]]:
    placed = None
    try:
        with path.open("rb") as source:
            for placed in placed_values(source, str(path)):
                yield placed
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}). Check the path.") from None
    if placed is None:
        raise InputError(f"{path}: the file has no events. {_ONE_A_LINE}")


def _lines(raw: Any) -> Iterator[str]:
    """Compression and encoding are told from the first bytes, not from the name."""
    if raw.peek(2).startswith(b"\x1f\x8b"):
        raw = gzip.open(raw)  # noqa: SIM115  (it holds nothing but `raw`)
    wide = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Bad bytes are let through as surrogates, so that the error can name their line.
    with io.TextIOWrapper(raw, "utf-16" if wide else "utf-8", errors="surrogateescape") as text:
        while line := text.readline(MAX_LINE_CHARACTERS + 1):
            yield line


def _parse(line: str) -> object:
    if len(line) > MAX_LINE_CHARACTERS:
        raise InputError(f"the line is over {MAX_LINE_CHARACTERS:,} characters. {_ONE_A_LINE}")
    too_deep = f"the JSON is nested over {MAX_NESTING} levels deep. Flatten or remove that field."
    try:
        line.encode()
        record = json.loads(line)
        if not _is_flat(line, record):
            record = json.loads(line, object_pairs_hook=_without_repeats)
            if _depth(record) > MAX_NESTING:
                raise InputError(too_deep)
    except UnicodeEncodeError as error:
        raise InputError(
            f"the byte at column {error.start + 1} is not UTF-8. Save the file as UTF-8 JSON lines."
        ) from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{excerpt(line, 40)} is not valid JSON ({error.msg.removesuffix(' at')} at column "
            f"{error.colno}). {_ONE_A_LINE}"
        ) from None
    except RecursionError:
        raise InputError(too_deep) from None
    except InputError:
        raise
    except ValueError:  # Python refuses integers of over 4,300 digits
        raise InputError("a number has too many digits. Put it in quotation marks.") from None
    return record


def _is_flat(line: str, record: Any) -> bool:
    """Whether the line's brackets alone rule out a repeated peer and deep nesting."""
    peers = record.get("peers") if type(record) is dict else None
    return type(peers) is dict and line.count("{") == len(peers) + 2 and line.count("[") < 50


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{excerpt(key)} appears twice in one object. Keep one, or rename one.")
    return found


def _depth(record: object) -> int:
    depth, level = 0, [record]
    while level := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        level = [v for value in level for v in (value.values() if type(value) is dict else value)]
    return depth
