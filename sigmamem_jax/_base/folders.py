"""Where things are kept: the paths that users name, and the cache."""

import os
import re
from pathlib import Path

from sigmamem_jax.errors import InputError

Folder = str | os.PathLike[str]


def local(path: Folder) -> Path:
    """A path to write to or load from. A URL is refused, since `Path` would make it a folder."""
    url = re.match(r"([a-z][a-z0-9+]+):/", os.fspath(path), re.IGNORECASE)
    if url:
        raise InputError(
            f"{path}: {url[1]}:// addresses are not supported. Name a local folder, such as one "
            "where the bucket is mounted, or copy the files there."
        )
    return Path(path).expanduser()


def cache_folder() -> Path:
    """`SIGMAMEM_CACHE`, or else the platform's cache folder. Deleting it is always safe."""
    import platformdirs  # here, so that the kernels run from a checkout where it is missing

    return Path(os.environ.get("SIGMAMEM_CACHE") or platformdirs.user_cache_dir("sigmamem"))
