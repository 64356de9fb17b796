"""Readers that give a bag's counts and first messages without a pass over all of it.

rosbags' own take seconds, or gigabytes, to open a bag of millions of messages.
"""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from rosbags import rosbag1
from rosbags.interfaces import Connection, MessageDefinition, MessageDefinitionFormat
from rosbags.rosbag2.reader import DirectoryReader


class Ros1Skimmer(rosbag1.Reader):
    """Indexes only the chunks in which a topic begins."""

    @cached_property
    def _firsts(self) -> set[int]:
        chunks = reversed(self.chunk_infos)
        return {*{key: own.pos for own in chunks for key in own.connection_counts}.values()}

    def read_index_data(self, pos: int, indexes: Any) -> None:
        if pos in self._firsts:
            super().read_index_data(pos, indexes)

    def open(self) -> None:
        super().open()
        counts: Counter[int] = Counter()
        for chunk in self.chunk_infos:
            counts.update(chunk.connection_counts)
        self.connections = [own._replace(msgcount=counts[own.id]) for own in self.connections]


class _Unopened:
    """A storage plugin that leaves its file alone."""

    connections = ()

    def __init__(self, path: Path) -> None:
        self.path = path

    def open(self) -> None:
        """There is nothing to open."""

    close = open


class SqliteSkimmer:
    """Takes the counts from metadata.yaml, as the databases keep none."""

    @staticmethod
    def fits(path: Path) -> bool:
        """Say whether `path` is a folder of uncompressed databases."""
        about = (path / "metadata.yaml").read_bytes() if path.is_dir() else b""
        plain = not re.search(rb"compression_format: *\W?\w", about)
        return plain and bool(re.search(rb"storage_identifier: *\W?sqlite3", about))

    def __init__(self, path: Path) -> None:
        plugins: dict[str, Any] = {"sqlite3": _Unopened}
        self._folder: Any = DirectoryReader(path)
        self._folder.STORAGE_PLUGINS = plugins

    def __enter__(self) -> Self:
        self._folder.open()
        with ExitStack() as stack:
            stack.callback(self._folder.close)
            addresses = (
                f"{own.path.absolute().as_uri()}?immutable=1" for own in self._folder.storages
            )
            self._databases = [
                stack.enter_context(closing(sqlite3.connect(own, uri=True))) for own in addresses
            ]
            self.start_time = self._folder.metadata.start_time
            self.end_time = self._folder.metadata.end_time
            defined = dict(self._definitions())
            self.connections = [
                own._replace(msgdef=defined.get(own.msgtype, own.msgdef))
                for own in self._folder.connections
            ]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _definitions(self) -> Iterator[tuple[str, MessageDefinition]]:
        formats = {"ros2msg": MessageDefinitionFormat.MSG, "ros2idl": MessageDefinitionFormat.IDL}
        query = "SELECT topic_type, encoding, encoded_message_definition FROM message_definitions"
        for database in self._databases:
            if database.execute("PRAGMA table_info(message_definitions)").fetchall():
                for name, encoding, text in database.execute(query).fetchall():
                    if encoding in formats:
                        yield name, MessageDefinition(formats[encoding], text)

    def messages(
        self, connections: Sequence[Connection]
    ) -> Iterator[tuple[Connection, int, bytes]]:
        """Yield the first message that each database has of each connection."""
        query = (
            "SELECT timestamp, data FROM messages WHERE topic_id IN "
            "(SELECT id FROM topics WHERE name = ? AND type = ?) LIMIT 1"
        )
        for database in self._databases:
            for own in connections:
                for received, raw in database.execute(query, (own.topic, own.msgtype)).fetchall():
                    yield own, received, raw
