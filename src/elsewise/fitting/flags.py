"""Flags that name columns, where an earlier model already says how the data are read."""

from collections.abc import Mapping, Sequence
from typing import Any


def names_in(names: str | Sequence[str] | None) -> list[str]:
    parts = names.split(",") if isinstance(names, str) else map(str, names or ())
    return [name.strip() for name in parts if name.strip()]


def first_change(flags: Mapping[str, Any], controls: Sequence[str]) -> str | None:
    """Return the first flag that is set. Repeating the model's own `controls` changes nothing."""
    same = set(map(str.casefold, names_in(flags["--controls"]))) == set(map(str.casefold, controls))
    changes = (
        flag for flag, value in flags.items() if value and not (same and flag == "--controls")
    )
    return next(changes, None)
