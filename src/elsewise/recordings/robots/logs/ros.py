"""One recording of ROS 1 or 2, which may be split over several bags."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.core.limits import MAX_COLUMNS, MAX_VARIABLES
from elsewise.recordings.robots.logs.ros_fields import Fields, Form, kind_of, longest_array
from elsewise.recordings.robots.logs.ros_images import check_image, topic_pictures
from elsewise.recordings.robots.logs.ros_storage import Storage
from elsewise.recordings.robots.logs.streams import Stream
from elsewise.recordings.robots.logs.topics import IMAGES, NO_NUMBERS, SCANS, UNDEFINED, Topic
from elsewise.recordings.table import check_size
from elsewise.recordings.video.film import check_frame_count

_TRANSFORMS = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_PART = re.compile(r"(.*)_(\d+)")
# The entries of an array that is longer are a scan, and not separate quantities.
_LONGEST_VECTOR = 100
# Nanoseconds between the parts of one recording.
_LONGEST_SPLIT = 10**9


def open_bags(paths: Sequence[Path], asked: Collection[str], notes: list[str]) -> list["Bag"]:
    """Join the files that a recorder split: numbered in turn, each going on where the last ends."""
    chains: list[list[Storage]] = []
    for storage in map(Storage.of, paths):
        chain = next((own for own in chains if _continues(own[-1], storage)), None)
        if chain is None:
            chains.append(chain := [])
        chain.append(storage)
    return [Bag(chain, asked, notes) for chain in chains]


def _continues(earlier: Storage, later: Storage) -> bool:
    first, second = (_PART.fullmatch(own.path.stem) for own in (earlier, later))
    if not first or not second or int(second[2]) != int(first[2]) + 1:
        return False
    slack = min(_LONGEST_SPLIT, (earlier.end - earlier.start) / 2)
    return -slack < later.start - earlier.end < _LONGEST_SPLIT


class _Samples:
    """The messages of one topic that give the same columns."""

    def __init__(self, columns: dict[str, str]) -> None:
        self.columns = columns
        self.received, self.stamps, self.values = array("q"), array("d"), array("d")


class Bag:
    """Its topics come from the index, and their columns from each one's first message."""

    exact = True

    def __init__(self, parts: Sequence[Storage], asked: Collection[str], notes: list[str]) -> None:
        self._notes = notes
        self._parts, self._asked, self.path = parts, asked, parts[0].path
        self.label = self.path.resolve().name if self.path.is_dir() else self.path.stem
        self._origin = parts[0].start
        self.seconds = (parts[-1].end - self._origin) / 1e9
        self._first = {topic: part for part in reversed(parts) for topic in part.counts}
        self._measured: dict[str, tuple[int, str | None]] = {}
        self._counts = sum((Counter(part.counts) for part in parts), Counter())
        self.topics = [
            Topic(name, count, partial(self._measure, name), kind_of(name, self._type(name).name))
            for name, count in sorted(self._counts.items())
        ]

    def complete(self) -> None:
        """The index is exact from the start."""

    def _type(self, topic: str) -> Any:
        return self._first[topic].types[topic]

    def _fields(self, topic: str) -> Fields:
        kind = self._type(topic)
        words = {w for name in self._asked if name.startswith(f"{topic}.") for w in name.split(".")}
        name = "geometry_msgs/msg/Transform" if kind.name in _TRANSFORMS else kind.name
        return Fields(kind.store, name, words.__contains__)

    def _records(self, topic: str, fields: Fields, message: Any) -> Iterator[tuple[str, int, Any]]:
        """Yield the columns' prefix, the stamp and the content; in /tf, for each pair of frames."""
        if self._type(topic).name not in _TRANSFORMS:
            yield topic, fields.stamp(message), message
            return
        for own in message.transforms:
            pair = f"{own.header.frame_id.lstrip('/')}.{own.child_frame_id.lstrip('/')}"
            stamp = own.header.stamp
            yield f"{topic}.{pair}", stamp.sec * 10**9 + stamp.nanosec, own.transform

    def _measure(self, topic: str) -> tuple[int, str | None]:
        if topic not in self._measured:
            self._measured[topic] = self._sample(topic)
        return self._measured[topic]

    def _sample(self, topic: str) -> tuple[int, str | None]:
        from rosbags.serde import SerdeError

        kind, part = self._type(topic), self._first[topic]
        if kind.store is None:
            return 0, UNDEFINED
        try:
            raw = part.samples.get(topic)
            message = next(part.messages([topic]))[2] if raw is None else kind.decode(raw)
        except SerdeError:
            return 0, UNDEFINED
        fields, values = self._fields(topic), array("d")
        forms = [fields.spread(own, values) for *_, own in self._records(topic, fields, message)]
        if max(map(longest_array, forms), default=0) > _LONGEST_VECTOR:
            return len(values), SCANS
        # A first message may be empty where later ones are not.
        return len(values), None if values or forms != [()] else NO_NUMBERS

    def streams(self, topics: Collection[str]) -> Iterator[Stream]:
        filmed = [topic for topic in topics if kind_of(topic, self._type(topic).name) == IMAGES]
        for topic in filmed:
            check_frame_count(f"'{topic}' in {self.path}", self._counts[topic])
        fields = {topic: self._fields(topic) for topic in topics}
        found: dict[str, dict[tuple[str, Form], _Samples]] = {topic: {} for topic in topics}
        names: set[str] = set()
        cells, values = 0, array("d")
        for topic, received, message in (m for part in self._parts for m in part.messages(topics)):
            own = fields[topic]
            for prefix, stamp, content in self._records(topic, own, message):
                del values[:]
                if topic in filmed:
                    check_image(message, f"'{topic}' in {self.path}")
                form = () if topic in filmed else own.spread(content, values)
                if (samples := found[topic].get((prefix, form))) is None:
                    named = () if topic in filmed else own.columns(form)
                    samples = _Samples({f"{prefix}.{name}": unit for name, unit in named})
                    found[topic][prefix, form] = samples
                    names.update(samples.columns)
                    self._check_columns(topic, form, len(names))
                samples.received.append(received)
                samples.stamps.append((stamp - self._origin) / 1e9 if stamp else np.nan)
                samples.values.extend(values)
                cells += len(values)
            check_size(str(self.path), cells, 1)
        for topic, kinds in found.items():
            if topic in filmed:
                yield from (self._camera(topic, own) for own in kinds.values())
            else:
                yield from self._sensors(topic, list(kinds.values()))

    def _check_columns(self, topic: str, form: Form, count: int) -> None:
        if longest_array(form) > MAX_VARIABLES:
            self._notes.append(
                f"In '{topic}', arrays of over {MAX_VARIABLES:,} entries are left out."
            )
        if count > MAX_COLUMNS:
            raise ElsewiseError(
                f"With '{topic}', {self.path} has more than {MAX_COLUMNS:,} columns, which is the "
                "limit. Choose other topics with `topics`."
            )

    def _camera(self, topic: str, samples: _Samples) -> Stream:
        received = np.array(samples.received)
        reel = topic_pictures(self._parts, topic, received, f"'{topic}' in {self.path}")
        return Stream(topic, (received - self._origin) / 1e9, np.array(samples.stamps), reel=reel)

    def _sensors(self, topic: str, kinds: Sequence[_Samples]) -> Iterator[Stream]:
        """Group the columns that come in the same messages, in whatever order those list them."""
        holders: dict[str, list[_Samples]] = defaultdict(list)
        for kind in kinds:
            for name in kind.columns:
                holders[name].append(kind)
        groups: dict[tuple[_Samples, ...], list[str]] = defaultdict(list)
        for name, own in holders.items():
            groups[tuple(own)].append(name)
        spread = {
            kind: dict(
                zip(
                    kind.columns,
                    np.frombuffer(kind.values).reshape(len(kind.received), -1).T,
                    strict=False,
                )
            )
            for kind in kinds
            if kind.columns
        }
        for group, names in groups.items():
            received = np.concatenate([kind.received for kind in group])
            order = np.argsort(received, kind="stable")
            yield Stream(
                topic,
                (received[order] - self._origin) / 1e9,
                np.concatenate([kind.stamps for kind in group])[order],
                {
                    name: np.concatenate([spread[kind][name] for kind in group])[order]
                    for name in names
                },
                {name: unit for name in names if (unit := group[0].columns[name])},
            )
