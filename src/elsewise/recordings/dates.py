"""Text as moments: dates, times of day and durations."""

import re

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.numbers import MISSING
from elsewise.recordings.summer_time import summer_time_shift
from elsewise.recordings.table import Stack
from elsewise.recordings.units import DAY, last_field_named

# Rarer spellings, and how the common ones would have them.
_RESPELLINGS = [
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +", ""),
    (r" ?(\[.*\]|\(.*\)|[^\W\d_]+/\w+)$", ""),
    (r"(?i)([ap])\. ?m\.", "${1}m"),
    (r" at | - |\s{2,}|\u202f", " "),
    (r"^([^\W\d_]+ \d+) (\d+:\S+(?: [^\W\d_]+)?) (\d{4})$", "${1} ${3} ${2}"),
    (r"^(\d{4}) ?[年년] ?(\d+) ?[月월] ?(\d+) ?[日일]", "${1}-${2}-${3}"),
    (r"^(\d+)/?([^\W\d_]{3})/?(\d{4}):?", "${1} ${2} ${3} "),
    (r"^(\d{8})[T_ -]?(\d\d)(\d\d)(\d\d(?:\.\d+)?)(Z?)$", "${1} ${2}:${3}:${4}${5}"),
    (r"^(\d{8})[T_ -]?(\d\d)(\d\d)$", "${1} ${2}:${3}"),
    (r"^(\d{8})[T_ -]?(\d\d)$", "${1} ${2}:00"),
    (r"(\d[T_ ]\d\d?)[-.](\d\d)[-.](\d\d(?:[.,]\d+)?)$", "${1}:${2}:${3}"),
    (r"(\d:\d\d:\d\d):(\d{3})", "${1}.${2}"),
]
_MOMENT = (
    r"(?i)^(?<date>.*?)[T ,_]*(?:(?<hour>\d{1,2}):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-6]\d(?:[.,]\d+)?))? ?(?<half>[ap]m)? ?(?<place>[a-z]{1,5})? ?"
    r"(?:(?<zone>[-+]\d\d?):?(?<zone_minute>\d\d)?)?(?: [a-z]{3,5})?)?$"
)
# Hours east of Greenwich. Only the difference between two of a place's own names matters.
_PLACES = (
    "wet 0 bst 1 west 1 cet 1 mez 1 cest 2 mesz 2 eet 2 eest 3 ast -4 adt -3 est -5 edt -4 cst -6 "
    "cdt -5 mst -7 mdt -6 pst -8 pdt -7 akst -9 akdt -8 acst 9.5 acdt 10.5 aest 10 aedt 11 "
    "nzst 12 nzdt 13"
)
_ZONES = {name: float(hours) for name, hours in re.findall(r"(\w+) (\S+)", _PLACES)}
# Each spelling has its shape, because %Y alone would also take a two-digit year.
_DATES = [
    (r"\d{4}-\d+-\d+", "%Y-%m-%d"),
    (r"\d{4}/\d+/\d+", "%Y/%m/%d"),
    (r"\d{4}\.\d+\.\d+", "%Y.%m.%d"),
    (r"\d{8}", "%Y%m%d"),
    (r"\d{4}-\d\d", "%Y-%m"),
    (r"\d{4}/\d\d", "%Y/%m"),
    (r"\d\d?/\d{4}", "%m/%Y"),
    (r"\d+\.\d+\.\d{4}", "%d.%m.%Y"),
    (r"\d\d?\.\d+\.\d\d", "%d.%m.%y"),
    (r"\d+/\d+/\d{4}", "%d/%m/%Y"),
    (r"\d\d?/\d+/\d\d", "%d/%m/%y"),
    (r"\d+-\d+-\d{4}", "%d-%m-%Y"),
    (r"\d\d?-\d+-\d\d", "%d-%m-%y"),
    (r"\d+ \pL+ \d{4}", "%d %B %Y"),
    (r"\d+-\pL+-\d{4}", "%d-%B-%Y"),
    (r"\d\d?-\pL+-\d\d", "%d-%B-%y"),
    (r"\pL+ \d+, \d{4}", "%B %d, %Y"),
    (r"\pL+ \d+ \d{4}", "%B %d %Y"),
    (r"\pL{3,9} \d{4}", "%B %Y"),
]
_DATED = "^(" + "|".join(shape for shape, _ in _DATES) + ")$"
_COLONS = (
    r"^(?<sign>-)?(?:(?<days>\d+)(?: days?,? \+?|d ?|\.))?"
    r"(?<first>\d+):(?<next>[0-6]?\d(?:[.,]\d+)?)(?::(?<last>[0-6]?\d(?:[.,]\d+)?))?$"
)
_AMOUNT = r"\d+(?:[.,]\d+)?"
_WORDED = (
    rf"(?i)^P?(?:(?<days>{_AMOUNT}) ?d(?:ays?)?)?[T ]?(?:(?<hours>{_AMOUNT}) ?h(?:rs?|ours?)?)? ?"
    rf"(?:(?<minutes>{_AMOUNT}) ?m(?:ins?)?)? ?(?:(?<seconds>{_AMOUNT}) ?s(?:ecs?)?)?$"
)


