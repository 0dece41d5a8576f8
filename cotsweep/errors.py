"""The errors that cotsweep explains to its user without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input: the command stops before any work, with exit status 2."""


class ConfigError(InputError):
    """Values that cannot be used; `keys` names the fields at fault."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


class StorageError(OSError):
    """The results folder could not be read or written."""


class Diverged(FloatingPointError):
    """Training gave numbers that are not finite, and would do so again."""

    def __init__(self, symptom: str) -> None:
        super().__init__(f"diverged: {symptom}; try a lower rate")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(choices)}"
