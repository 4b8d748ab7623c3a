"""The settings of a training run, from Python or from a TOML file."""

import math
import os
from dataclasses import dataclass, fields
from typing import Self

from sigmamem_jax._base import checks, config_files
from sigmamem_jax.errors import InputError, excerpt

_RANGES: dict[str, tuple[float, float]] = {
    "seed": (0, 2**31 - 1),
    "steps": (0, math.inf),
    "validation": (0.01, 0.5),
    "test": (0, 0.4),
    "rank": (2, 256),
    "window": (8, 8192),
    "dropout": (0, 0.95),
}
_CHOICES = {
    "objective": ("forecast", "choice"),
    "form": ("general", "centroids"),
    "dtype": ("float32", "bfloat16"),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """AdamW on a cosine schedule, with 3% of the steps to warm up and gradients clipped at 1."""

    seed: int = 0
    steps: int = 300
    batch: int = 4  # examples a step, shared among the devices
    learning_rate: float = 2e-3
    weight_decay: float = 0.01
    validation: float = 0.2  # the share of tasks held back
    validate_every: int = 10
    patience: int = 8  # stop after this many validations without a new best
    checkpoint_every: int = 50
    shuffle: bool = False  # for a log that is grouped by topic, and not in the order of time

    def __post_init__(self) -> None:
        for field in fields(self):
            name = field.name
            value = getattr(self, field.name)
            if field.type is int:
                low, high = _RANGES.get(name, (1, math.inf))
                checks.count(name, value, int(low), high)
            elif field.type is float:
                checks.number(name, value, *_RANGES.get(name, (0, math.inf)))
            elif value not in (choices := _CHOICES.get(name, (True, False))):
                listed = " or ".join(str(choice).lower() for choice in choices)
                raise InputError(f"{name} is {excerpt(value)}. Give {listed}.")

    @classmethod
    def of(cls, given: object) -> Self:
        if given is None or isinstance(given, cls):
            return given or cls()
        raise InputError(f"the settings are {excerpt(given)}. Give {cls.__name__}(steps=100), say.")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """From a TOML file with lines such as `steps = 100`. The rest keep their defaults.

        Args:
            path: the file.
        """
        return config_files.read(cls, path)


@dataclass(frozen=True, kw_only=True)
class HeadSettings(Settings):
    """For `train_head`. An example is a window of events, replayed from an empty memory.

    Args:
        seed: draws the first weights, the examples and the tasks held back.
        steps: the most updates to make.
        batch: examples a step, shared among the devices.
        learning_rate: AdamW's highest, on a cosine schedule.
        weight_decay: AdamW's.
        validation: the share of tasks held back.
        validate_every: so many steps.
        patience: stop after this many validations without a new best.
        checkpoint_every: so many steps.
        shuffle: for a log that is grouped by topic, and not in the order of time.
        form: "general", or "centroids" as published.
        rank: the length of a direction.
        window: events in an example.
        dropout: the share of a vector's entries that are dropped in training.
        domain_weight: of the general head's extra target; 0 ignores domain labels.
        objective: "forecast", the log-loss of the default forecast of every label; or "choice",
            the published rule's loss on which peer is chosen.
        test: the share of tasks kept from training and validation, to measure the head's gain.
    """

    form: str = "general"
    rank: int = 32
    window: int = 512
    dropout: float = 0.3
    domain_weight: float = 1.0
    objective: str = "forecast"
    test: float = 0.15


@dataclass(frozen=True, kw_only=True)
class SteeringSettings(Settings):
    """For `train_steering`. An example is one event, with all its candidates.

    The settings from `seed` to `shuffle` are as in `HeadSettings`.

    Args:
        max_validation_events: the most that the judge reads in a validation.
        max_tokens: of a prompt.
        dtype: "float32" or "bfloat16", for the frozen model.
        remat: compute each block again for the gradient, to save memory.
    """

    steps: int = 100
    learning_rate: float = 0.01
    validate_every: int = 20
    patience: int = 3
    checkpoint_every: int = 5
    max_validation_events: int = 64
    max_tokens: int = 1024
    dtype: str = "float32"
    remat: bool = False
