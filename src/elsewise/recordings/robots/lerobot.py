"""LeRobot data sets, v2 and v3. Files are found by looking, as path templates are often wrong."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, listing
from elsewise.recordings.frames import frame_table
from elsewise.recordings.opening import checked, reading, scan
from elsewise.recordings.robots.lerobot_videos import Stretch, Videos, files_under
from elsewise.recordings.robots.runs import is_map, note_maps, under
from elsewise.recordings.robots.stored import as_stored, column_pictures, load_json, row_counts
from elsewise.recordings.table import Table
from elsewise.recordings.video.cameras import CameraChoice, complete_cameras
from elsewise.recordings.video.film import Film, Picks, Reel

_EPISODE, _TIME = "episode_index", "timestamp"
_BOOKKEEPING = re.compile(
    r"(next|(complementary_)?info|prediction|language_(persistent|events))(\..*)?"
    r"|(.*[._])?annotations?([._].*)?|is_(first|last|terminal)(\.0)?|.*_is_pad(\.\d+)?"
    r"|((\w+_)?index|task|reward|done|success|discount|terminated|truncated)(\.\d+)?"
    r"|observation\.(language|subtask)\..*|.*interven(tion|ed|ing|e)s?([._].*)?",
    re.IGNORECASE,
)


def is_lerobot(path: Path) -> bool:
    """Say whether `path` is the folder of a LeRobot data set."""
    return (path / "meta" / "info.json").is_file() and bool(files_under(path / "data", ".parquet"))


def read_lerobot(root: Path, cameras: CameraChoice, notes: list[str]) -> Table:
    """Read the rows of all episodes, and tie each to its frames."""
    about = root / "meta" / "info.json"
    with reading(about, "LeRobot"):
        info = load_json(about)
        features = {key: dict(own) for key, own in info.get("features", {}).items()}
        rate = float(info.get("fps") or 0)
        declared = [key for key, own in features.items() if own.get("dtype") in ("video", "image")]
        maps = [
            key
            for key in features
            if key not in declared and is_map(features[key].get("shape") or ())
        ]
    note_maps(maps, notes)
    paths = files_under(root / "data", ".parquet")
    with reading(paths[0], "LeRobot"):
        schema = scan(paths[0]).collect_schema()
    plain = [
        pl.col(key) for key, kind in schema.items() if key not in maps and not _is_picture(kind)
    ]
    filmed = not cameras.blind and (root / "videos").is_dir()
    row_counts(paths, plain, filmed, str(root))
    frames, stretches, embedded, cells = [], [], {}, 0
    for path in paths:
        with reading(path, "LeRobot"):
            schema = scan(path).collect_schema()
            pictured = [key for key, kind in schema.items() if _is_picture(kind)]
            frame, cells = checked(
                scan(path).drop(*pictured, *maps, strict=False), str(root), cells
            )
            frame, own = _stretches(as_stored(frame), path, rate)
        frames.append(frame)
        stretches += own
        for key in pictured:
            cell = pl.col(key).struct.field("bytes")
            embedded[key, path] = column_pictures(path, cell, key, len(frame))
    with reading(root, "LeRobot"):
        rows = _with_task(pl.concat(frames, how="diagonal_relaxed"), root)
        table = _named_table(rows, features, str(root), notes)
    films: tuple[Film, ...] = ()
    if not cameras.blind:
        known = {key: features.get(key, {}) for key in (*declared, *(key for key, _ in embedded))}
        seeing = _without_depth(known, cameras, notes)
        films = _films(root, seeing, embedded, stretches, cameras, notes)
    return replace(table, label=root.resolve().name, films=films)


def _without_depth(
    known: Mapping[str, dict[str, Any]], cameras: CameraChoice, notes: list[str]
) -> list[str]:
    """Return the cameras to choose from. Depth maps are among them only when asked for."""
    depths = [key for key, feature in known.items() if is_depth(key, feature)]
    if cameras.names is None and depths:
        notes.append(
            f"Left out because they are depth maps: {listing(depths)}. `camera` can use them."
        )
    if cameras.names and not cameras.by_model:
        return list(known)
    return [key for key in known if key not in depths or key in (cameras.names or ())]


def _films(
    root: Path,
    known: Sequence[str],
    embedded: Mapping[tuple[str, Path], Reel],
    stretches: Sequence[Stretch],
    cameras: CameraChoice,
    notes: list[str],
) -> tuple[Film, ...]:
    videos = Videos(root, stretches)

    def lacks(camera: str, stretch: Stretch) -> bool:
        return (camera, stretch.file) not in embedded and videos.file(camera, stretch) is None

    def frames(camera: str, stretch: Stretch) -> tuple[Reel, Picks]:
        if (camera, stretch.file) in embedded:
            return embedded[camera, stretch.file], stretch.rows
        return videos.frames(camera, stretch)

    lacking = {camera: [own.label for own in stretches if lacks(camera, own)] for camera in known}
    chosen = complete_cameras(lacking, len(stretches), cameras, str(root), notes)
    return tuple(Film({key: frames(key, own) for key in chosen}) for own in stretches if chosen)


def _is_picture(kind: pl.DataType) -> bool:
    return isinstance(kind, pl.Struct) and "bytes" in kind.to_schema()


def _stretches(frame: pl.DataFrame, path: Path, rate: float) -> tuple[pl.DataFrame, list[Stretch]]:
    """Put each episode's rows together, and say where in the file they were."""
    if _EPISODE not in frame.columns or not (_TIME in frame.columns or rate > 0):
        raise ElsewiseError(f"{path} lacks '{_EPISODE}' or '{_TIME}'. Export it again.")
    if _TIME not in frame.columns:
        frame = frame.with_columns((pl.int_range(pl.len()).over(_EPISODE) / rate).alias(_TIME))
    # Some writers wrap single values in lists.
    wrapped = [key for key in (_EPISODE, _TIME) if frame.schema[key].is_nested()]
    frame = frame.with_columns(frame[key].cast(pl.List(pl.Float64)).list.first() for key in wrapped)
    episode, times = frame[_EPISODE].to_numpy(), frame[_TIME].cast(pl.Float64).to_numpy()
    order = np.lexsort((times, episode))
    parts = np.split(order, np.flatnonzero(np.diff(episode[order])) + 1) if len(order) else []
    stretches = [
        Stretch(int(episode[rows[0]]), path, rows, times[rows], len(order)) for rows in parts
    ]
    return frame[order], stretches


