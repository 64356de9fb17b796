"""Finds an episode's frames among a LeRobot data set's videos."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.opening import reading, scan
from elsewise.recordings.pace import usual_step
from elsewise.recordings.table import natural_order
from elsewise.recordings.video.decoding import VideoFile, open_video
from elsewise.recordings.video.film import Picks


@dataclass(frozen=True, eq=False)
class Stretch:
    """One episode's rows in a data file, in order of time."""

    episode: int
    file: Path
    rows: Picks
    times: np.ndarray
    rows_in_file: int

    @property
    def label(self) -> str:
        return str(self.episode)


def files_under(folder: Path, suffix: str) -> list[Path]:
    """Return the files of one kind at any depth, but for hidden ones."""
    found = (path for path in folder.rglob(f"*{suffix}") if not path.name.startswith("."))
    return sorted(found, key=lambda path: natural_order(str(path)))


def _place(path: Path) -> tuple[int, ...]:
    """Return the episode of a v2 file, or the chunk and number of a v3 file."""
    form = re.search(r"episode[_-](\d+)\.\w+$|chunk-(\d+)/file-(\d+)\.\w+$", path.as_posix())
    return tuple(int(number) for number in form.groups() if number) if form else ()


class Videos:
    """One file for each episode and camera (v2), or files that episodes share (v3)."""

    def __init__(self, root: Path, stretches: Sequence[Stretch]) -> None:
        self._stretches = stretches
        self._sharing: dict[str, dict[Path | None, list[Stretch]]] = {}
        self._firsts: dict[tuple[Path, Stretch], int] = {}
        self._files = {
            (camera, _place(path)): path
            for path in files_under(root / "videos", ".mp4")
            for camera in path.relative_to(root / "videos").parts[:-1]
            if _place(path)
        }
        self._opened: dict[Path, VideoFile] = {}
        self._episodes: dict[int, dict[str, Any]] = {}
        for path in files_under(root / "meta" / "episodes", ".parquet"):
            with reading(path, "LeRobot"):
                places = pl.col("^videos/.*(_index|_timestamp)$").cast(pl.Float64)
                rows = scan(path).select("episode_index", places).collect().to_dicts()
                self._episodes |= {int(row["episode_index"]): row for row in rows}

    def _recorded(self, camera: str, stretch: Stretch, field: str) -> Any:
        return self._episodes.get(stretch.episode, {}).get(f"videos/{camera}/{field}")

    def file(self, camera: str, stretch: Stretch) -> Path | None:
        """Return the video that holds an episode. Where none is recorded, that of its data file."""
        place = tuple(self._recorded(camera, stretch, key) for key in ("chunk_index", "file_index"))
        shared = _place(stretch.file) if None in place else place
        return self._files.get((camera, (stretch.episode,))) or self._files.get((camera, shared))

    def _counted(self, camera: str, path: Path) -> dict[tuple[Path, Stretch], int]:
        """Return the first frame of each episode in a video that has as many frames as rows.

        Row k then shows frame k, however the rows' clock drifts from the video's.
        """
        if camera not in self._sharing:
            self._sharing[camera] = defaultdict(list)
            for stretch in self._stretches:
                self._sharing[camera][self.file(camera, stretch)].append(stretch)
        video, sharing = self._opened[path], self._sharing[camera][path]
        if len(sharing) == 1 and len(video) == len(sharing[0].rows):
            return {(path, sharing[0]): 0}
        starts, stops = (
            np.array([self._recorded(camera, own, field) for own in sharing], dtype=float)
            for field in ("from_timestamp", "to_timestamp")
        )
        if np.isnan(starts).any():
            return {}
        counts, order = np.array([len(own.rows) for own in sharing]), np.argsort(starts)
        step = usual_step(np.diff(video.times)) or 0.0
        if counts.sum() == len(video) and abs(stops.max() - video.times[-1] - step) > step / 2:
            # The recorded places follow the rows' clock, and not the video's.
            firsts = (np.cumsum(counts[order]) - counts[order])[np.argsort(order)]
            return {(path, own): int(first) for own, first in zip(sharing, firsts, strict=True)}
        firsts, ends = ((video.times + step / 2).searchsorted(own) for own in (starts, stops))
        following = np.append(firsts[order][1:], len(video))[np.argsort(order)]
        agree = (ends - firsts == counts) | (following - firsts == counts)
        return {(path, sharing[k]): int(firsts[k]) for k in np.flatnonzero(agree)}

    def frames(self, camera: str, stretch: Stretch) -> tuple[VideoFile, Picks]:
        """Return the video of an episode that has one, and the frame in it of each row."""
        path = self.file(camera, stretch)
        assert path is not None
        if path not in self._opened:
            self._opened[path] = open_video(path)
            self._firsts |= self._counted(camera, path)
        video, count = self._opened[path], len(stretch.rows)
        if (path, stretch) in self._firsts:
            return video, self._firsts[path, stretch] + np.arange(count)
        start = self._recorded(camera, stretch, "from_timestamp")
        if start is None and len(_place(path)) == 2 and count < stretch.rows_in_file:
            if len(video) == stretch.rows_in_file:
                return video, stretch.rows
            raise ElsewiseError(
                f"meta/episodes does not say where episode '{stretch.label}' starts in {path}. "
                "Export the data set again, or use `camera='none'`."
            )
        step = usual_step(np.diff(video.times)) or 0.0
        wanted = (start or 0) + stretch.times
        stop = self._recorded(camera, stretch, "to_timestamp") or np.inf
        end = min(video.times[-1] + step, stop)
        if not wanted[-1] <= end - step / 2:
            raise ElsewiseError(
                f"{path} is shorter than episode '{stretch.label}': it ends at {end:.5g} s, and "
                f"the last row needs a frame at {wanted[-1]:.5g} s. If it is cut off, copy it "
                "again. Otherwise leave the camera out with `camera`."
            )
        return video, np.searchsorted((video.times[1:] + video.times[:-1]) / 2, wanted)
