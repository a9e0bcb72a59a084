"""The one exception that means "your input needs a change", not "our code has a fault"."""

from collections.abc import Iterable
from difflib import get_close_matches


class IsvqaError(ValueError):
    """A user's mistake. The message names the place, the cause and the remedy."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence suggesting the closest known spelling, or nothing when none is close."""
    matches = get_close_matches(word, list(known), n=1, cutoff=0.7)
    return f" Did you mean {matches[0]}?" if matches else ""


def cause_of(error: Exception) -> str:
    """A library's or the system's own account of a failure, in one line."""
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
