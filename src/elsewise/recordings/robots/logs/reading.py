"""Reads ROS bags and PX4 logs: chooses topics from their indexes, and makes tables of those."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from elsewise.core.errors import ElsewiseError, listing
from elsewise.recordings.files import SUFFIXES
from elsewise.recordings.opening import Opening
from elsewise.recordings.robots.logs import topics as why
from elsewise.recordings.robots.logs.px4 import ULOG_SUFFIX, FlightLog
from elsewise.recordings.robots.logs.ros import Bag, open_bags
from elsewise.recordings.robots.logs.ros_storage import BAG_SUFFIXES, is_bag_folder
from elsewise.recordings.robots.logs.streams import Stream, filmed_table, on_one_clock, sensor_table
from elsewise.recordings.robots.logs.topics import is_asked, slowest_kept
from elsewise.recordings.table import Table, distinct_labels, natural_order

Log = Bag | FlightLog
_SUFFIXES = (*BAG_SUFFIXES, ULOG_SUFFIX)


def is_log(path: Path) -> bool:
    """Say whether `path` is a log, or a folder that holds logs and no other recordings."""
    if not path.is_dir() or is_bag_folder(path):
        return _is_one(path)
    with os.scandir(path) as listed:
        entries = [(own.name.lower(), own.is_dir()) for own in listed if own.name[0] != "."]
    if not any(folder or name.endswith(_SUFFIXES) for name, folder in entries):
        return False
    if any(name.endswith((*SUFFIXES, ".h5", ".hdf5")) for name, _ in entries):
        return False
    return all(is_bag_folder(entry) for entry in _entries(path) if entry.is_dir())


def _is_one(path: Path) -> bool:
    if path.is_dir():
        return is_bag_folder(path)
    return path.suffix.lower() in _SUFFIXES and path.is_file()


def _entries(folder: Path) -> list[Path]:
    shown = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return sorted(shown, key=lambda entry: natural_order(entry.name))


@dataclass(frozen=True)
class _Choice:
    numbers: list[str]
    cameras: list[str]
    # Those that --topics named.
    named: list[str]
    # Why each of the others is left out.
    left: dict[str, str]


def read_logs(path: Path, opening: Opening, notes: list[str]) -> list[Table]:
    """Read one log, or a folder of them with the same topics from each."""
    entries = [path] if _is_one(path) else _entries(path)
    paths = list(filter(_is_one, entries))
    if skipped := [entry.name for entry in entries if entry not in paths]:
        notes.append(f"In {path}, skipped as not recordings: {listing(skipped)}.")
    flights = [own for own in paths if own.suffix.lower() == ULOG_SUFFIX]
    logs: list[Log] = [FlightLog(own, opening.columns, notes) for own in flights]
    logs += open_bags([own for own in paths if own not in flights], opening.columns, notes)
    if not all(log.exact for log in logs):
        _choose(logs, opening, str(path), [], lenient=True)
    for log in logs:
        log.complete()
    choice = _choose(logs, opening, str(path), notes)
    recordings = [_streams(log, choice, opening) for log in logs]
    shared = set.intersection(
        *({key for own in each for key in own.columns} for each in recordings)
    )
    labels = distinct_labels([log.label for log in logs], [log.path for log in logs])
    tables = []
    for log, label, streams in zip(logs, labels, recordings, strict=True):
        choice.left.update(
            {key: why.NOT_SHARED for own in streams for key in own.columns if key not in shared}
        )
        streams = [_only(own, shared) for own in streams if own.reel or shared & {*own.columns}]
        if not streams:
            raise _nothing(log, choice, opening)
        if choice.cameras:
            tables.append(filmed_table(streams, str(log.path), label))
        else:
            tables += [sensor_table(own, str(log.path), label) for own in streams]
    if not opening.cameras.by_model:
        notes += why.left_out(choice.left)
    return tables


def _only(stream: Stream, names: Collection[str]) -> Stream:
    return replace(
        stream, columns={key: own for key, own in stream.columns.items() if key in names}
    )


def _nothing(log: Log, choice: _Choice, opening: Opening) -> ElsewiseError:
    if opening.cameras.by_model:
        return ElsewiseError(
            f"The model needs {listing(opening.columns)}, but {log.path} has only the topics "
            f"{listing(own.name for own in log.topics)}. Record the same topics."
        )
    reasons = " ".join(why.left_out(choice.left))
    return ElsewiseError(
        f"{log.path} has no topic to read. Choose with `topics`. {reasons}".strip()
    )


def _choose(
    logs: Sequence[Log], opening: Opening, holder: str, notes: list[str], lenient: bool = False
) -> _Choice:
    """Choose the topics, and refuse them if they pass a limit. If `lenient`, some may be unseen."""
    every = [topic for log in logs for topic in log.topics]
    counts: Counter[str] = Counter()
    for topic in every:
        counts[topic.name] += topic.count
    holders = Counter(topic.name for topic in every)
    topics = {own.name: replace(own, count=counts[own.name]) for own in reversed(every)}
    left = {name: why.NOT_SHARED for name in topics if holders[name] < len(logs)}
    topics = {name: topics[name] for name in sorted(topics) if name not in left}
    seconds = sum(log.seconds for log in logs) or 1.0

    named: list[str] = []
    if opening.cameras.by_model:
        kept = []
    elif opening.topics:
        patterns = [own for own in opening.topics if not lenient or why.matching(own, topics)]
        where = holder if len(logs) == 1 else f"a log in {holder}"
        kept = named = why.named_topics(patterns, topics, where)
        left = {}
    else:
        kept, reasons = why.default_topics(list(topics.values()), seconds)
        left |= reasons
    images = [name for name, own in topics.items() if own.aside == why.IMAGES]
    numbers = [
        name
        for name in topics
        if name not in images and (name in kept or is_asked(name, opening.columns))
    ]
    if opening.cameras.names is not None:
        cameras = opening.cameras.among(images, holder, notes)
    else:
        unasked = [] if numbers or named else [own for own in images if "depth" not in own.lower()]
        cameras = [name for name in images if name in named] or unasked
    left = {name: reason for name, reason in left.items() if name not in (*numbers, *cameras)}
    left |= {name: why.UNDEFINED for name in numbers if topics[name].measure()[1] == why.UNDEFINED}
    numbers = [name for name in numbers if name not in left]
    why.check_topics([topics[name] for name in numbers], seconds, holder)
    return _Choice(numbers, cameras, named, left)


def _streams(log: Log, choice: _Choice, opening: Opening) -> list[Stream]:
    """Read the chosen topics, and leave out what the index could not show to be too sparse."""
    found = [own for own in log.streams([*choice.cameras, *choice.numbers]) if len(own.times)]
    for name in {*choice.numbers} - {own.topic for own in found}:
        choice.left[name] = why.NO_NUMBERS
    kept = []
    streams = on_one_clock(found)
    for stream in streams:
        # In a topic that was named, such as /tf, the parts are only held against each other.
        named = stream.topic in choice.named
        peers = [
            own for own in streams if not own.reel and (own.topic == stream.topic or not named)
        ]
        if stream.reel or any(is_asked(key, opening.columns) for key in stream.columns):
            kept.append(stream)
        elif opening.cameras.by_model:
            continue
        elif reason := _too_sparse(stream, max(peers, key=lambda own: len(own.times))):
            choice.left[stream.name] = reason
        else:
            kept.append(stream)
    return kept


def _too_sparse(stream: Stream, busiest: Stream) -> str | None:
    if stream is busiest:
        return None
    if len(stream.times) < why.FEWEST_MESSAGES or 1 / stream.step < slowest_kept(1 / busiest.step):
        return why.RARE
    covers = len(stream.times) * stream.step / (len(busiest.times) * busiest.step)
    return why.PARTIAL if covers < 0.5 else None
