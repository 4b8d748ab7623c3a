"""Hashed words and signs: an encoder that needs no download and reads any script."""

import functools
import re
import unicodedata
import zlib
from array import array
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from sigmamem_jax._base.progress import Advance

WIDTH = 2048

# Scripts written without spaces: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
# Python's \w leaves out combining marks, which would cut most Indic words into letters.
_MARKS = "".join(c for c in map(chr, range(0x300, 0xE00)) if unicodedata.category(c)[0] == "M")
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S)")
_ASCII_TOKEN = re.compile(r"\w+|\S", re.ASCII)


def tokens(chunk: str) -> list[str]:
    """Words and signs; in a script without spaces, characters and their adjacent pairs."""
    if chunk.isascii():  # the same result, sooner
        return _ASCII_TOKEN.findall(chunk.lower())
    found = []
    for unspaced, word in _TOKEN.findall(unicodedata.normalize("NFKC", chunk).casefold()):
        if word:
            found.append(word)
        else:
            found += [*unspaced, *(unspaced[i : i + 2] for i in range(len(unspaced) - 1))]
    return found


@functools.lru_cache(maxsize=1 << 17)
def _hashes(chunk: str) -> bytes:
    """Two bytes for each token between two spaces. CRC-32 is the same in every process."""
    encoded = [token.encode("utf-8", "surrogatepass") for token in tokens(chunk)]
    return array("H", [zlib.crc32(token) % (2 * WIDTH) for token in encoded]).tobytes()


class HashedEncoder:
    """Log counts of tokens in 2,048 buckets, with hashed signs so that collisions cancel."""

    name = "hashed"
    fingerprint = "hashed-1"

    def encode(
        self, texts: Sequence[str], advance: Advance | None = None
    ) -> Float[np.ndarray, "texts width"]:
        vectors = np.zeros((len(texts), WIDTH), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            hashes = np.frombuffer(b"".join(map(_hashes, text.split())), np.uint16)
            if hashes.size:
                counts = np.bincount(hashes, minlength=2 * WIDTH)
                seen = (counts > 0).nonzero()[0]
                weights = np.zeros(2 * WIDTH, np.float32)
                weights[seen] = np.log1p(counts[seen])
                np.subtract(weights[:WIDTH], weights[WIDTH:], out=vector)
        vectors /= np.sqrt(np.einsum("tw,tw->t", vectors, vectors)).clip(1e-12)[:, None]
        if advance:
            advance(len(texts))
        return vectors
