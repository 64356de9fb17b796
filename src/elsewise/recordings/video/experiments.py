"""Paired experiments as Filtered-CoPhy lays them out: NAME/ab/rgb.mp4 and NAME/cd/rgb.mp4.

`ab` is the observed run, and `cd` the run from a changed first frame. Only the videos are read.
"""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from elsewise.core.errors import listing, unreadable
from elsewise.recordings.video.decoding import VIDEO_SUFFIXES

_HALVES = ("ab", "cd")
# The authors keep depth.mp4 and segmentation.mp4 beside it.
_COLOUR = "rgb"
_TRUTH_FILES = ("do_op.txt", "confounders.npy")
_TRUTH_SUFFIXES = (".txt", ".npy")


def paired(ids: Sequence[str]) -> tuple[tuple[int, int], ...]:
    """Return the positions of each experiment's observed and changed run, `NAME/ab` and `NAME/cd`.

    A run without its twin is in no pair.
    """
    places: dict[tuple[str, str], int] = {}
    for position, label in enumerate(ids):
        name, _, half = label.rpartition("/")
        places[name, half.casefold()] = position
    return tuple(
        (position, places[name, "cd"])
        for (name, half), position in places.items()
        if half == "ab" and (name, "cd") in places
    )


@dataclass(frozen=True)
class _Folder:
    """A folder that has an `ab` or a `cd` in it."""

    # Each half's own video. A half with several, and none called rgb, has none.
    videos: dict[str, Path]
    # Both halves have videos, and one has several.
    crowded: bool
    has_truth: bool

    @property
    def is_experiment(self) -> bool:
        """Whether more than a folder's name says so: an album may be called CD."""
        named = any(video.stem.casefold() == _COLOUR for video in self.videos.values())
        return len(self.videos) == len(_HALVES) or named or self.has_truth


class Experiments:
    """Knows the experiments that paths belong to, and looks at each one's folder once."""

    def __init__(self) -> None:
        self._folders: dict[Path, _Folder] = {}

    def withheld(self, files: Collection[Path]) -> set[Path]:
        """Return the files that are an experiment's ground truth, or its depth maps and masks."""
        return {file for file in files if self._is_truth(_plain(file))}

    def labels(self, videos: Collection[Path], notes: list[str]) -> dict[Path, str]:
        """Name the videos that are halves of experiments, with as many folders as is needed."""
        plain = {video: _plain(video) for video in videos}
        folders = {video: own for video, path in plain.items() if (own := self._holder(path))}
        if crowded := {plain[v].parents[1].name: 0 for v, own in folders.items() if own.crowded}:
            notes.append(
                f"Not paired, as ab/ or cd/ holds several videos: {listing(crowded)}. "
                "Keep one in each, or call it rgb."
            )
        folders = {v: own for v, own in folders.items() if plain[v] in own.videos.values()}
        if not any(own.is_experiment for own in folders.values()):
            return {}
        names = _shortest_names({plain[video].parents[1] for video in folders})
        labels = {
            video: f"{names[plain[video].parents[1]]}/{plain[video].parent.name.casefold()}"
            for video in folders
        }
        if lone := [labels[v] for v, own in folders.items() if len(own.videos) + own.crowded < 2]:
            notes.append(
                "Kept as plain clips, as the other half of the experiment has no video: "
                f"{listing(lone)}."
            )
        return labels

    def _is_truth(self, file: Path) -> bool:
        holder = self._holder(file)
        if file.suffix.lower() in _TRUTH_SUFFIXES:
            return bool(holder and holder.is_experiment) or self._look(file.parent).is_experiment
        if holder is None or not holder.is_experiment or not _is_video(file):
            return False
        return file != holder.videos.get(file.parent.name.casefold(), file)

    def _holder(self, file: Path) -> _Folder | None:
        in_half = file.parent.name.casefold() in _HALVES and file.parent.is_dir()
        return self._look(file.parents[1]) if in_half else None

    def _look(self, path: Path) -> _Folder:
        if path not in self._folders:
            try:
                self._folders[path] = _survey(path)
            except OSError as error:
                raise unreadable(error.filename, error) from error
        return self._folders[path]


def _survey(path: Path) -> _Folder:
    entries = {entry.name.casefold(): entry for entry in path.iterdir()}
    halves = {half: entries[half] for half in _HALVES if half in entries and entries[half].is_dir()}
    videos, counts = {}, []
    for half, folder in halves.items():
        found = [file for file in folder.iterdir() if _is_video(file)]
        found = [file for file in found if file.stem.casefold() == _COLOUR] or found
        counts.append(len(found))
        if len(found) == 1:
            videos[half] = found[0]
    return _Folder(
        videos,
        crowded=len(counts) == len(_HALVES) and min(counts) > 0 and max(counts) > 1,
        has_truth=bool(halves) and any(name in entries for name in _TRUTH_FILES),
    )


def _shortest_names(folders: Collection[Path]) -> dict[Path, str]:
    """Call train/0 and test/0 so, and a lone one 0."""
    depth = 1
    while len({folder.parts[-depth:] for folder in folders}) < len(folders):
        depth += 1
    return {folder: "/".join(folder.parts[-depth:]) for folder in folders}


def _is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_SUFFIXES and not file.name.startswith(".")


def _plain(path: Path) -> Path:
    """Spell out `.` and `..`, and leave links their own names."""
    return Path(os.path.normpath(path.absolute()))
