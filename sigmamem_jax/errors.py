"""The error raised for input that the user can mend."""


class InputError(ValueError):
    """Bad input. The message names the place, the cause and the remedy."""


def excerpt(value: object, limit: int = 60) -> str:
    """A user's value, quoted and cut to fit in a message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"
