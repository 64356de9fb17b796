"""Data frames, arrays and ready `Episodes` as tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, listing
from elsewise.recordings.settings import stated_step
from elsewise.recordings.table import NO_COLUMN, Table, check_size, name_columns
from elsewise.recordings.timeline import FRAME_TIME
from elsewise.recordings.video.film import SOLE_CAMERA, Film, as_film
from elsewise.recordings.video.pictures import holds_frames, picture_array


def memory_table(source: Any, name: str, notes: list[str]) -> Table:
    """Read anything that is not a path."""
    if isinstance(source, Episodes):
        return _episodes_table(source, name, notes)
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return frame_table(source.get_columns(), name, notes)
    if isinstance(source, Mapping):
        return arrays_table(source, name, notes)
    if hasattr(source, "iloc"):
        return frame_table(_pandas_columns(source), name, notes)
    if isinstance(source, list | tuple) or hasattr(source, "__array__"):
        array = _array(source, "The array", name)
        if array.dtype.names:
            return arrays_table({field: array[field] for field in array.dtype.names}, name, notes)
        if holds_frames(array):
            return arrays_table({SOLE_CAMERA: array}, name, notes)
        return arrays_table({"x": array[:, None] if array.ndim == 1 else array}, name, notes, "")
    raise ElsewiseError(
        f"A value of type {type(source).__name__} is not a recording. "
        "Pass a path, a data frame, an array or a dict of arrays."
    )


def frame_table(columns: Sequence[pl.Series], name: str, notes: list[str]) -> Table:
    """Spread vector columns out, and bring all columns to the few types of a table."""
    flat = [part for column in columns for part in _scalars(column, name)]
    check_size(name, len(flat[0]) if flat else 0, len(flat))
    other = [column.name for column in flat if column.dtype in (pl.Binary, pl.Object)]
    if other:
        notes.append(f"Left out because they hold neither numbers nor text: {listing(other)}.")
    flat = [column for column in flat if column.dtype not in (pl.Binary, pl.Object)]
    names, unnamed = name_columns([column.name for column in flat], name, notes)
    cells = pl.DataFrame(dict(zip(names, map(_plain, flat), strict=True)))
    return Table(name, cells, unnamed=unnamed)


def _scalars(column: pl.Series, holder: str) -> Iterator[pl.Series]:
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    if isinstance(column.dtype, pl.Struct):
        parts = [(part.name, part) for part in column.struct.unnest()]
    elif isinstance(column.dtype, pl.List):
        width = int(column.list.len().fill_null(0).to_numpy().max(initial=0))
        check_size(f"'{column.name}' in {holder}", len(column), width)
        parts = [(str(k), column.list.get(k, null_on_oob=True)) for k in range(width)]
    else:
        yield column
        return
    for key, part in parts:
        yield from _scalars(part.alias(f"{column.name}.{key}"), holder)


def _plain(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype in (pl.Date, pl.Datetime):
        moments = column.cast(pl.Datetime("us")) if dtype == pl.Date else column
        return moments.dt.epoch("us").cast(pl.Datetime("us"))
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    if dtype.is_integer() or dtype == pl.Boolean:
        whole = column.cast(pl.Int64, strict=False)
        return whole if whole.count() == column.count() else column.cast(pl.String)
    if dtype.is_numeric():
        return column.cast(pl.Float64)
    return column.cast(pl.String).str.strip_chars().replace("", None)


def _pandas_columns(frame: Any) -> list[pl.Series]:
    """Convert through NumPy, as Polars' own conversion needs pyarrow."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    columns = []
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if name is not None or index.dtype.kind in "mM" or hasattr(index, "to_timestamp"):
            heading = "time" if name is None else str(name)
            if heading not in frame.columns:
                columns.append(_pandas_column(heading, index.to_series()))
    for key, column in frame.items():
        parts = key if isinstance(key, tuple) else [key]
        columns.append(_pandas_column(".".join(str(part) for part in parts if part != ""), column))
    return columns


def _pandas_column(name: str, column: Any) -> pl.Series:
    if hasattr(column.array, "to_timestamp"):
        column = column.dt.to_timestamp()
    if getattr(column.dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype):
        values = column.to_numpy()
    else:
        values = column.to_numpy(dtype=object)
    if values.dtype == object:
        values = np.where(column.isna().to_numpy(), np.array(None), values)
    return _series(name, values)


def _series(name: str, values: np.ndarray) -> pl.Series:
    kind = values.dtype.kind
    if kind in "biuf":
        native = np.float64 if kind == "f" else values.dtype.newbyteorder("=")
        return pl.Series(name, values.astype(native))
    if kind in "mM":
        return pl.Series(name, values.astype(f"{kind}8[us]"))
    if kind == "c":
        raise ElsewiseError(f"'{name}' holds complex numbers. Pass its two parts as two columns.")
    cells = values.tolist()
    if any(isinstance(cell, list | tuple | np.ndarray) for cell in cells):
        rows = [None if cell is None else np.ravel(cell).astype(str).tolist() for cell in cells]
        return pl.Series(name, rows, pl.List(pl.String))
    words = (cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells)
    return pl.Series(name, [None if word is None else str(word) for word in words], pl.String)


