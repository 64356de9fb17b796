"""Names and units of columns, from a header of several lines."""

import re
from collections import Counter
from collections.abc import Sequence

from elsewise.recordings.numbers import VALUE
from elsewise.recordings.units import bare_unit, looks_like_unit, spells, words_of

Line = Sequence[str]
# Lines further above the names than this are a preamble.
_REACH = 4


def unit_share(line: Line) -> float:
    texts = [cell for cell in line if cell and not re.match(VALUE, cell)]
    return sum(map(looks_like_unit, texts)) / max(len(texts), 1)


def restates(lower: Line, upper: Line) -> bool:
    """Say whether a line only spells the names above it otherwise, as 'Track ID' does TRACK_ID."""
    if [bool(cell) for cell in lower] != [bool(cell) for cell in upper]:
        return False
    pairs = [(a, b) for a, b in zip(lower, upper, strict=True) if a]
    shared = sum(bool({*words_of(a)} & {*words_of(b)}) for a, b in pairs)
    return len({b for _, b in pairs}) == len(pairs) > 2 and 2 * shared > len(pairs)


def find_units(above: Sequence[Line], below: Sequence[Line], width: int) -> list[str]:
    """Return each column's unit, from a line of units or one that is labelled as such."""
    labelled = [
        ["", *line[1:]]
        for line in (*below, *above)
        if spells(line[0], r"(\w+ )?units?( label)?") and sum(map(bool, line)) > min(2, width - 1)
    ]
    bare = [line for line in below if unit_share(line) >= 0.3]
    bare += [line for line in above[-1:] if unit_share(line) >= 0.6 and sum(map(bool, line)) > 1]
    chosen = labelled[0] if labelled else max(bare, key=unit_share, default=[""] * width)
    return [bare_unit(cell) for cell in chosen]


def full_names(names: Line, above: Sequence[Line], below: Sequence[Line]) -> list[str]:
    """Complete names from the lines around them: 'x' under 'nose' is nose.x, if x repeats."""
    upper = [line for line in reversed(above[-_REACH:]) if unit_share(line) < 0.6]
    full = _grouped(list(names), upper)
    if full == list(names):
        upper = []
    # A column outside the groups has its name on only one of the lines.
    others = [line for line in (*below, *upper[:1]) if unit_share(line) < 0.3]
    return [
        name or next((line[k] for line in others if line[k]), "") for k, name in enumerate(full)
    ]


def _grouped(names: list[str], upper: Sequence[Line]) -> list[str]:
    full = names
    for line in upper:
        uses = Counter(filter(None, full))
        if len(uses) == uses.total():
            break
        # A merged cell is written once, above the first of its columns.
        groups = [next(filter(None, line[k::-1]), "") for k in range(len(line))]
        crowded = {group for group, name in zip(groups, full, strict=True) if uses[name] > 1}
        longer = [
            f"{group}.{name}" if group and name and group in crowded else name
            for group, name in zip(groups, full, strict=True)
        ]
        if len(set(longer)) > len(set(full)) and sum(map(bool, line)) > 1:
            full = longer
    given = list(filter(None, full))
    return full if len(set(given)) == len(given) else names
