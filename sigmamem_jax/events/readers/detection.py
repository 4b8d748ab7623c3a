"""What a file or a list of records is, told from its content."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import records as own_format
from sigmamem_jax.events.gather import Gatherer
from sigmamem_jax.events.readers import (
    columnar,
    delimited,
    documents,
    inspect_logs,
    json_text,
    lm_eval,
    promptfoo,
    released,
    tables,
    workbooks,
)
from sigmamem_jax.events.readers.files import File
from sigmamem_jax.events.readers.logs import Log
from sigmamem_jax.events.readers.options import Reading, UnrecognisedError
from sigmamem_jax.events.readers.tables import Records, Table

Input = Table | Log

_REFUSED = {
    rb"\x80[\x02-\x05]": "this is a pickle, which can run code when it is read. If you trust it, "
    "load it yourself and save it with to_parquet or to_csv",
    rb"\xd0\xcf\x11\xe0": "this is an old or an encrypted Excel file. Save it as .xlsx or CSV",
}
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19]")
_SUFFIXES = re.compile(r"(\.[a-z]{2,7})?(\.(gz|zst|bz2|xz))?$", re.IGNORECASE)


def of_file(file: File, reading: Reading) -> list[Input]:
    file.check()
    path = (*file.folders, _SUFFIXES.sub("", file.path.name, count=1) or file.path.name)
    with file.open() as raw:
        magic = raw.read(8)
    for pattern, reason in _REFUSED.items():
        if re.match(pattern, magic):
            raise UnrecognisedError(f"{file.name}: {reason}.")
    if magic.startswith(b"PK\x03\x04"):
        return _of_archive(file, path, reading)
    if magic.startswith(b"PAR1"):
        return of_records(file.name, "Parquet", path, partial(columnar.parquet, file), reading)
    if magic.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        rows = partial(columnar.arrow, file, magic.startswith(b"A"))
        return of_records(file.name, "Arrow", path, rows, reading)
    with file.text() as text:
        head = text.read(1 << 16).lstrip("\ufeff")
    if json_text.is_json(head):
        return of_records(file.name, "JSON", path, partial(json_text.values, file), reading, file)
    if "\0" in head[:1000] or len(_BINARY.findall(head)) > len(head) / 50:
        raise UnrecognisedError(
            f"{file.name}: this is no text, Parquet, Arrow, xlsx or Inspect file. Save it as CSV "
            "or JSON lines."
        )
    return [delimited.table(file, path, reading)]


def of_records(
    name: str,
    format: str,
    path: tuple[str, ...],
    records: Records,
    reading: Reading,
    file: File | None = None,
) -> list[Input]:
    head, unit = [record for _, record in islice(records(), 2)], "line" if file else "row"
    if not head:
        raise UnrecognisedError(f"{name}: it has no events. Give at least one.")
    first = head[0] if isinstance(head[0], Mapping) else {}
    if any(isinstance(record, Mapping) and "peers" in record for record in head):
        return [Log(name, "sigmamem events", partial(_fill_own, name, unit, records))]
    if released.is_record(first):
        return [Log(name, "Σ-Mem's records", partial(released.fill, name, unit, records))]
    if lm_eval.is_sample(first):
        return [
            Log(
                name, f"{lm_eval.TOOL} samples", partial(lm_eval.fill, name, records, file, reading)
            )
        ]
    if lm_eval.is_results(first):
        return []  # it is read beside its samples

    # A whole log is parsed again when its turn comes, so that only one is held at a time.
    def of_inspect(into: Gatherer) -> dict[str, str]:
        return [inspect_logs.fill(name, log, reading, into) for _, log in records()][-1]

    def of_promptfoo(into: Gatherer) -> dict[str, str]:
        rows = [row for _, record in records() for row in _rows_within(record)]
        return promptfoo.fill(name, rows, reading, into)

    if inspect_logs.is_log(first):
        return [Log(name, "an Inspect log", of_inspect)]
    if promptfoo.is_row(first) or promptfoo.rows_of(first):
        return [Log(name, "promptfoo results", of_promptfoo)]
    if len(head) == 1 and file and documents.rows_of(first) is not None:

        def inner() -> Iterator[tuple[int, Any]]:
            return enumerate(documents.rows_of(next(records())[1]) or (), 1)

        return of_records(name, format, path, inner, reading)
    return [Table(name, format, path, partial(tables.of_records, name, unit, records), unit)]


def _of_archive(file: File, path: tuple[str, ...], reading: Reading) -> list[Input]:
    with file.archive() as archive:
        members = set(archive.namelist())
    if members & set(inspect_logs.HEADERS):
        return [Log(file.name, "an Inspect log", partial(inspect_logs.fill_archive, file, reading))]
    if "xl/workbook.xml" in members:
        return [*workbooks.sheets(file, path, reading)]
    raise UnrecognisedError(
        f"{file.name}: this zip is no xlsx workbook or Inspect log. Unpack it and name the folder, "
        "or save it as .xlsx or CSV."
    )


def _fill_own(name: str, unit: str, records: Records, into: Gatherer) -> dict[str, str]:
    for number, record in records():
        try:
            own_format.add(record, into)
        except InputError as error:
            raise InputError(f"{name}, {unit} {number}: {error}") from None
    return {}


def _rows_within(record: Any) -> list[Any]:
    return (isinstance(record, Mapping) and promptfoo.rows_of(record)) or [record]
