"""The one way to read or write a competence state: it picks the kernel from the shapes."""

import math
from functools import partial
from typing import Literal, get_args

import jax
from jaxtyping import Array, Float, Int

from sigmamem_jax.kernels import chunked, packing, recurrent, unpacked

Form = Literal["recurrent", "chunked", "unpacked"]
FORMS: tuple[Form, ...] = get_args(Form)


def read(
    state: Float[Array, "packed peers"], direction: Float[Array, " rank"]
) -> Float[Array, " peers"]:
    return recurrent.read(state, direction)


def write(
    state: Float[Array, "*horizons packed peers"],
    direction: Float[Array, " rank"],
    outcomes: Float[Array, " peers"],
    decay: Float[Array, "*horizons"] | None,
    rate: Float[Array, "*horizons"],
    groups: Int[Array, " few"] | None = None,
    group_size: int = 1,
) -> Float[Array, "*horizons packed peers"]:
    """One event. A decay of None leaves decaying to the caller.

    If every outcome outside some `groups` of adjacent columns is 0, name those and then −1s. The
    write is then in place, at a cost that follows their number.
    """
    if groups is None:
        return recurrent.write(state, direction, outcomes, decay, rate)
    return recurrent.write_indexed(state, direction, outcomes, decay, rate, groups, group_size)


def choose_form(events: int, peers: int) -> Form:
    if events <= 1:
        return "recurrent"
    return "unpacked" if peers <= 8 else "chunked"


def choose_chunk_size(form: Form, events: int, peers: int, rank: int) -> int:
    """Balance the C × C term, which grows with C, against a pass over the state for each chunk."""
    size = packing.packed_size(rank)
    if form == "unpacked":
        target = 64
    elif size * peers <= 1 << 18:  # the state stays in cache, so a pass over it is cheap
        target = 64 if size < 512 else 128
    else:
        target = min(max(2 ** round(math.log2(4 * math.sqrt(size))), 32), 512)
    # Chunks of equal length waste less than one event a chunk on padding.
    return math.ceil(events / math.ceil(events / target)) if events else 1


@partial(jax.jit, static_argnames=("form", "chunk_size"))
def replay(
    state: Float[Array, "packed peers"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
    form: Form | None = None,
    chunk_size: int | None = None,
) -> tuple[Float[Array, "packed peers"], Float[Array, "events peers"]]:
    events, peers = outcomes.shape
    form = form or ("chunked" if chunk_size else choose_form(events, peers))
    if form == "recurrent":
        return recurrent.replay(state, directions, outcomes, decay, rate)
    chunk_size = chunk_size or choose_chunk_size(form, events, peers, directions.shape[1])
    kernel = chunked.replay if form == "chunked" else unpacked.replay
    return kernel(state, directions, outcomes, decay, rate, min(chunk_size, max(events, 1)))
