"""The one way to read or write a competence state: it picks the kernel from the shapes."""

import math
import warnings
from functools import cache, partial
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sigmamem_jax.kernels import chunked, fused, packing, recurrent, unpacked, window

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


def backend() -> str:
    """What `replay` runs on the default device when it is left to choose."""
    return f"fused, {_fused()}" if jax.default_backend() == "cpu" and _fused() else "xla"


def choose_form(events: int, peers: int) -> Form:
    """Among XLA's."""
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
    after, scores = _replay(*arguments, choose_form(*outcomes.shape), form or _fused(), bound)
    return after[0], scores[:, 0, 0]


def replay_horizons(
    state: Float[Array, "horizons packed columns"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events planes peers"],
    decays: Float[Array, " horizons"],
) -> tuple[Float[Array, "horizons packed columns"], Float[Array, "events horizons planes peers"]]:
    """At several decays and a rate of 1, where a peer has one or two columns side by side."""
    # The form for tiny pools would take longer to compile than it saves on a period.
    form, instructions = ("chunked", _fused()) if len(directions) > 1 else ("recurrent", None)
    return _replay(
        state, directions, outcomes, decays, jnp.ones_like(decays), form, instructions, math.inf
    )


def _fused() -> str | None:
    """The instructions with which the CPU kernel runs, or None if XLA does the work."""
    found = fused.instruction_sets()
    obstacle = fused.obstacle()
    if found and len(jax.devices("cpu")) > 1:  # XLA would gather the state for a custom call
        obstacle = "JAX has several CPU devices, and the kernel cannot be split. Use one device"
    if obstacle and jax.default_backend() == "cpu":
        _warn_once(obstacle)
    return found[0] if found and not obstacle else None


@cache
def _warn_once(obstacle: str) -> None:
    warnings.warn(
        f"The CPU kernel is not used, so replays are slower: {obstacle}. To go without it and "
        "without this warning, set SIGMAMEM_KERNEL=xla.",
        stacklevel=1,
    )


def _replay(*arguments: Any) -> tuple[Array, Array]:
    """By the CPU kernel if `instructions` names one, and on any other device by this form."""
    *arrays, form, instructions, bound = arguments

    def by_xla(state: Array, directions: Array, outcomes: Array, *terms: Array) -> Any:
        (events, planes, peers) = outcomes.shape
        one = partial(_by_xla, form=form)
        columns = outcomes.swapaxes(1, 2).reshape(events, peers * planes)
        if bound < math.inf:
            columns = jnp.where(jnp.abs(columns) > bound, jnp.nan, columns)
        if len(state) > 1:
            each = jax.vmap(one, (0, None, None, 0, 0), (0, 1))
            after, scores = each(state, directions, columns, *terms)
        else:  # since a batched product is slower
            after, scores = one(state[0], directions, columns, terms[0][0], terms[1][0])
        planar = scores.reshape(events, len(state), peers, planes).swapaxes(2, 3)
        return after.reshape(state.shape), planar

    if not instructions or not len(arrays[1]) or arrays[0].dtype != jnp.float32:
        return by_xla(*arrays)  # type: ignore[no-any-return]

    @jax.custom_jvp
    def either(*arrays: Array) -> Any:
        on_cpu = partial(fused.replay, instructions=instructions, bound=bound)
        return jax.lax.platform_dependent(*arrays, cpu=on_cpu, default=by_xla)

    either.defjvp(lambda arrays, tangents: jax.jvp(by_xla, arrays, tangents))
    return either(*arrays)  # type: ignore[no-any-return]


def _by_xla(
    state: Float[Array, "packed peers"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
    form: Any,
    chunk_size: int | None = None,
) -> tuple[Float[Array, "packed peers"], Float[Array, "events peers"]]:
    if form == "recurrent":
        return recurrent.replay(state, directions, outcomes, decay, rate)
    events, peers = outcomes.shape
    chunk_size = chunk_size or choose_chunk_size(form, events, peers, directions.shape[1])
    kernel = chunked.replay if form == "chunked" else unpacked.replay
    return kernel(state, directions, outcomes, decay, rate, min(chunk_size, max(events, 1)))
