"""The errors raised for input that the user can mend. Each is an `InputError`."""

__all__ = [
    "ConflictError",
    "DivergedError",
    "InputError",
    "NoPeerError",
    "NotSavedError",
    "NotWrittenError",
    "UnknownDecisionError",
]


class InputError(ValueError):
    """Bad input. The message names the place, the cause and the remedy."""


class NoPeerError(InputError):
    """No peer is available for a decision."""


class UnknownDecisionError(InputError):
    """No decision has this id, or it is too old to take feedback."""


class NotSavedError(InputError):
    """Nothing is saved in the folder."""


class NotWrittenError(InputError):
    """A store cannot be written, as when its disk is full. What it held before is intact."""


class ConflictError(InputError):
    """Another writer has saved in the folder, and saving would lose that."""


class DivergedError(InputError):
    """Training's loss or its gradient is no longer finite."""


def excerpt(value: object, limit: int = 60) -> str:
    """A user's value, quoted and cut to fit in a message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"
