"""What a file or a list of records is, told from its content."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from sigmamem_jax.events.readers import (
    columnar,
    delimited,
    json_text,
    nested,
    tables,
    tools,
    workbooks,
)
from sigmamem_jax.events.readers.files import File
from sigmamem_jax.events.readers.options import Reading, UnrecognisedError
from sigmamem_jax.events.readers.tables import Records, Table
from sigmamem_jax.events.readers.tools import inspect_logs
from sigmamem_jax.events.readers.tools.logs import Log

Input = Table | Log

_REFUSED = {
    rb"\x80[\x02-\x05]": "this is a pickle, which can run code when it is read. If you trust it, "
    "load it yourself and save it with to_parquet or to_csv",
    rb"\xd0\xcf\x11\xe0": "this is an old or an encrypted Excel file. Save it as .xlsx or CSV",
}
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19]")
_SUFFIXES = re.compile(r"(\.[a-z]{2,7})?(\.(gz|zst|bz2|xz))?$", re.IGNORECASE)


def of_file(file: File, reading: Reading) -> list[Input]:
    file, name = file.checked(), file.name
    path = (*file.folders, _SUFFIXES.sub("", file.path.name, count=1) or file.path.name)
    with file.open() as raw:
        magic = raw.read(8)
    for pattern, reason in _REFUSED.items():
        if re.match(pattern, magic):
            raise UnrecognisedError(f"{name}: {reason}.")
    if magic.startswith(b"PK\x03\x04"):
        with file.archive() as archive:
            members = set(archive.namelist())
        if members & set(inspect_logs.HEADERS):
            return [Log(name, inspect_logs, partial(inspect_logs.of_archive, file), "log")]
        if "xl/workbook.xml" not in members:
            raise UnrecognisedError(f"{name}: this zip is no xlsx or Inspect file. Unpack it.")
        return [*workbooks.sheets(file, path, reading)]
    if magic.startswith(b"PAR1"):
        return of_records(name, "Parquet", path, partial(columnar.parquet, file), reading)
    if magic.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return of_records(
            name, "Arrow", path, partial(columnar.arrow, file, magic[:1] == b"A"), reading
        )
    if "\0" in (head := file.head())[:1000] or len(_BINARY.findall(head)) > len(head) / 50:
        raise UnrecognisedError(
            f"{name}: this is no text, Parquet, Arrow, xlsx or Inspect file. Save it as CSV or "
            "JSON lines, or if it is text, name its --encoding."
        )
    if "1252" in str(file.encoding) and not reading.encoding:
        reading.notes.add("Not UTF-8, and read as Windows-1252 (--encoding names another)", name)
    unit = json_text.unit_of(head)
    if unit:
        return of_records(name, "JSON", path, partial(json_text.values, file), reading, unit, file)
    table = delimited.table(file, path, reading)
    tool = next((tools.recognising(record, tools.IN_CSV) for _, record in table.records()), None)
    return [Log(name, tool, table.records, "line", file) if tool else table]


def of_records(
    name: str,
    format: str,
    path: tuple[str, ...],
    records: Records,
    reading: Reading,
    unit: str = "row",
    file: File | None = None,
) -> list[Input]:
    head = [record for _, record in islice(records(), 2)]
    if not head:
        raise UnrecognisedError(f"{name}: it has no events. Give at least one.")
    tool = next(filter(None, map(tools.recognising, head)), None)
    if tool:
        return [Log(name, tool, records, unit, file)]

    def inner() -> Iterator[tuple[int, Any]]:  # parsed again, so that only one is held at a time
        return enumerate(nested.rows_of(next(records())[1]) or (), 1)

    if (
        file
        and len(head) == 1
        and isinstance(head[0], Mapping)
        and nested.rows_of(head[0]) is not None
    ):
        return of_records(name, format, path, inner, reading)

    def objects() -> Iterator[Any]:
        return (row for _, record in records() for row in nested.finest(record))

    paths = [column for column in reading.columns.values() if "." in column]
    batches = partial(tables.of_records, name, unit, records, paths)
    return [Table(name, format, path, batches, unit, objects=objects)]
