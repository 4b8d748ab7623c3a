"""Excel workbooks: a table for each visible sheet, with the values that formulas last had."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.readers import cells, tables
from sigmamem_jax.events.readers.files import File
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tables import Batch, Row, Table

_LAST_ROW = 1 << 20  # Excel's own limit


def sheets(file: File, path: tuple[str, ...], reading: Reading) -> list[Table]:
    with _opened(file) as book:
        visible = {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}
    titles = [reading.part] if reading.part else [title for title in visible if visible[title]]
    if reading.part and reading.part not in visible:
        raise InputError(
            f"{file.name}: there is no sheet {excerpt(reading.part)}. Choose from "
            f"{excerpt(list(visible), 300)}."
        )
    for title in [] if reading.part else [title for title in visible if not visible[title]]:
        reading.notes.add("Left out, as a hidden sheet", f"{file.name}, {title}")

    def batches(name: str, title: str) -> Iterator[Batch]:
        return tables.of_rows(name, "row", _rows(file, title), reading)

    if len(visible) == 1:
        return [Table(file.name, "xlsx", path, partial(batches, file.name, t)) for t in titles]
    named = {f"{file.name}, sheet {title}": title for title in titles}
    return [Table(n, "xlsx", (*path, t), partial(batches, n, t)) for n, t in named.items()]


def _rows(file: File, title: str) -> Iterator[Row]:
    with _opened(file) as book:
        book[title].reset_dimensions()  # some tools state a wrong size
        for number, row in enumerate(book[title].iter_rows(values_only=True), 1):
            if number > _LAST_ROW:
                raise ValueError(f"it has over {_LAST_ROW:,} rows")
            yield number, [cells.text(value).replace("_x000D_", "") for value in row]


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    import openpyxl

    with file.open() as raw:
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(raw, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            yield book
