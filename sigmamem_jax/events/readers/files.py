"""A file's bytes and text. Compression and encoding are told from the content, not the name."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import limits
from sigmamem_jax.events.origin import Notes

if sys.version_info >= (3, 14):
    import zipfile

    from compression import zstd
else:
    from backports import zstd
    from backports.zstd import zipfile

_PIECE = 1 << 22
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, UnicodeError)
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_STRAY = re.compile("[\udc80-\udcff]")
_WINDOWS = {0xDC00 + b: bytes([b]).decode("cp1252", "ignore") or chr(b) for b in range(128, 256)}


class Text:
    """Decoded text. A byte that is not UTF-8 is read as Windows-1252."""

    def __init__(self, raw: Any, name: str, notes: Notes) -> None:
        self.name, self._notes = name, notes
        self._text = io.TextIOWrapper(raw, _encoding(raw.peek(4)), errors="surrogateescape")

    def read(self, count: int) -> str:
        return self._mended(self._text.read(count))

    def lines(self) -> Iterator[str]:
        number = 0
        while line := self._text.readline(limits.LINE_CHARACTERS + 1):
            number += 1
            if len(line) > limits.LINE_CHARACTERS:
                raise InputError(
                    f"{self.name}, line {number}: the line is over {limits.LINE_CHARACTERS:,} "
                    "characters. Write one event a line."
                )
            # Files joined with cat keep a byte-order mark at each seam.
            yield line if line.isascii() else self._mended(line).lstrip("\ufeff")

    def _mended(self, text: str) -> str:
        if text.isascii() or not _STRAY.search(text):
            return text
        self._notes.add("Not UTF-8, and read as Windows-1252", self.name)
        return text.translate(_WINDOWS)


@dataclass(frozen=True)
class File:
    """It can be opened any number of times."""

    name: str
    path: Path
    notes: Notes
    folders: tuple[str, ...] = ()  # none for a pipe

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Decompressed."""
        with self._opened() as (_, plain):
            yield plain

    @contextmanager
    def text(self) -> Iterator[Text]:
        with self.open() as plain:
            yield Text(plain, self.name, self.notes)

    @contextmanager
    def archive(self) -> Iterator[Any]:
        """As a zip whose sizes are within the limits."""
        with self.open() as plain, zipfile.ZipFile(plain) as archive:
            members = archive.infolist()
            self.require_size(sum(m.file_size for m in members), self.path.stat().st_size)
            if any(m.compress_type not in _ZIP_METHODS or m.flag_bits & 1 for m in members):
                raise InputError(
                    f"{self.name}: the archive is encrypted, or oddly compressed. Unpack it first."
                )
            yield archive

    def check(self) -> None:
        """Decompress it once, which is quick beside parsing, to refuse a bomb at the start."""
        with self._opened() as (raw, plain):
            self.require_size(size := self.path.stat().st_size, size)
            size = 0
            while plain is not raw and (piece := plain.read(_PIECE)):
                self.require_size(size := size + len(piece), raw.tell())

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
        with reporting(self.name), ExitStack() as stack:
            plain = raw = stack.enter_context(self.path.open("rb"))
            for magic, opener in _COMPRESSED.items():
                if raw.peek(8).startswith(magic):
                    plain = stack.enter_context(opener(raw))
                    break
            yield raw, plain


@contextmanager
def reporting(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, *_DAMAGE) as error:
        if cause := getattr(error, "strerror", None):
            raise InputError(f"{name}: cannot read it ({cause}). Check the path.") from None
        raise damaged(name, error) from None


def damaged(name: str, cause: object) -> InputError:
    return InputError(
        f"{name}: the file is cut short or damaged ({str(cause)[:200]}). Copy or write it again."
    )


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


def _encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = [byte == 0 for byte in head[:4]]  # UTF-16 with no mark starts with ASCII
    if zeros in ([False, True] * 2, [True, False] * 2):
        return "utf-16-be" if zeros[0] else "utf-16-le"
    return "utf-8-sig" if head.startswith(codecs.BOM_UTF8) else "utf-8"
