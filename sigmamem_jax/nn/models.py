"""The trained parts that an evaluation may be given. Flax is loaded only if there is one."""

import os
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from sigmamem_jax.errors import InputError, excerpt

if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head
    from sigmamem_jax.nn.judge.scoring import Judge
    from sigmamem_jax.nn.judge.steering import Steering

HeadLike: TypeAlias = "Head | str | os.PathLike[str] | None"
SteeringLike: TypeAlias = "Steering | str | os.PathLike[str] | None"
JudgeLike: TypeAlias = "Judge | str | None"


class Models(NamedTuple):
    head: "Head | None" = None
    judge: "Judge | None" = None
    steering: "Steering | None" = None


def load(
    head: HeadLike,
    judge: JudgeLike = None,
    steering: SteeringLike = None,
    max_tokens: int | None = None,
    dtype: str = "float32",
    cache: bool = True,
) -> Models:
    """The last three arguments are for a judge that is not loaded yet."""
    if head is None and judge is None and steering is None:
        return Models()
    if head is not None and steering is not None:
        raise InputError("a steering holds the head that it was trained with. Leave the head out.")
    from sigmamem_jax.nn.head import Head
    from sigmamem_jax.nn.judge.scoring import MAX_TOKENS, Judge
    from sigmamem_jax.nn.judge.steering import Steering

    trained = _loaded(Steering, steering)
    loaded = trained.head if trained else _loaded(Head, head)
    if trained and judge is None:
        judge = trained.judge.name
    if isinstance(judge, str):
        usual = trained.max_tokens if trained else MAX_TOKENS
        limit = usual if max_tokens is None else max_tokens
        judge = Judge(judge, max_tokens=limit, dtype=dtype, cache=cache)
    if trained and judge:
        trained.require(judge)
    return Models(loaded, judge, trained)


def _loaded(kind: Any, given: object) -> Any:
    if isinstance(given, str | os.PathLike):
        return kind.load(given)
    if given is None or isinstance(given, kind):
        return given
    raise InputError(
        f"the {kind.__name__.lower()} is {excerpt(given)}. Give its folder, or a training "
        "run's model."
    )
