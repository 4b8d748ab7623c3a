"""Which encoding some bytes are in."""

_DETECTED = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252".split()


def encoding_of(sample: bytes) -> str:
    """Other legacy encodings are too easily mistaken for each other, so they have to be named."""
    import chardet

    found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_DETECTED)
    return (found["encoding"] or "utf-8").replace("ascii", "utf-8")  # as later text may not be
