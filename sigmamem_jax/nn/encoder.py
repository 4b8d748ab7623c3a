"""What an encoder is, and how one is found by name."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float

from sigmamem_jax.nn.hashed import HashedEncoder


class Encoder(Protocol):
    """Turns texts into vectors. A text's vector must not depend on the other texts."""

    def encode(
        self, texts: Sequence[str], advance: Callable[[int], None] | None = None
    ) -> Float[np.ndarray, "texts width"]:
        """One vector a text. `advance(n)` is called each time n more texts are done."""
        ...


def load_encoder(name: str = "hashed") -> Encoder:
    """`"hashed"`, or a BERT sentence model by hub name or folder."""
    if name == "hashed":
        return HashedEncoder()
    from sigmamem_jax.nn.sentence import SentenceEncoder  # loads Flax

    return SentenceEncoder(name)
