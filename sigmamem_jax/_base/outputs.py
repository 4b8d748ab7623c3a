"""Writing a file whole, or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sigmamem_jax._base import folders
from sigmamem_jax.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes this one's place when the block ends without an error."""
    target = folders.local(path)
    draft = None
    try:
        if target.exists() and not target.is_file():  # such as a pipe
            yield target
            return
        target = target.resolve()
        draft = target.with_name(f".{secrets.token_hex(4)}-{target.name[-100:]}")
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise InputError(
            f"{path}: cannot write it ({error.strerror}). Give another path."
        ) from None
    finally:
        if draft and os.path.lexists(draft):
            draft.unlink()
