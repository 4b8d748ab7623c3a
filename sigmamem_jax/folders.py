"""Where things that can be recomputed are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """`SIGMAMEM_CACHE`, or else the platform's cache folder. Deleting it is always safe."""
    return Path(os.environ.get("SIGMAMEM_CACHE") or platformdirs.user_cache_dir("sigmamem"))