def _with_task(rows: pl.DataFrame, root: Path) -> pl.DataFrame:
    """Add each row's task in words."""
    listed = [
        path for path in (root / "meta").glob("tasks.*") if path.suffix in (".jsonl", ".parquet")
    ]
    if (
        not listed
        or "task" in rows.columns
        or not rows.schema.get("task_index", pl.Null()).is_integer()
    ):
        return rows
    with reading(listed[0], "LeRobot"):
        lines = listed[0].suffix == ".jsonl"
        tasks = pl.read_ndjson(listed[0].read_bytes()) if lines else scan(listed[0]).collect()
        # v3 keeps the words as the index of a pandas frame, which may have no name.
        texts = [column for column in tasks if column.dtype == pl.String][:1]
        words = [dict(zip(tasks["task_index"], text, strict=True)) for text in texts]
    return rows.with_columns(
        pl.col("task_index").replace_strict(own, default=None).alias("task") for own in words
    )


def _named_table(
    rows: pl.DataFrame, features: Mapping[str, dict[str, Any]], name: str, notes: list[str]
) -> Table:
    """Call the parts of vectors as the data set does. They still answer to their positions."""
    table = frame_table(rows.get_columns(), name, notes)
    present = table.cells.columns
    aliases = {"next.reward": "reward"} if "reward" not in present else {}
    for key, feature in features.items():
        parts = [own for own in under([key], present) if own.removeprefix(f"{key}.").isdigit()]
        names = [f"{key}.{part}" for part in _flat(feature.get("names"))]
        if len(parts) == len(names) == len(set(names) - set(present)):
            aliases |= dict(zip(parts, names, strict=True))
    aliases = {alias: own for alias, own in aliases.items() if alias in present}
    cells = table.cells.rename(aliases)
    extras = tuple(own for own in find_extras(cells) if own != _EPISODE)
    return replace(
        table,
        cells=cells,
        actions=under(["action", "actions"], (own for own in cells.columns if own not in extras)),
        extras=extras,
        aliases=aliases,
    )


def _flat(names: Any) -> list[str]:
    """Open up names given as a list, as lists in a list, or as {"motors": [...]}."""
    if isinstance(names, dict | list):
        parts = names.values() if isinstance(names, dict) else names
        return [name for part in parts for name in _flat(part)]
    return [names] if isinstance(names, str) else []


def find_extras(cells: pl.DataFrame) -> tuple[str, ...]:
    """Return the columns that describe the recording rather than the robot.

    LeRobot's policies take only `observation.*` as input. Where a data set keeps to that, its other
    features are states only if they are measurements, and not flags, counts or codes.
    """
    named = [own for own in cells.columns if _BOOKKEEPING.fullmatch(own)]
    observed = set(under(["observation"], cells.columns)) - set(named)
    known = {*observed, *under(["action", "actions"], cells.columns), "timestamp"}
    return tuple(
        column.name
        for column in cells
        if column.name in named or (observed and column.name not in known and _is_label(column))
    )


def _is_label(column: pl.Series) -> bool:
    return not column.dtype.is_float() or bool(((column == 0) | (column == 1)).all())


def is_depth(camera: str, feature: Mapping[str, Any]) -> bool:
    """Go by the name too: older releases wrote `false` for every video."""
    marks = (feature.get(key) for key in ("info", "video_info"))
    marked = any(
        own.get("is_depth_map") or own.get("video.is_depth_map")
        for own in marks
        if isinstance(own, dict)
    )
    words = set(re.findall("[a-z]+", camera.casefold()))
    return marked or bool(words & {"depth", "depths"} and not words & {"rgb", "color", "colour"})
