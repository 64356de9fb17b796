"""Whatever the user passed, as a flat list of tables and clips."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, listing, unreadable
from elsewise.recordings.descriptions import without_descriptions
from elsewise.recordings.files import (
    RARE_SUFFIXES,
    SUFFIXES,
    file_tables,
    is_junk,
    refuse_too_many_cells,
    unpacked_name,
)
from elsewise.recordings.frames import memory_table
from elsewise.recordings.opening import Opening
from elsewise.recordings.robots.formats import find_reader
from elsewise.recordings.sampling import sampled_tables
from elsewise.recordings.table import (
    Table,
    check_size,
    distinct_labels,
    natural_order,
    one_of_each_kind,
)
from elsewise.recordings.video.cameras import CameraChoice
from elsewise.recordings.video.clips import Clip, gather_clips
from elsewise.recordings.video.decoding import VIDEO_SUFFIXES
from elsewise.recordings.video.experiments import Experiments
from elsewise.recordings.video.film import SOLE_CAMERA
from elsewise.recordings.video.pictures import PICTURE_SUFFIXES

# Where simulated recordings keep their answers, which a fit must not see.
_TRUTH = "truth"
Sample = Literal["past limits", "long"] | None
_Kind = Literal["table", "rare", "robot", "video", "picture"]


def flatten(sources: Sequence[Any]) -> list[Any]:
    """Open up lists of sources. A list of numbers is a row, so a list of those is one source."""
    flat = []
    for source in sources:
        if isinstance(source, list | tuple) and not _is_rows(source):
            flat += flatten(source)
        else:
            flat.append(source)
    return flat


def paths_of(sources: Sequence[Any]) -> tuple[Path, ...]:
    """Return the files and folders behind flat sources."""
    named = [Path(own).absolute() for own in sources if isinstance(own, str | os.PathLike)]
    return (*named, *(path for own in sources if isinstance(own, Episodes) for path in own.sources))


def _is_rows(source: Sequence[Any]) -> bool:
    first = source[0] if source else None
    return isinstance(first[0] if isinstance(first, list | tuple) and first else first, int | float)


def load_sources(
    sources: Sequence[Any], opening: Opening, notes: list[str], sample: Sample = None
) -> tuple[list[Table], list[Clip]]:
    """Read every table and find every clip, and give each a label of its own.

    `sample` says which tables are thinned: those past the limits, or all very long ones.
    """
    if not sources:
        raise ElsewiseError("No recordings were given. Pass a file, a folder or a data frame.")
    tables: list[Table] = []
    paths: list[Path | None] = []
    footage: list[Path] = []
    strays: set[Path] = set()
    said: list[str] = []
    cells, experiments, cameras = 0, Experiments(), opening.cameras
    found: list[tuple[Any, Sequence[Path], str]] = []
    for position, source in enumerate(sources):
        files: Sequence[Path] = []
        if isinstance(source, str | os.PathLike):
            files, shown = _files(Path(source), cameras, experiments, notes)
            footage += shown
            strays.update(shown if files else ())
        name = "the data" if len(sources) == 1 else f"source {position}"
        found.append((source, files, name))
    every = [path for _, files, _ in found for path in files]
    only_files = not footage and all(files for _, files, _ in found)
    sampled = (
        sampled_tables(every, opening, said, sample == "long") if sample and only_files else []
    )
    if not sampled:
        refuse_too_many_cells([path for path in every if _kind(path) != "robot"], opening)
    whole = (pair for own in found for pair in _tables(*own, opening, said))
    for path, table in sampled or whole:
        if table.cells.is_empty():
            raise ElsewiseError(f"{table.name} has no rows of data. Check the export.")
        cells += table.cells.height * table.cells.width
        check_size("The data", cells, 1)
        tables.append(replace(table, from_file=path is not None))
        paths.append(path)
    tables = _with_cameras(tables, cameras, said)
    # Tables are matched to videos by the videos' own names.
    clips = gather_clips(footage, strays, {} if tables else experiments.labels(footage, notes))
    _check_cameras(tables, clips, cameras, said)
    notes += one_of_each_kind(said)
    tables = _labelled(tables, paths)
    return tables, [] if cameras.blind or (tables and tables[0].films) else clips


def _tables(
    source: Any, files: Sequence[Path], name: str, opening: Opening, notes: list[str]
) -> Sequence[tuple[Path | None, Table]]:
    def read(path: Path, said: list[str]) -> list[Table]:
        reader = find_reader(path)
        return reader(path, opening, said) if reader else file_tables(path, said, opening=opening)

    if not isinstance(source, str | os.PathLike):
        return [(None, memory_table(source, name, notes))]
    return without_descriptions(files, read, notes) if files else []


def _labelled(tables: list[Table], paths: list[Path | None]) -> list[Table]:
    """Give each table a label of its own, but one to all the sensors of a recording."""
    owners = [
        (path, table.recording) if table.recording else (path, position)
        for position, (table, path) in enumerate(zip(tables, paths, strict=True))
    ]
    firsts = dict(zip(owners, tables, strict=True))
    plain = [t.recording or t.label or str(k) for k, t in enumerate(firsts.values())]
    labels = dict(zip(firsts, distinct_labels(plain, [path for path, _ in firsts]), strict=True))
    return [
        replace(table, label=labels[owner], recording=table.recording and labels[owner])
        for table, owner in zip(tables, owners, strict=True)
    ]


def _with_cameras(tables: list[Table], cameras: CameraChoice, notes: list[str]) -> list[Table]:
    """Keep the wanted cameras of the tables that bring their own frames, if all of them do."""
    seen = [list(table.films[0].cameras) if table.films else [] for table in tables]
    if not any(seen):
        return tables
    shared = [camera for camera in seen[0] if all(camera in own for own in seen)]
    if all(len(own) == 1 for own in seen):
        chosen = [cameras.among(own, t.name, notes) for own, t in zip(seen, tables, strict=True)]
    else:
        chosen = [cameras.among(shared, tables[0].name, notes)] * len(tables)
        lost = dict.fromkeys(camera for own in seen for camera in own if camera not in shared)
        if lost and cameras.names is None:
            notes.append(f"Left out because some sources lack them: the cameras {listing(lost)}.")
    return [
        replace(table, films=tuple(film.only(own) for film in table.films if own))
        for table, own in zip(tables, chosen, strict=True)
    ]


def _check_cameras(
    tables: list[Table], clips: list[Clip], cameras: CameraChoice, notes: list[str]
) -> None:
    own = bool(tables and tables[0].films)
    given = [clip for clip in clips if not clip.stray]
    if own and given:
        raise ElsewiseError(
            f"{tables[0].name} has frames of its own. Pass it without {given[0].path}."
        )
    if cameras.blind and not tables:
        asker = "The model was fitted on columns" if cameras.by_model else "`camera` is none"
        raise ElsewiseError(f"{asker}, but {clips[0].path} holds only frames. Pass a table.")
    if cameras.names and not own and not clips:
        asker = "The model was fitted on video" if cameras.by_model else "`camera` needs video"
        raise ElsewiseError(
            f"{asker}, but {tables[0].name} has no frames. Pass the videos with it."
        )
    if clips and not own:
        cameras.among([SOLE_CAMERA], str(clips[0].path), notes)


def _kind(path: Path) -> _Kind | None:
    if find_reader(path):
        return "robot"
    kinds: dict[_Kind, Sequence[str]] = {
        "table": SUFFIXES,
        "rare": RARE_SUFFIXES,
        "video": VIDEO_SUFFIXES,
        "picture": PICTURE_SUFFIXES,
    }
    plain = unpacked_name(path)
    found = next((kind for kind, own in kinds.items() if plain.suffix.lower() in own), None)
    # Beside its unpacked copy, a compressed table would count twice.
    spare = plain != path and (found not in ("table", "rare") or plain.exists())
    return None if path.is_dir() or spare else found


def _files(
    path: Path, cameras: CameraChoice, experiments: Experiments, notes: list[str]
) -> tuple[list[Path], list[Path]]:
    """Return what gives rows under `path`, and the videos or pictures there."""
    try:
        kind = _kind(path)
        if kind or not path.is_dir():
            return ([], [path]) if kind in ("video", "picture") else ([path], [])
        entries = dict(_walk(path))
    except OSError as error:
        raise unreadable(path, error) from error
    entries = _without_truth(entries, experiments)
    present = set(entries.values())
    # Pictures beside videos are thumbnails, and videos beside a robot's data are previews.
    rows_from = "table" if "table" in present else "robot"
    counts = Counter(entries.values())
    if not present & {"table", "robot", "video"} and counts["picture"] < counts["rare"] + 5:
        rows_from = "rare"
    frames_from = "video" if "video" in present else "picture"
    files = [entry for entry, kind in entries.items() if kind == rows_from]
    unwanted = files and (cameras.blind or rows_from == "robot")
    shown = [entry for entry, kind in entries.items() if kind == frames_from and not unwanted]
    if not files and not shown:
        raise ElsewiseError(
            f"The folder {path} holds no recordings. Give it {', '.join(SUFFIXES)} files, "
            "videos, pictures or a robot data set."
        )
    used = {*files, *shown}
    if skipped := [entry.relative_to(path).as_posix() for entry in entries if entry not in used]:
        notes.append(f"In {path}, skipped as not recordings: {listing(skipped)}.")
    return files, shown


def _without_truth(
    entries: dict[Path, _Kind | None], experiments: Experiments
) -> dict[Path, _Kind | None]:
    """Drop what experiments hold beside their videos, and skip the lists and logs around them."""
    withheld = experiments.withheld(entries)
    if not withheld:
        return entries
    return {
        entry: None if entry.suffix.lower() == ".txt" else kind
        for entry, kind in entries.items()
        if entry not in withheld and entry.name != _TRUTH
    }


def _walk(folder: Path) -> Iterator[tuple[Path, _Kind | None]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: natural_order(entry.name)):
        stem = entry.stem.casefold()
        if is_junk(entry.name):
            yield entry, None
        elif entry.is_file():
            yield entry, _kind(entry)
        elif not entry.is_dir() or stem == _TRUTH or entry.is_symlink():
            yield entry, None
        elif _kind(entry):
            yield entry, "robot"
        else:
            yield from _walk(entry)
