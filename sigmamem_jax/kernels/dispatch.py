"""The one way to read or write a competence state: it picks the kernel from the shapes."""

import math
from functools import partial
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sigmamem_jax.kernels import chunked, fused, packing, rank_one, recurrent, unpacked, window

Form = Literal["recurrent", "chunked", "unpacked"]
FORMS: tuple[Form, ...] = get_args(Form)

# On an accelerator, a longer chunk than this costs more in arithmetic than it saves in bytes.
ACCELERATOR_CHUNK = 512


def read(
    state: Float[Array, "packed peers"], direction: Float[Array, " rank"]
) -> Float[Array, " peers"]:
    return recurrent.read(state, direction)


def write(
    state: Float[Array, "*horizons packed peers"],
    direction: Float[Array, " rank"],
    outcomes: Float[Array, " columns"],
    decay: Float[Array, "*horizons"] | None,
    rate: Float[Array, "*horizons"],
    groups: Int[Array, " few"] | None = None,
    group_size: int = 1,
) -> Float[Array, "*horizons packed peers"]:
    """One event. A decay of None leaves decaying to the caller.

    To write only some `groups` of adjacent columns, name those and then −1s, and give only their
    outcomes. The write is then in place, at a cost that follows their number.
    """
    if groups is None:
        return recurrent.write(state, direction, outcomes, decay, rate)
    return recurrent.write_indexed(state, direction, outcomes, decay, rate, groups, group_size)


def backend() -> str:
    """What `replay` runs on the default device when it is left to choose."""
    instructions = jax.default_backend() == "cpu" and fused.usable()
    return f"fused, {instructions}" if instructions else "xla"


def choose_form(events: int, peers: int) -> Form:
    """Among XLA's."""
    if events <= 1:
        return "recurrent"
    return "unpacked" if peers <= 8 else "chunked"


def choose_chunk_size(form: Form, events: int, peers: int, rank: int) -> int:
    """For a CPU, balance the C × C term against a pass over the state for each chunk."""
    size = packing.packed_size(rank)
    if form == "unpacked":
        target = 64
    elif size * peers <= 1 << 18:  # the state stays in cache, so a pass over it is cheap
        target = 64 if size < 512 else 128
    else:
        target = min(max(2 ** round(math.log2(4 * math.sqrt(size))), 32), 512)
    return _even(events, target)


def _even(events: int, longest: int) -> int:
    """Chunks of equal length waste less than one event a chunk on padding."""
    return math.ceil(events / math.ceil(events / longest)) if events else 1


def choose_window(decay: float, events: int, rank: int) -> int | None:
    """The window form's H, if it at least halves the arithmetic at this decay."""
    size = window.horizon(decay)
    exact = 4 * packing.packed_size(rank)
    pays = 2 * (size + window.CHUNK) * events + 2 * size * exact < exact * events / 2
    return int(size) if pays else None


@partial(jax.jit, static_argnames=("form", "chunk_size", "window_size", "bound"))
def replay(
    state: Float[Array, "packed peers"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
    form: str | None = None,
    chunk_size: int | None = None,
    window_size: int | None = None,
    bound: float = math.inf,
) -> tuple[Float[Array, "packed peers"], Float[Array, "events peers"]]:
    """A `form` is one of XLA's, or one of `fused.instruction_sets()`.

    If it is left to choose, an outcome beyond ± `bound` makes its peer's final state NaN. That
    checks the outcomes without a pass of its own over them.
    """
    if window_size:
        exact = partial(replay, decay=decay, rate=rate, form=form)
        return window.replay(exact, state, directions, outcomes, decay, rate, window_size)
    if form in FORMS or chunk_size:
        return _by_xla(state, directions, outcomes, decay, rate, form or "chunked", chunk_size)
    arguments = state[None], directions, outcomes[:, None], decay[None], rate[None]
    after, scores = _replay(*arguments, choose_form(*outcomes.shape), form or fused.usable(), bound)
    return after[0], scores[:, 0, 0]


def replay_horizons(
    state: Float[Array, "horizons packed columns"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events planes peers"],
    decays: Float[Array, " horizons"],
) -> tuple[Float[Array, "horizons packed columns"], Float[Array, "events horizons planes peers"]]:
    """At several decays and a rate of 1, where a peer has one or two columns side by side."""
    # The form for tiny pools would take longer to compile than it saves on a period.
    form, instructions = ("chunked", fused.usable()) if len(directions) > 1 else ("recurrent", None)
    return _replay(
        state, directions, outcomes, decays, jnp.ones_like(decays), form, instructions, math.inf
    )


def _replay(*arguments: Any) -> tuple[Array, Array]:
    """By the CPU kernel if `instructions` names one, and on any other device by this form."""
    *arrays, form, instructions, bound = arguments

    def by_xla(state: Array, directions: Array, outcomes: Array, *terms: Array) -> Any:
        events, planes, peers = outcomes.shape
        if bound < math.inf:
            outcomes = jnp.where(jnp.abs(outcomes) > bound, jnp.nan, outcomes)
        if directions.shape[1] == 1 and 1 < events <= rank_one.MOST_EVENTS:
            return rank_one.replay(state, directions, outcomes, *terms)
        one = partial(_by_xla, form=form)
        columns = outcomes.swapaxes(1, 2).reshape(events, peers * planes)
        if len(state) > 1:
            each = jax.vmap(one, (0, None, None, 0, 0), (0, 1))
            after, scores = each(state, directions, columns, *terms)
        else:  # since a batched product is slower
            after, scores = one(state[0], directions, columns, terms[0][0], terms[1][0])
        # A GPU fuses these slices with the sum before them, as it would not a transposition.
        planar = jnp.stack(
            jnp.unstack(scores.reshape(events, len(state), peers, planes), axis=3), axis=2
        )
        return after.reshape(state.shape), planar

    if not instructions or not len(arrays[1]) or arrays[0].dtype != jnp.float32:
        return by_xla(*arrays)  # type: ignore[no-any-return]
    on_cpu = partial(fused.replay, instructions=instructions, bound=bound)
    return fused.or_xla(on_cpu, by_xla, *arrays)  # type: ignore[no-any-return]


def _by_xla(
    state: Float[Array, "packed peers"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
    form: Any,
    chunk_size: int | None = None,
) -> tuple[Float[Array, "packed peers"], Float[Array, "events peers"]]:
    arrays = state, directions, outcomes, decay, rate
    if form == "recurrent":
        return recurrent.replay(*arrays)
    events, peers = outcomes.shape
    size = chunk_size or choose_chunk_size(form, events, peers, directions.shape[1])
    size = min(size, max(events, 1))
    if form == "unpacked":
        return unpacked.replay(*arrays, size)
    if size >= events:
        return chunked.replay(*arrays, size)
    longer = size if chunk_size else _even(events, ACCELERATOR_CHUNK)
    return jax.lax.platform_dependent(  # type: ignore[no-any-return]
        *arrays,
        cpu=partial(chunked.replay, chunk_size=size),
        default=partial(chunked.replay, chunk_size=longer, unrolled=True),
    )