def looks_like_dates(cells: pl.Series) -> bool:
    """Say whether a column starts with dates."""
    if cells.dtype != pl.String:
        return cells.dtype == pl.Datetime
    top = cells.drop_nulls().head(5)
    if top.is_empty() or top.cast(pl.Float64, strict=False).count():
        return False
    dates = _respelled(top).str.extract(_MOMENT, 1)
    # A word and a year may as well be a label.
    monthly = dates.str.contains(r"^\pL+ \d{4}$").all()
    if monthly and dates.str.to_date("%B %Y", strict=False).has_nulls():
        return False
    return bool(dates.str.contains(_DATED).fill_null(False).all())


def looks_like_times(cells: pl.Series) -> bool:
    """Say whether a column starts with times of day or durations, without dates."""
    top = cells.drop_nulls().head(5)
    top = _respelled(top) if top.dtype == pl.String else top
    form = rf"(?i){_COLONS}|^(1899-12-3[01] )?\d\d?:\d\d(:[\d.,]+)? ?([ap]m)?$|^PT[\d.HMS]+$"
    return top.dtype == pl.String and len(top) > 0 and bool(top.str.contains(form).all())


def compact_dates(values: np.ndarray) -> bool:
    """Say whether whole numbers all spell dates, as 202401311430 does."""
    digits = len(str(int(values.min())))
    if digits not in (8, 10, 12, 14) or (values % 1).any() or values.max() >= 10**digits:
        return False
    padded = pl.Series(np.unique(values).astype(np.int64) * 10 ** (14 - digits)).cast(pl.String)
    years = padded.str.to_datetime("%Y%m%d%H%M%S", strict=False).dt.year()
    return not years.has_nulls() and bool(years.is_between(1800, 2100).all())


