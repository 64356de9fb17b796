"""Units as headers and cells spell them, and the conversions that need no judgement."""

import re

DAY = 86400.0
_TIME_UNITS = {
    1e-9: "ns nsec nsecs nanos nanosec nanosecond nanoseconds",
    1e-6: "us µs μs usec usecs micros microsecond microseconds",
    1e-3: "ms msec msecs millis millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "min mins minute minutes",
    3600.0: "h hr hrs hour hours",
    DAY: "d day days",
}
SECONDS_IN = {word: seconds for seconds, words in _TIME_UNITS.items() for word in words.split()}
HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6}

_PREFIXES = {"n": 1e-9, "u": 1e-6, "μ": 1e-6, "µ": 1e-6, "m": 1e-3, "c": 1e-2, "": 1.0}
_PREFIXES |= {"h": 1e2, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_PREFIXES |= {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40}
_PREFIXED = re.compile(
    f"({'|'.join(_PREFIXES)})((?:V|A|VA|W|Wh|Ah|Pa|bar|Hz|N|Nm|J|g|m|l|L|B|b|Ω|Ohm|ohm|T)(?:/.+)?)"
)
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[°%²³µ^].*|[a-z]{1,4}\d?/[a-z]{1,4}\d?|-+|[mnu]?s|[mcku]?m|k?g|k?hz|[mk]?[vaw]"
    r"|[hkm]?pa|m?bar|psi|nm?|[kcfjhl]|deg ?[cft]?|rad|rpm|ppm|db|k?wh|px|lux"
    r"|yr|mo|hr|min|sec|n/a|units?"
    r"|(second|minute|hour|day|meter|metre|micron|volt|amp|watt|degree|radian|count|pixel)s?"
    r"|(hh?:)?mm(:ss)?",
    re.IGNORECASE,
)


def looks_like_unit(text: str) -> bool:
    return _UNIT.fullmatch(text) is not None


def bare_unit(text: str) -> str:
    """Return the unit in a header's cell, without its brackets; "" for a dash."""
    unit = text[1:-1].strip() if re.fullmatch(r"\[[^\[\]]*\]|\([^()]*\)", text) else text
    return "" if re.fullmatch(r"-*|n/a|units?:?", unit, re.IGNORECASE) else unit


def words_of(name: str) -> list[str]:
    """Split a name at its signs, spaces and humps, in lower case."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())


def spells(name: str, pattern: str) -> bool:
    """Say whether a name's words, with single spaces between them, match `pattern`."""
    return re.fullmatch(pattern, " ".join(words_of(name))) is not None


def seconds_named(name: str) -> float | None:
    """Return the seconds in the unit that a name ends with, as time_ms and 'Zeit [s]' do."""
    return SECONDS_IN.get(["", *words_of(name)][-1])


def last_field_named(text: str) -> float | None:
    """Return the seconds in the last field of a clock whose heading holds hh:mm or mm:ss."""
    fields = [word for word in words_of(text) if word in ("h", "hh", "mm", "min", "s", "ss", "sec")]
    return None if len(fields) != 2 or ":" not in text else 60.0 if "h" in fields[0] else 1.0


def conversion(unit: str, target: str) -> float | None:
    """Return what a value in `unit` is multiplied by, if `target` differs only by a prefix."""
    if unit == target:
        return 1.0
    if unit in SECONDS_IN and target in SECONDS_IN:
        return SECONDS_IN[unit] / SECONDS_IN[target]
    ours, theirs = _PREFIXED.fullmatch(unit), _PREFIXED.fullmatch(target)
    if ours and theirs and ours[2] == theirs[2]:
        return _PREFIXES[ours[1]] / _PREFIXES[theirs[1]]
    return None
