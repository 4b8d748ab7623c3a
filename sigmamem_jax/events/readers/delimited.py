"""CSV and TSV, with the separator that fits the content."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import limits
from sigmamem_jax.events.readers import tables
from sigmamem_jax.events.readers.files import File
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tables import Row, Table

_FORMATS = {",": "CSV", "\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_DECLARED = re.compile(r'"?sep=([,;|\t])"?\s*')  # Excel's first line


def table(file: File, path: tuple[str, ...], reading: Reading) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    head = _head(file)
    declared = _DECLARED.fullmatch(head[0]) if head else None
    separator = declared[1] if declared else max(_FORMATS, key=lambda s: _fit(head, s, reading))
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    if separator == "\t":
        try:
            deque(_rows(file, dialect), 0)
        except InputError:  # many tools write TSV with no quoting
            dialect["quoting"] = csv.QUOTE_NONE
    return Table(
        file.name,
        _FORMATS[separator],
        path,
        lambda: tables.of_rows(file.name, "line", _rows(file, dialect), reading),
        unit="line",
        decimal_comma=separator == ";",
    )


def _head(file: File) -> list[str]:
    head, size = list[str](), 0
    for line in islice(filter(str.strip, _lines(file)), 500):
        head.append(line)
        if (size := size + len(line)) > 1 << 22:
            break
    return head


def _fit(head: list[str], separator: str, reading: Reading) -> tuple[bool, bool, float, int]:
    """Best is a header that we know, with rows of its width below it."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(islice(csv.reader(head, delimiter=separator), tables.HEADER_WITHIN))
    header = max(rows, key=lambda row: tables.header_rank(row, reading), default=[])
    even = sum(len(row) == len(header) for row in rows) / max(len(rows), 1)
    return len(header) > 1, tables.header_rank(header, reading)[0], even, len(header)


def _lines(file: File) -> Iterator[str]:
    with file.text() as text:
        for number, line in enumerate(text.lines(), 1):
            if len(line) > limits.COLUMNS:  # before a list is made of it; text has commas too
                tables.require_width(
                    f"{file.name}, line {number}", max(map(line.count, _FORMATS)) // 10
                )
            yield line


def _rows(file: File, dialect: dict[str, Any]) -> Iterator[Row]:
    reader, start = csv.reader(_lines(file), strict=True, **dialect), 1
    try:
        for row in reader:
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file.name}, line {start}: a quotation mark is out of place, or never closed "
            f"({error}). Put such a cell in quotation marks, and double those inside it."
        ) from None