def _array(values: Any, what: str, holder: str) -> np.ndarray:
    try:
        if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "biuf":
            return np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ElsewiseError(
            f"{what} in {holder} is not a rectangular array. "
            "Pass episodes of unequal length as a list of arrays or frames."
        ) from error


def arrays_table(named: Mapping[Any, Any], name: str, notes: list[str], joint: str = ".") -> Table:
    """Read arrays shaped (time,) and (time, k), or (episode, time) and (episode, time, k).

    Arrays of bytes with three more axes (height, width, colour) are cameras.
    """
    arrays = {str(key): _array(values, f"'{key}'", name) for key, values in named.items()}
    plain = {key: array for key, array in arrays.items() if 1 <= array.ndim <= 3}
    shots = {key: array for key, array in arrays.items() if array.ndim < 6 and holds_frames(array)}
    model, lead = _leading_axes(plain, shots, name)
    cameras = {key: array for key, array in shots.items() if array.shape[:-3] == lead}
    step = stated_step(
        [key.split(".")[-1], str(own)] for key, own in arrays.items() if not own.ndim
    )
    if other := [key for key in arrays if key not in plain and key not in cameras]:
        notes.append(
            "Left out because they are single values, or not one uint8 image per row: "
            f"{listing(other)}."
        )
    rows = int(np.prod(lead))
    columns = []
    if len(lead) == 2 and "episode" not in map(str.casefold, plain):
        columns.append(pl.Series("episode", np.repeat(np.arange(lead[0]), lead[1])))
    for key, array in plain.items():
        if len(lead) == 2 and array.ndim == 1 and len(array) in lead:
            shared = len(array) == lead[1] and key.casefold() != "episode"
            array = np.broadcast_to(array if shared else array[:, None], lead)
        if array.shape[: len(lead)] != lead:
            raise ElsewiseError(
                f"In {name}, '{key}' has shape {array.shape} but '{model}' has "
                f"{arrays[model].shape}. Give every array one entry per time step."
            )
        if array.ndim == len(lead):
            columns.append(_series(key, array.reshape(rows)))
        else:
            check_size(name, rows, len(columns) + array.shape[-1])
            parts = enumerate(array.reshape(rows, array.shape[-1]).T)
            columns += [_series(f"{key}{joint}{k}", part) for k, part in parts]
    reels = {
        key: picture_array(array.reshape(rows, *array.shape[-3:]), f"'{key}' in {name}")
        for key, array in cameras.items()
    }
    table = frame_table(columns or [pl.Series(NO_COLUMN, np.full(rows, np.nan))], name, notes)
    return replace(table, films=(Film.of(reels),) if reels else (), step=step)


def _leading_axes(
    plain: Mapping[str, np.ndarray], shots: Mapping[str, np.ndarray], name: str
) -> tuple[str, tuple[int, ...]]:
    """Return the shape (time,) or (episode, time), and the array that sets it."""
    for key, frames in shots.items():
        lead = frames.shape[:-3]
        if all(
            array.shape[: len(lead)] == lead and array.ndim <= len(lead) + 1
            if array.ndim > 1
            else len(array) in lead
            for array in plain.values()
        ):
            return key, lead
    if not plain:
        raise ElsewiseError(
            f"{name} holds no array shaped (time,), (time, k) or (episode, time, k), "
            "and no uint8 frames shaped (time, height, width, 3). Pass one."
        )
    model = max(plain, key=lambda key: (plain[key].ndim == 3, plain[key].size))
    return model, plain[model].shape[: 2 if plain[model].ndim == 3 else 1]


def _episodes_table(episodes: Episodes, name: str, notes: list[str]) -> Table:
    layout = episodes.layout
    columns = []
    for column, values in zip(layout.columns, episodes.values.T, strict=True):
        series = pl.Series(column.name, values, nan_to_null=True)
        if column.categories:
            series = pl.Series(column.name, column.categories).gather(series.cast(pl.Int64))
        columns.append(series)
    labels = np.repeat(episodes.ids, np.diff(episodes.bounds))
    columns.append(pl.Series(layout.episode_column or "episode", labels))
    if layout.interval or episodes.after_pause.any():
        # Without times, the length of a pause is unknown; any long gap reads as one again.
        ticks = np.cumsum(np.where(episodes.after_pause, 100, 1))
        clock = FRAME_TIME if episodes.footage else layout.time_column or "time"
        times = ticks * (layout.interval or 1.0) if episodes.times is None else episodes.times
        columns.append(pl.Series(clock, times))
    films = tuple(as_film(footage, layout.cameras) for footage in episodes.footage)
    ended: dict[str, Any] = {
        kind: np.repeat(flags, np.diff(episodes.bounds))
        for kind in ("terminated", "truncated")
        if (flags := getattr(episodes, kind)) is not None
    }
    units = {column.name: column.unit for column in layout.columns if column.unit}
    table = frame_table(columns, name, notes)
    return replace(table, films=films, units=units, time_unit=layout.time_unit, **ended)
