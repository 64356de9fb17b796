"""Videos and folders of pictures as episodes, and which rows of a table belong to each."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from elsewise.recordings.keys import find_episode_column
from elsewise.recordings.table import Stack, distinct_labels, natural_order
from elsewise.recordings.video.decoding import VIDEO_SUFFIXES, VideoFile, open_video
from elsewise.recordings.video.pictures import Pictures, picture_files


@dataclass(frozen=True, eq=False)
class Clip:
    """A video, or the pictures in one folder. It is opened when its frames are first needed."""

    label: str
    path: Path
    pictures: Sequence[Path]
    # Found in a folder of tables, with which it may have nothing to do.
    stray: bool

    @cached_property
    def reel(self) -> VideoFile | Pictures:
        if self.pictures:
            return picture_files(self.pictures, str(self.path))
        return open_video(self.path)

    @property
    def times(self) -> np.ndarray | None:
        """Each frame's time in seconds, which pictures lack."""
        return self.reel.times if isinstance(self.reel, VideoFile) else None


def gather_clips(
    files: Sequence[Path], strays: Collection[Path], named: Mapping[Path, str]
) -> list[Clip]:
    """Make a clip of each video, and of the pictures that share a folder.

    Those that are not `named` yet are called after their file or folder.
    """
    groups: dict[Path, list[Path]] = {}
    for file in files:
        if file.suffix.lower() in VIDEO_SUFFIXES:
            groups[file] = []
        else:
            groups.setdefault(file.parent, []).append(file)
    rest = {path: own for path, own in groups.items() if path not in named}
    names = [path.resolve().name if own else path.stem for path, own in rest.items()]
    folders = [path.absolute().parent.name for path in rest]
    # In run1/video.mp4 and run2/video.mp4, the folders name the episodes.
    if len(set(names)) == 1 < len(set(folders)) == len(folders):
        names = folders
    labels = {**named, **dict(zip(rest, distinct_labels(names, list(rest)), strict=True))}
    distinct = distinct_labels([labels[path] for path in groups], [None] * len(groups))
    return [
        Clip(
            label,
            path,
            _in_order(own),
            stray=(own[0] if own else path) in strays,
        )
        for label, (path, own) in zip(distinct, groups.items(), strict=True)
    ]


def plain_label(label: str) -> str:
    """Drop letter case, a video's suffix and leading zeros."""
    text = unicodedata.normalize("NFC", label).casefold().replace("\\", "/")
    stem, dot, suffix = text.rpartition(".")
    return re.sub(r"(?<![\d.])0+(?=\d)", "", stem if dot + suffix in VIDEO_SUFFIXES else text)


def _file(label: str) -> str:
    return plain_label(label).rpartition("/")[2]


def _folder(label: str) -> str:
    return plain_label(label).partition("/")[0]


def _number(label: str) -> str:
    found = re.fullmatch(r"\D*(\d+)", _folder(label))
    return found[1] if found else ""


# How an episode's name and a clip's label are each spelled for comparison, strictest first.
_SPELLINGS: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str),
    (plain_label, plain_label),
    (_file, _file),
    (_folder, plain_label),
    (_folder, _folder),
    (_folder, _number),
    (_number, plain_label),
]


def match_clips(names: Sequence[Sequence[str]], clips: Sequence[Clip]) -> dict[int, int]:
    """Return the episode of each clip that has one, given the names that episodes go by.

    A spelling that two episodes or two clips share matches nothing.
    """
    matched: dict[int, int] = {}
    for of_episode, of_clip in _SPELLINGS:
        taken = set(matched.values())
        keys = [{of_episode(name) for name in own} - {""} for own in names]
        labels = [of_clip(clip.label) for clip in clips]
        uses, clips_with = Counter(key for own in keys for key in own), Counter(labels)
        owner = {key: episode for episode, own in enumerate(keys) for key in own if uses[key] == 1}
        for position, label in enumerate(labels):
            free = position not in matched and label in owner and owner[label] not in taken
            if free and clips_with[label] == 1:
                matched[position] = owner[label]
                taken.add(owner[label])
    return matched


def episode_finder(clips: Sequence[Clip]) -> Callable[[Stack, Collection[str]], str | None]:
    """Look for the episode column by its name, and then for one that lists the clips' names."""
    wanted = {_file(clip.label) for clip in clips}
    # Any control or counter may hold 0 and 1.
    telling = len(wanted) > 1 and not all(label.isdigit() for label in wanted)

    def lists_clips(cells: pl.Series) -> bool:
        labels = cells.drop_nulls().unique()
        return cells.dtype == pl.String and set(map(_file, labels)) >= wanted

    def find(stack: Stack, taken: Collection[str]) -> str | None:
        free = (name for name in stack.names if telling and name not in taken)
        listing = (name for name in free if lists_clips(stack.column(name)))
        return find_episode_column(stack, taken) or next(listing, None)

    return find


def _in_order(pictures: list[Path]) -> list[Path]:
    """Put f2 before f10, and t0.25 before t0.5. A counter after a point, as in c1.10, ends in 0."""
    times = [re.fullmatch(r"\D*([0-9]+(\.(0|[0-9]*[1-9]))?)\D*", file.stem) for file in pictures]
    timed = {file: float(time[1]) for file, time in zip(pictures, times, strict=True) if time}
    if len(set(timed.values())) == len(pictures) and any(time and time[2] for time in times):
        return sorted(pictures, key=timed.__getitem__)
    return sorted(pictures, key=lambda file: natural_order(file.stem))
