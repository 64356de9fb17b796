"""What a user's mistake, and a doubt about an answer, look like."""

import difflib
import inspect
import re
import shlex
import traceback
import warnings
from collections.abc import Container, Iterable
from itertools import takewhile

# Messages name an argument in backquotes. What stands in quotes is the user's own text.
_ARGUMENT, _QUOTE = re.compile(r"(?<![\w'/])`([a-z_]+)(?:=([^`]+))?`(?![\w'/])"), "'"


class ElsewiseError(ValueError):
    """A mistake that the user can fix. The message says what, where, and the remedy."""


class PastLimit(ElsewiseError):
    """Input past a stated limit, which more rows could not bring back within it."""


class ElsewiseWarning(UserWarning):
    """A reason to doubt the data or an answer."""


def warn(messages: Iterable[str]) -> None:
    """Issue each message as an `ElsewiseWarning`, at the line that called into the library."""
    callers = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    ours = len([*takewhile(lambda name: name.startswith("elsewise."), callers)])
    for message in messages:
        warnings.warn(message, ElsewiseWarning, stacklevel=ours + 1)


def as_flags(message: str, only: Container[str] | None = None) -> str:
    """Respell Python's arguments for a terminal: `from_=3` as --from 3, `large=True` as --large."""

    def flag(found: re.Match[str]) -> str:
        if only is not None and found[1] not in only:
            return found[0]
        name, value = "--" + found[1].strip("_").replace("_", "-"), found[2]
        if value in (None, "True"):
            return name
        return f"{name} {shlex.quote(value[1:-1]) if value[0] == value[-1] == _QUOTE else value}"

    return _ARGUMENT.sub(flag, message)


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
