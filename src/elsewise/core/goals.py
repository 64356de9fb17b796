"""What `--goal` and `--limit` ask for. The text is parsed, never evaluated."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from elsewise.core.episodes import Column
from elsewise.core.errors import ElsewiseError, match_name
from elsewise.core.intervention import Intervention

Texts = str | Sequence[str]
Limits = dict[str, tuple[float, float]]
_LIMIT = re.compile(r"(?P<name>.+)=(?P<low>[^=:]*):(?P<high>[^=:]*)", re.DOTALL)


def texts_of(given: Any, flag: str, example: str) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise ElsewiseError(
            f"`{flag}` takes text such as '{example}', or a list of such, not {given!r}."
        )
    return list(texts)


def names_of(given: Texts, columns: Sequence[Column], flag: str) -> list[str]:
    known = [column.name for column in columns]
    texts = texts_of(given, flag, known[-1])
    return list(dict.fromkeys(match_name(own, known, f"`{flag}`", "the model") for own in texts))


def values_of(
    given: Texts | Mapping[str, Any], columns: Sequence[Column], flag: str, timed: bool = False
) -> list[Intervention]:
    """Read `x=1`, and if they may be `timed`, `x=1@10:20`."""
    if isinstance(given, Mapping):
        given = [f"{name}={value}" for name, value in given.items()]
    values: list[Intervention] = []
    example = "level=0.8" + " or level=0.8@10:20" * timed
    for text in texts_of(given, flag, "level=0.8"):
        new = Intervention.parse(text, columns, flag, f"Write {example}.")
        if new.operation != "=" or new.lender or (not timed and (new.first or new.stop)):
            raise ElsewiseError(f"`{flag}='{text}'` should give a value. Write {example}.")
        for old in values:
            first = max(old.first or 0, new.first or 0)
            overlap = first < min(old.stop or math.inf, new.stop or math.inf)
            if old.variable == new.variable and overlap and old.value != new.value:
                raise ElsewiseError(
                    f"`{flag}` wants '{new.variable}' at both {old.value:g} and {new.value:g} at "
                    "once. Drop one" + ", or give each its own steps after '@'" * timed + "."
                )
        values.append(new)
    return values


def limits_of(given: Texts | Mapping[str, Any], columns: Sequence[Column], flag: str) -> Limits:
    """Read `x=0:1`, where either end may be left out. A mapping gives pairs, with None for that."""
    if isinstance(given, Mapping):
        given = [f"{name}={_ends(ends)}" for name, ends in given.items()]
    limits: Limits = {}
    for text in texts_of(given, flag, "fan=0:1"):
        form = _LIMIT.fullmatch(text.strip())
        try:
            words = (form["low"], form["high"]) if form else ("nan", "nan")
            low, high = float(words[0].strip() or "-inf"), float(words[1].strip() or "inf")
        except ValueError:
            low = high = math.nan
        if form is None or math.isnan(low) or math.isnan(high):
            raise ElsewiseError(
                f"`{flag}='{text}'` is not a limit. Write fan=0:1, fan=0: or fan=:1."
            )
        [name] = names_of(form["name"].strip(), columns, flag)
        earlier = limits.get(name, (-math.inf, math.inf))
        limits[name] = low, high = max(low, earlier[0]), min(high, earlier[1])
        if low > high:
            raise ElsewiseError(
                f"`{flag}` wants '{name}' at least {low:g} and at most {high:g}, which contradict "
                "each other. Write the lower end first, and drop any limit that excludes another."
            )
    return limits


def require_within(goals: Sequence[Intervention], limits: Limits) -> None:
    if not goals:
        raise ElsewiseError("There is no goal. Give one, as in `goal='level=0.8'`.")
    for goal in goals:
        low, high = limits.get(goal.variable, (-math.inf, math.inf))
        if not low <= goal.value <= high:
            raise ElsewiseError(
                f"The goal of {goal.value:g} for '{goal.variable}' contradicts its limits, "
                f"{low:g} to {high:g}. Change one of them."
            )


def _ends(ends: Any) -> str:
    if isinstance(ends, str) or not hasattr(ends, "__len__"):
        return str(ends)
    return ":".join("" if end is None else str(end) for end in ends)
