"""Sums up the scores of single experiments, each beside its baseline."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float

from elsewise.sim.scoring.video_cases import Scores, known_mean

Column = Float[np.ndarray, " experiment"]
Columns = dict[str, Column]

_COPIES, _SWAPS = ("copy_b", "copy_c"), ("swapped", "all_swapped")
_DECIBELS = ("psnr", "l_psnr")
_ERRORS = ("foreground_mse", "keypoint_mse", "centre_distance")
_BY_KIND = ("l_psnr", "keypoint_mse", "centre_distance")


class Row(NamedTuple):
    measure: str
    value: float
    baseline: float = np.nan
    standard_error: float = np.nan
    copy_b: float = np.nan
    copy_c: float = np.nan


def mean_rows(scores: Sequence[Scores]) -> list[Row]:
    """Average each measure over the experiments. `psnr copy` is the baseline of `psnr`."""
    columns = _columns(scores)
    baselines = {name: known_mean(columns[f"{name} copy"]) for name in _with(columns, "copy")}
    return [
        Row(name, known_mean(values), baselines.get(name, np.nan), _standard_error(values))
        for name, values in columns.items()
        if " " not in name
    ]


def prediction_rows(scores: Sequence[Scores], kinds: Sequence[str]) -> list[Row]:
    """Set each measure beside the copies and the swaps, and repeat some by kind of intervention."""
    columns, rows = _columns(scores), []
    for measure in (*_DECIBELS, *_ERRORS, "mota", "motp"):
        if measure not in columns:
            continue
        rows.append(_beside_copies(columns, measure, measure))
        values, better = columns[measure], _better_copy(columns, measure)
        if measure in _DECIBELS:
            gain = values - better
            rows.append(Row(f"{measure}_margin", known_mean(gain), 0, _standard_error(gain)))
        elif measure in _ERRORS:
            rows.append(_ratio(f"{measure}_ratio", values, better))
    for measure in filter(_ERRORS.__contains__, _with(columns, "unguided")):
        values, better = columns[f"{measure} unguided"], _better_copy(columns, measure)
        rows.append(_beside(f"{measure}_unguided", values, better))
        rows.append(_ratio(f"{measure}_unguided_ratio", values, better))
    for swap in _SWAPS:
        for measure in filter(_ERRORS.__contains__, _with(columns, swap)):
            values, own = columns[f"{measure} {swap}"], columns[f"{measure} unguided"]
            rows.append(_beside(f"{measure}_{swap}", values, own[~np.isnan(values)]))
            rows.append(_ratio(f"{measure}_{swap}_ratio", values, own))
    for measure in filter(columns.__contains__, _BY_KIND):
        for kind in sorted(set(kinds)):
            chosen = {name: values[np.array(kinds) == kind] for name, values in columns.items()}
            rows.append(_beside_copies(chosen, measure, f"{measure} {kind}"))
    return rows


def as_table(rows: Sequence[Row]) -> pl.DataFrame:
    schema = dict.fromkeys(Row._fields, pl.Float64()) | {"measure": pl.String()}
    return pl.DataFrame(list(map(tuple, rows)), schema=schema, orient="row").fill_nan(None)


def _columns(scores: Sequence[Scores]) -> Columns:
    names = dict.fromkeys(name for own in scores for name in own)
    return {name: np.array([own.get(name, np.nan) for own in scores]) for name in names}


def _with(columns: Columns, tag: str) -> list[str]:
    return [name for name in columns if f"{name} {tag}" in columns]


def _better_copy(columns: Columns, measure: str) -> Column:
    """Choose one copy for all experiments, since no method knows which will suit each."""
    sign = -1 if measure in (*_DECIBELS, "mota") else 1
    candidates = [columns[f"{measure} {copy}"] for copy in _COPIES]
    return min(candidates, key=lambda own: np.nan_to_num(sign * known_mean(own), nan=np.inf))


def _beside_copies(columns: Columns, measure: str, name: str) -> Row:
    values, better = columns[measure], _better_copy(columns, measure)
    both = (known_mean(columns[f"{measure} {copy}"]) for copy in _COPIES)
    return _beside(name, values, better, *both)


def _beside(name: str, values: Column, baseline: Column, *copies: float) -> Row:
    return Row(name, known_mean(values), known_mean(baseline), _standard_error(values), *copies)


def _ratio(name: str, values: Column, others: Column) -> Row:
    """Divide the means. The standard error is the delta method's, with the experiments paired."""
    both = ~np.isnan(values + others)
    if not others[both].any():
        return Row(name, np.nan, 1)
    ratio, scale = values[both].sum() / others[both].sum(), others[both].mean()
    return Row(name, ratio, 1, _standard_error(values - ratio * others) / scale)


def _standard_error(values: Column) -> float:
    known = values[~np.isnan(values)]
    return float(known.std(ddof=1) / len(known) ** 0.5) if len(known) > 1 else np.nan
