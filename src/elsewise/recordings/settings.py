"""What an instrument notes beside its table. Only the sampling interval is of use."""

import re
from collections.abc import Iterable

from elsewise.recordings.units import HERTZ, SECONDS_IN, words_of

_INTERVAL = re.compile(
    r"(delta ?[xt]|dt|ts|x? ?inc(r|rement)?|time ?(step|increment)"
    r"|(sampl(e|ing)|scan|log(ging)?|frame) ?(interval|period|time))( (?P<unit>\w+))?"
)
# A bare "rate" or "frequency" may be that of the signal.
_RATE = re.compile(
    r"(fs|fps|(sampl(e|ing)|scan|log(ging)?|frame|capture|data|acquisition) ?(rate|freq(uency)?))"
    r"( (?P<unit>\w+))?"
)
_AMOUNT = re.compile(r"(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?) ?([^\W\d]*)(/s)?", re.IGNORECASE)
_PER_SECOND = HERTZ | {"": 1.0, "fps": 1.0, "sps": 1.0, "sa": 1.0, "ksa": 1e3, "msa": 1e6}


def stated_step(lines: Iterable[Iterable[str | None]]) -> float | None:
    """Return the seconds between rows, from lines such as 'Delta_X, 0.01' or '# fs = 2 kHz'."""
    for line in lines:
        given = list(filter(None, line))
        # A sentence may have been split where it holds the table's separator.
        for texts in (given, [" ".join(given)]):
            parts = (part.strip("#/% ") for text in texts for part in re.split("[:=]", text))
            cells = list(filter(None, parts))
            for key, value, after in zip(cells, cells[1:], [*cells[2:], ""], strict=False):
                if step := _step(" ".join(words_of(key)), value, after.lower()):
                    return step
    return None


def _step(key: str, value: str, after: str) -> float | None:
    amount = _AMOUNT.fullmatch(value)
    number = float(amount[1].replace(",", ".")) if amount else 0.0
    if not amount or not 1e-15 < number < 1e15:
        return None
    for pattern, units in ((_INTERVAL, SECONDS_IN | {"": 1.0}), (_RATE, _PER_SECOND)):
        if form := pattern.fullmatch(key):
            unit = amount[2].lower() or form["unit"] or (after if after in units else "")
            if unit in units:
                return number * units[unit] if pattern is _INTERVAL else 1 / (number * units[unit])
    return None