def parse_moments(stack: Stack, name: str) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """Return the seconds into each cell's day, its day since 1970 if any, and if zones are named.

    A duration counts as a time of day.
    """
    given = stack.column(name)
    if given.dtype == pl.Datetime:
        days, micros = np.divmod(given.dt.epoch("us").fill_null(0).to_numpy(), int(DAY * 1e6))
        return np.where(given.is_null(), np.nan, micros / 1e6), days.astype(float), False
    whole = given.cast(pl.Int64, strict=False) if given.dtype == pl.Float64 else given
    cells = _respelled(whole.cast(pl.String))
    # A spreadsheet keeps a time of day on the day before its calendar starts.
    if cells.drop_nulls().str.starts_with("1899-12-3").all():
        cells = cells.str.slice(11)
    present = (~cells.str.to_lowercase().is_in(MISSING)).fill_null(False).to_numpy()
    for form, read in ((_COLONS, _colons), (_WORDED, _worded)):
        fits = cells.str.contains(form).fill_null(False).to_numpy() & present
        if fits.sum() * 2 > present.sum():
            refuse_times(stack, name, present & ~fits)
            parts = cells.str.extract_groups(form).struct.unnest()
            return np.where(present, read(parts, stack, name), np.nan), None, False

    parts = cells.str.extract_groups(_MOMENT).struct.unnest()
    half = parts["half"].str.to_lowercase().fill_null("").to_numpy()
    hour, minute, second, zone, zone_minute = (
        _number(parts[part]) for part in ("hour", "minute", "second", "zone", "zone_minute")
    )
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    named = parts["place"].str.to_lowercase().replace_strict(_ZONES, default=0.0)
    zone = np.where(parts["zone"].is_null(), named.fill_null(0), zone)
    minutes = hour * 60 + minute - (zone * 60 + np.copysign(zone_minute, zone))
    seconds = np.where(present, minutes * 60 + second, np.nan)
    zoned = bool(parts["zone"].count() or parts["place"].count())
    dated = (parts["date"] != "").fill_null(True).to_numpy() & present
    if dated.sum() * 2 > present.sum():
        return seconds, _days(stack, name, parts["date"], seconds), zoned
    refuse_times(stack, name, dated)
    return seconds, None, zoned


def elapsed(seconds: np.ndarray, days: np.ndarray | None, zoned: bool) -> tuple[np.ndarray, float]:
    """Return seconds from the first day on, through midnights and changes of the clock.

    Also return the seconds from 1970 to that day.
    """
    if days is None or not np.isfinite(seconds + days).any():
        return _carried(seconds, DAY), 0.0
    shift = 0.0 if zoned else summer_time_shift(seconds + DAY * days)
    first = float(np.nanmin(days[np.isfinite(seconds)]))
    return seconds + DAY * (days - first) + shift, DAY * first


