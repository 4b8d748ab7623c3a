"""A file's bytes and text. Compression and encoding are told from the content, not the name."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import IO, Any

from sigmamem_jax._base.decoding import encoding_of
from sigmamem_jax.errors import InputError
from sigmamem_jax.events import limits

_PIECE = 1 << 20


@dataclass(frozen=True)
class File:
    """It can be opened any number of times."""

    name: str
    path: Path
    folders: tuple[str, ...] = ()  # none for a pipe
    encoding: str | None = None

    def checked(self) -> "File":
        """With its encoding. Decompressing is quick beside parsing, so a bomb is refused now."""
        size = 0
        sample = b""
        with self._opened() as (raw, plain):
            stored = self.path.stat().st_size
            self.require_size(stored, stored)
            while (plain is not raw or sample.isascii()) and (piece := plain.read(_PIECE)):
                size = size + len(piece)
                self.require_size(size, raw.tell())
                if sample.isascii() and not (sample and piece.isascii()):
                    sample = piece
        return replace(self, encoding=self.encoding or encoding_of(sample))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._opened() as (_, plain):
            yield plain

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        with self.open() as plain:
            yield io.TextIOWrapper(plain, self.encoding, "replace")

    def head(self) -> str:
        with self.text() as text:
            return text.read(1 << 16).lstrip("\ufeff")

    def lines(self) -> Iterator[str]:
        with self.text() as text:
            yield from lines(text, self.name)

    @contextmanager
    def archive(self) -> Iterator[Any]:
        """As a zip whose sizes are within the limits."""
        zipfile = _zipfile()
        with self.open() as plain, zipfile.ZipFile(plain) as archive:
            members = archive.infolist()
            odd = (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
            self.require_size(sum(m.file_size for m in members), self.path.stat().st_size)
            if any(m.compress_type in odd or m.flag_bits & 1 for m in members):
                raise InputError(f"{self.name}: it is encrypted, or oddly compressed. Unpack it.")
            yield archive

    def require_size(self, size: int, compressed: int) -> None:
        if size > limits.BYTES:
            raise InputError(f"{self.name}: it holds over {limits.BYTES >> 30} GB. Split it.")
        if size > max(limits.FREE_BYTES, limits.EXPANSION * compressed):
            raise InputError(
                f"{self.name}: it decompresses to over {limits.FREE_BYTES >> 20} MB and "
                f"{limits.EXPANSION} times its size, as no real log does. If you trust it, "
                "decompress it first."
            )

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        from xopen import xopen

        # By its descriptor, since xopen would trust the ending of a name.
        with reporting(self.name), self.path.open("rb") as named:
            raw = open(named.fileno(), "rb", closefd=False)  # noqa: SIM115
            with raw, xopen(raw, "rb", threads=0) as plain:
                yield raw, plain


def _zipfile() -> Any:
    """With Zstandard, which Inspect's logs use."""
    return import_module("zipfile" if sys.version_info >= (3, 14) else "backports.zstd.zipfile")


def lines(text: IO[str], name: str) -> Iterator[str]:
    for number in count(1):
        line = text.readline(limits.LINE_CHARACTERS + 1)
        if not line:
            return
        if len(line) > limits.LINE_CHARACTERS:
            raise InputError(
                f"{name}, line {number}: the line is over {limits.LINE_CHARACTERS:,} characters. "
                "Write one event a line."
            )
        yield line.lstrip("\ufeff")  # files joined with cat keep a byte-order mark at each seam


@contextmanager
def reporting(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each library of compression or of a format has errors of its own
        cause = getattr(error, "strerror", None)
        if cause:
            raise InputError(f"{name}: cannot read it ({cause}). Check the path.") from None
        damage = f"the file is cut short or damaged ({str(error)[:200]})"
        raise InputError(f"{name}: {damage}. Copy or write it again.") from None


def spool(source: Any, name: str, path: Path) -> None:
    """Copy a pipe to a file, since tables are read twice."""
    size = unbroken = 0
    with reporting(name), path.open("wb") as copy:
        while piece := source.read(_PIECE):
            piece = piece.encode(errors="surrogateescape") if isinstance(piece, str) else piece
            size += copy.write(piece)
            unbroken = 0 if b"\n" in piece or b"\r" in piece else unbroken + len(piece)
            if size > limits.BYTES or unbroken > limits.DOCUMENT_CHARACTERS:
                raise InputError(
                    f"{name}: it holds over {limits.BYTES >> 30} GB, or a line of over "
                    f"{limits.DOCUMENT_CHARACTERS:,} bytes. Write one event a line."
                )
