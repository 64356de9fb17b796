"""What a user's mistake, and a doubt about an answer, look like."""

import difflib
import warnings
from collections.abc import Iterable


class ElsewiseError(ValueError):
    """A mistake that the user can fix. The message says what, where, and the remedy."""


class PastLimit(ElsewiseError):
    """Input past a stated limit, which more rows could not bring back within it."""


class ElsewiseWarning(UserWarning):
    """A reason to doubt the data or an answer."""


def warn(messages: Iterable[str]) -> None:
    """Issue each message as an `ElsewiseWarning`."""
    for message in messages:
        warnings.warn(message, ElsewiseWarning, stacklevel=3)


def counted(count: int, noun: str) -> str:
    """Write '1 row' or '2 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quote names for a message, and count those past `most`."""
    names = list(names)
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def match_name(name: str, known: Iterable[str], asker: str, holder: str) -> str:
    """Return the known name that `name` spells, in any letter case, or say what is near it."""
    known = list(known)
    if name in known:
        return name
    alike = [other for other in known if other.casefold() == name.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    folded = {other.casefold(): other for other in known}
    near = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)
    remedy = f"Did you mean '{folded[near[0]]}'?" if near else f"It has {listing(known)}."
    raise ElsewiseError(f"{asker} names '{name}', which {holder} lacks. {remedy}")


def require(flag: str, value: int, least: int, most: int | None = None) -> None:
    if value < least:
        raise ElsewiseError(f"{flag} must be at least {least}, not {value}.")
    if most is not None and value > most:
        raise ElsewiseError(f"{flag} must be at most {most:,}, not {value:,}.")


def unreadable(path: object, error: OSError) -> ElsewiseError:
    return ElsewiseError(f"Cannot read {path}: {error.strerror or error}. Check the path.")
