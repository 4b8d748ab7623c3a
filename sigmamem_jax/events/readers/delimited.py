"""CSV and TSV."""

import csv
from collections import deque
from collections.abc import Iterator
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import limits
from sigmamem_jax.events.readers import tables
from sigmamem_jax.events.readers.files import File
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tables import Row, Table

_FORMATS = {",": "CSV", "\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars"}


def table(file: File, path: tuple[str, ...], reading: Reading) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    delimiter = reading.delimiter or _likeliest(file.head())
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
    if delimiter == "\t":
        try:
            deque(_rows(file, dialect), 0)
        except InputError:  # many tools write TSV with no quoting
            dialect["quoting"] = csv.QUOTE_NONE

    def batches() -> Iterator[tables.Batch]:
        return tables.of_rows(file.name, "line", _rows(file, dialect), reading)

    return Table(file.name, _FORMATS.get(delimiter, "CSV"), path, batches, "line", delimiter == ";")


def _likeliest(head: str) -> str:
    from clevercsv.detect_pattern import pattern_score
    from clevercsv.dialect import SimpleDialect

    return max(_FORMATS, key=lambda sign: pattern_score(head, SimpleDialect(sign, '"', "")))


def _rows(file: File, dialect: dict[str, Any]) -> Iterator[Row]:
    def narrow(line: str) -> str:
        if len(line) > limits.COLUMNS:  # before a list is made of it; text has commas too
            tables.require_width(
                f"{file.name}, line {start}", line.count(dialect["delimiter"]) // 10
            )
        return line

    reader = csv.reader(map(narrow, file.lines()), strict=True, **dialect)
    start = 1
    try:
        for row in reader:
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file.name}, line {start}: a quotation mark is out of place, or never closed "
            f"({error}). Put such a cell in quotation marks, and double those inside it."
        ) from None