def _respelled(cells: pl.Series) -> pl.Series:
    # With a month that no date has, 08.00.00 is a time of day.
    if cells.str.contains(r"^[0-2]?\d\.(00|1[3-9]|[2-5]\d)\.[0-5]\d$").any():
        cells = cells.str.replace(r"^(\d\d?)\.(\d\d)\.(\d\d)$", "${1}:${2}:${3}")
    for form, usual in _RESPELLINGS:
        # Polars compiles a pattern anew each time, which takes longer than this look.
        if any(
            map(re.compile(form).search, cells.gather_every(1 + len(cells) // 200).drop_nulls())
        ):
            cells = cells.str.replace_all(form, usual)
    return cells


def _number(cells: pl.Series) -> np.ndarray:
    return cells.str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0).to_numpy()


def _worded(parts: pl.DataFrame, stack: Stack, name: str) -> np.ndarray:
    return np.column_stack([_number(part) for part in parts]) @ [DAY, 3600, 60, 1]


def _colons(parts: pl.DataFrame, stack: Stack, name: str) -> np.ndarray:
    days, first, second, third = (_number(parts[key]) for key in ("days", "first", "next", "last"))
    short = (parts["last"].is_null() & parts["first"].is_not_null()).to_numpy()
    # What pandas writes as "-1 days +23:59:59" is one second before zero.
    sign = np.where(parts["sign"].is_null(), 1, -1)
    count, dated = first * 60 + second, parts["days"].is_not_null().to_numpy()
    unit = _last_field(count[short], parts, stack, name) if short.any() else 1.0
    seconds = np.where(short, count * unit, count * 60 + third)
    seconds = np.where(dated, sign * days * DAY + seconds, sign * seconds)
    if unit == 1 and not parts["last"].count():
        return _carried(np.where(short, seconds, np.nan), 3600.0)
    return seconds


def _last_field(count: np.ndarray, parts: pl.DataFrame, stack: Stack, name: str) -> float:
    """Return 1 where two fields are minutes and seconds, and 60 where hours and minutes."""
    table, steps = stack.tables[0], np.abs(np.diff(count))
    step = float(np.median(steps[steps > 0])) if steps.any() else 1.0
    if table.time_unit in (1, 60):
        return table.time_unit
    if headed := last_field_named(f"{name} {table.units.get(name, '')}"):
        return headed
    if table.step:
        return 60.0 if table.step > 8 * step else 1.0
    if parts["last"].count() or (count % 1).any() or count.max() > 24 * 60:
        return 1.0
    # A stopwatch starts at zero. A log that starts at midnight goes on for the day.
    dated = any(looks_like_dates(stack.head.column(other)) for other in stack.names)
    return 1.0 if count.min() <= step and count.max() < 23 * 60 - step and not dated else 60.0


def _carried(seconds: np.ndarray, period: float) -> np.ndarray:
    """Carry on a clock that shows no more than `period`, and then starts again."""
    known = np.isfinite(seconds)
    steps = np.diff(seconds[known])
    if not steps.any() or seconds[known].max() > period:
        return seconds
    usual = np.median(steps[steps != 0])
    back = -np.sign(usual) * steps
    turns = (back > 0.9 * period) | ((back > period / 2) & (period - back <= 1.5 * abs(usual)))
    carried = seconds.copy()
    if (back > 0).mean() < 0.3:
        carried[known] += np.sign(usual) * period * np.cumsum(np.append(0, turns))
    return carried


def _days(stack: Stack, name: str, dates: pl.Series, seconds: np.ndarray) -> np.ndarray:
    days = np.full(len(dates), np.nan)
    day_first = stack.tables[0].day_first
    for shape, form in _DATES:
        rows = dates.str.contains(f"^{shape}$").fill_null(False).to_numpy()
        if not rows.any():
            continue
        forms = [form]
        if form[:2] + form[3:5] == "%d%m":
            swapped = f"%m{form[2]}%d{form[5:]}"
            # Where points separate, the day comes first.
            either = (
                [form] if "." in form else [form, swapped, *["%y-%m-%d"] * (form == "%d-%m-%y")]
            )
            forms = either if day_first is None else [form if day_first else swapped]
        readings = [
            dates.filter(rows).str.to_date(own, strict=False).cast(pl.Int32).to_numpy() * 1.0
            for own in forms
        ]
        days[rows] = _likeliest(readings, seconds[rows], stack, name, np.flatnonzero(rows))
    refuse_times(stack, name, np.isfinite(seconds) & np.isnan(days))
    return days


def _likeliest(
    readings: list[np.ndarray], seconds: np.ndarray, stack: Stack, name: str, rows: np.ndarray
) -> np.ndarray:
    """Return the reading in which all dates exist, or else the one with even steps."""
    valid = [days for days in readings if not np.isnan(days).any()]
    if len(valid) < 2:
        return min(readings, key=lambda days: np.isnan(days).sum())

    def unevenness(days: np.ndarray) -> float:
        steps = np.diff(np.unique(days * DAY + seconds))
        return float(steps.max() / np.quantile(steps, 0.5, method="lower")) if len(steps) else 1.0

    best, other, *_ = sorted(valid, key=unevenness)
    # Within one day, both readings give the same steps.
    if not np.ptp(best - other) or 2 * unevenness(best) < unevenness(other):
        return best
    row = int(rows[(best != other).argmax()])
    raise ElsewiseError(
        f"{stack.where(row)}: '{stack.column(name)[row]}' in column '{name}' may have the day or "
        "the month first, and no other date settles it. "
        "Pass `day_first=True` or `month_first=True`."
    )


def refuse_times(stack: Stack, name: str, bad: np.ndarray) -> None:
    """Name the first of the `bad` cells."""
    if bad.any():
        row = int(bad.argmax())
        raise ElsewiseError(
            f"{stack.where(row)}: '{str(stack.column(name)[row])[:60]}' in column '{name}' is not "
            "a time. Write a number or 2024-01-31 14:30:00, or name another with `time_column`."
        )
