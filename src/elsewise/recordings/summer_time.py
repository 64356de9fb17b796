"""Undoes the two changes a year of a local clock whose stamps name no zone."""

import numpy as np
import polars as pl

_HOUR = 3600.0
# One for each rule in wide use. Only the dates and hours of the changes matter.
_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York"),
    *("Australia/Sydney", "Pacific/Auckland", "America/Santiago", "America/Sao_Paulo"),
    *("America/Mexico_City", "Asia/Jerusalem", "Europe/Moscow", "Africa/Cairo"),
)


def summer_time_shift(moments: np.ndarray) -> np.ndarray:
    """Return the seconds to add to local times since 1970, given in the file's order.

    They are all 0 unless some zone's changes explain an hour that the log skips or repeats.
    """
    shift, known = np.zeros(len(moments)), np.flatnonzero(np.isfinite(moments))
    steps = np.diff(moments[known])
    if not steps.any():
        return shift
    if np.median(steps[steps != 0]) < 0:
        known, steps = known[::-1], -steps[::-1]
    local, usual = moments[known], float(np.median(np.abs(steps[steps != 0])))
    jumps = np.abs(np.abs(steps - usual) - _HOUR) <= max(usual / 2, 60)
    if usual > _HOUR or not (jumps | ((steps < 0) & (steps >= -_HOUR))).any():
        return shift

    def faults(times: np.ndarray) -> int:
        own = np.diff(times)
        return int((np.abs(own - usual) > usual / 2).sum() + (own < 0).sum())

    least = faults(local)
    for zone in _ZONES:
        own = _shift(local, zone, usual)
        if np.isfinite(own).all() and (found := faults(local + own)) < least:
            shift[known], least = own - own[0], found
    return shift


def _shift(local: np.ndarray, zone: str, usual: float) -> np.ndarray:
    """Return UTC less local time, which is NaN in an hour that the zone skips."""
    hours, owner = np.unique(local // _HOUR * _HOUR, return_inverse=True)
    naive = pl.Series(hours.astype(np.int64) * 1000).cast(pl.Datetime("ms"))
    first, second = (
        (zoned.dt.epoch("s").cast(pl.Float64).to_numpy() - hours)[owner]
        for zoned in (
            naive.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null"),
            naive.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null"),
        )
    )
    # Within the hour that comes twice, the second pass starts where the clock goes back.
    twice, steps = first != second, np.diff(local, prepend=-np.inf)
    turns = np.cumsum(twice & np.roll(twice, 1) & ((steps < 0) | (steps + _HOUR == usual)))
    return np.where(turns > np.maximum.accumulate(np.where(twice, 0, turns)), second, first)
