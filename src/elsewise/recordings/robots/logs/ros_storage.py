"""One bag on disk: a ROS 1 file, a ROS 2 folder, or a lone .db3 or .mcap file."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from elsewise.core.errors import ElsewiseError
from elsewise.core.extras import ROBOTS, import_extra
from elsewise.recordings.robots.logs.ros_fields import kind_of, typestore
from elsewise.recordings.robots.logs.topics import FEWEST_MESSAGES

BAG_SUFFIXES = (".bag", ".db3", ".mcap")
_REPAIRS = {".bag": "rosbag reindex", ".mcap": "mcap recover"}


def is_bag_folder(path: Path) -> bool:
    """Say whether `path` is a folder that ROS 2's recorder wrote."""
    about = path / "metadata.yaml"
    if not about.is_file():
        return False
    with about.open("rb") as file:
        return b"rosbag2_bagfile_information" in file.read(4096)


@dataclass(frozen=True)
class MessageType:
    name: str
    definition: str
    idl: bool
    ros1: bool

    @classmethod
    def of(cls, connection: Any) -> "MessageType":
        msgdef, ros1 = connection.msgdef, hasattr(connection.ext, "latching")
        return cls(_type_name(connection), msgdef.data, msgdef.format.name == "IDL", ros1)

    @cached_property
    def store(self) -> Any:
        return typestore(self.name, self.definition, self.idl)

    def decode(self, raw: bytes) -> Any:
        decode = self.store.deserialize_ros1 if self.ros1 else self.store.deserialize_cdr
        return decode(raw, self.name)


@dataclass(frozen=True, eq=False)
class Storage:
    """What a bag's index says, and the first message of each topic that may hold numbers."""

    path: Path
    # Nanoseconds.
    start: int
    end: int
    counts: dict[str, int]
    types: dict[str, MessageType]
    samples: dict[str, bytes]

    @classmethod
    def of(cls, path: Path) -> "Storage":
        with _opened(path, skim=True) as reader:
            counts: Counter[str] = Counter()
            types, samples = {}, {}
            for own in sorted(reader.connections, key=lambda own: -own.msgcount):
                topic = _topic(own)
                if own.msgcount and topic not in types:
                    types[topic] = MessageType.of(own)
                    if own.msgcount >= FEWEST_MESSAGES and not kind_of(topic, _type_name(own)):
                        samples[topic] = next(reader.messages([own]), (0, 0, b""))[2]
                if topic in types and _type_name(own) == types[topic].name:
                    counts[topic] += own.msgcount
            if not counts:
                raise ElsewiseError(f"{path} holds no messages. Check the recording.")
            return cls(path, reader.start_time, reader.end_time, counts, types, samples)

    def messages(
        self, topics: Collection[str], start: int | None = None
    ) -> Iterator[tuple[str, int, Any]]:
        """Yield the topic, the time of receipt and the content of messages, in order of time."""
        with _opened(self.path) as reader:
            chosen = [
                own
                for own in reader.connections
                if _topic(own) in topics
                and _topic(own) in self.types
                and _type_name(own) == self.types[_topic(own)].name
            ]
            known = {own.id: (_topic(own), MessageType.of(own)) for own in chosen}
            for own, received, raw in reader.messages(chosen, start) if chosen else ():
                topic, kind = known[own.id]
                yield topic, received, kind.decode(raw)


def _topic(connection: Any) -> str:
    return "/" + connection.topic.lstrip("/")


def _type_name(connection: Any) -> str:
    """Some writers of MCAP leave out the `msg` of `package/msg/Type`."""
    name = connection.msgtype
    return name.replace("/", "/msg/") if name.count("/") == 1 else name


class _QuotedPath(type(Path())):  # type: ignore[misc]
    """rosbags formats a database's path into a URI, where `#`, `?` and `%` have a meaning."""

    def __format__(self, _: str) -> str:
        return quote(str(self), safe="/\\: ")


@contextmanager
def _opened(path: Path, skim: bool = False) -> Iterator[Any]:
    """Open a bag, and name it if any part turns out to be damaged."""
    import_extra("rosbags", ROBOTS)
    from rosbags import rosbag1, rosbag2

    from elsewise.recordings.robots.logs.ros_skimming import Ros1Skimmer, SqliteSkimmer

    opener: Any = rosbag2.Reader
    if path.suffix.lower() == ".bag" and not path.is_dir():
        opener = Ros1Skimmer if skim else rosbag1.Reader
    elif skim and SqliteSkimmer.fits(path):
        opener = SqliteSkimmer
    try:
        with opener(_QuotedPath(path)) as reader:
            yield reader
    except ElsewiseError:
        raise
    # Besides its own errors, rosbags passes on those of SQLite, three decompressors and asserts.
    except Exception as error:
        reason = str(error).partition("\n")[0][:120].rstrip(".") or type(error).__name__
        if "not ros2" in reason:
            raise ElsewiseError(
                f"{path} is MCAP that ROS 2 did not write, and only that kind is read. "
                "Pass the bag that it was made from, or export its topics as tables."
            ) from error
        repair = _REPAIRS.get(path.suffix.lower(), "ros2 bag reindex")
        raise ElsewiseError(
            f"{path} is not a readable ROS bag ({reason}). It may be cut off: copy it again, or "
            f"repair it with `{repair}`."
        ) from error
