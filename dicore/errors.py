"""The two kinds of failure that users are told about without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """A mistake in the input, found before any training. The CLI exits with 2."""


class RunError(RuntimeError):
    """A failure while running. The CLI exits with 1."""


def suggest(word: str, candidates: Iterable[str]) -> str:
    """A sentence that names the nearest candidate, or lists them if none is near."""
    options = sorted(candidates)
    by_lower_case = {option.lower(): option for option in options}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"The choices are: {', '.join(options) or 'none'}."
