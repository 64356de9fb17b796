"""Numbers that stand for no reading, such as -999."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from elsewise.core.episodes import Column
from elsewise.core.errors import counted, listing
from elsewise.recordings.table import Samples

# Nines, the ends of an integer's range, and what instruments write for an overload.
_CODE = re.compile(
    r"-?(9{2,}(\.(9+|25))?|9\.99+|[67]999|8{4,}|32767|32768|65535|214748364[78]|4294967295)"
    r"|-127|-?(9\.9+1?e\+37|9\.96921e\+36|3\.4028\d*e\+38|1(\.\d+)?e\+(20|3[0-8]))"
)
# With fewer, an odd value may just be another level of a switch.
_LEAST_LEVELS = 10


def without_codes(
    columns: Sequence[Column], series: Sequence[Samples], kept: Collection[str], notes: list[str]
) -> tuple[tuple[Column, ...], list[Samples]]:
    """Empty the cells that hold a column's known codes, or odd values far from all its others."""
    apart = [
        [] if column.categories or column.name in kept else _apart(own.values)
        for column, own in zip(columns, series, strict=True)
    ]
    # One negative number, far from the readings of several sensors, is the logger's own code.
    uses = Counter(value for own in apart for value in own if value < -1 and value % 1 == 0)
    coded, emptied, names, seen, count = [], [], list[str](), set[float](), 0
    for column, own, odd in zip(columns, series, apart, strict=True):
        codes = sorted({*column.codes, *(v for v in odd if _is_code(v) or uses[v] > 1)})
        if codes and (lost := np.isin(own.values, codes)).any():
            names, seen, count = (
                [*names, column.name],
                seen | {*own.values[lost]},
                count + lost.sum(),
            )
            own = replace(own, values=np.where(lost, np.nan, own.values))
        coded.append(column.model_copy(update={"codes": tuple(codes)}) if codes else column)
        emptied.append(own)
    if names:
        notes.append(
            f"{', '.join(f'{code:.10g}' for code in sorted(seen)[:4])} stands for no reading in "
            f"{listing(names)}, so {counted(count, 'cell')} count as empty. If it is a real "
            "value, name the column with `keep`."
        )
    return tuple(coded), emptied


def _is_code(value: float) -> bool:
    # Seven digits undo the rounding of single precision.
    return any(_CODE.fullmatch(f"{value:.{digits}g}") for digits in (6, 7, 10))


def _apart(values: np.ndarray) -> list[float]:
    """Return the extreme values that a wide gap parts from the rest."""
    known = values[np.isfinite(values)]
    if len(known) < 4 or not any(_is_code(v) or v % 1 == 0 > v for v in (known.min(), known.max())):
        return []
    levels, counts = np.unique(known, return_counts=True)
    low, high = 0, len(levels)
    # A logger may have several codes, as for a broken sensor and for one out of range.
    while low < min(3, high - 1) and levels[low] < 0 and _is_code(levels[low]):
        low += 1
    while (
        high > max(low + 1, len(levels) - 3) and levels[high - 1] > 0 and _is_code(levels[high - 1])
    ):
        high -= 1
    if not low and counts[0] > 2 and levels[0] < 0 and high > 1:
        low = 1
    rest = levels[low:high]
    spread, found = rest[-1] - rest[0], []
    for value in (*levels[:low], *levels[high:]):
        gap = max(rest[0] - value, value - rest[-1])
        if value <= -999 and _is_code(value):
            enough = gap > 0.5 * spread or (rest[0] >= 0 and len(rest) > 1)
            found += [float(value)] * bool(enough and (len(rest) > 2 or f"{value:g}"[1] == "9"))
        elif (
            len(rest) >= _LEAST_LEVELS
            and gap > (1 if abs(value) > 100 or value < 0 else 2) * spread
        ):
            found.append(float(value))
    return found
