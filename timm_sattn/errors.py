"""The one exception that users are meant to see, and the wording of its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class SattnError(RuntimeError):
    """A fault that the user can mend. The message names the cause and the remedy."""


def suggest(word: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' with the nearest known word, or nothing if none is near."""
    nearest = get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and a count of the rest."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit into a one-line message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
