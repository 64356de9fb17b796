"""PX4's flight logs, in the ULog format."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.core.extras import ROBOTS, import_extra
from elsewise.recordings.opening import check_bytes, damaged
from elsewise.recordings.robots.logs.streams import Stream
from elsewise.recordings.robots.logs.topics import DIAGNOSTIC, NO_NUMBERS, Topic, is_asked

ULOG_SUFFIX = ".ulg"
# Topics on the autopilot's own health and filters, and raw buffers, by PX4's naming.
PX4_DIAGNOSTIC = re.compile(
    r"(estimator|ekf2|debug|orb)_.*|cpuload|task_stack_info|log_message|event|gps_dump"
    r"|.*_(status|flags|fifo|fft|innovations)(_.*)?"
)
PX4_BOOKKEEPING = re.compile(
    r"_padding\d*|.*timestamp.*|time_.*|.*_(time|dt|id|count|counter|clipping|valid|flags)"
    r"|dt|noutputs|ref_.*|delta_(xy|z|vxy|vz|heading|dist_bottom|q_reset|alt|terrain)"
    r"|.*covariance.*"
)
# A log has no index, so the size of a long one is judged from its start.
_SKIMMED_BYTES = 2 * 1024**2
_MESSAGE_HEADER = 3


class _Watched:
    """A file that notes a message which breaks off, as pyulog passes over that in silence."""

    def __init__(self, file: BinaryIO) -> None:
        self._read, self.seek, self.tell, self.close = file.read, file.seek, file.tell, file.close
        self.cut = False

    def read(self, size: int) -> bytes:
        data = self._read(size)
        if len(data) < size and (data or size != _MESSAGE_HEADER):
            self.cut = True
        return data


class FlightLog:
    """One file. Until it is `completed`, the topics of a long one are estimates."""

    def __init__(self, path: Path, asked: Collection[str], notes: list[str]) -> None:
        self.path, self.label, self._asked, self._notes = path, path.stem, asked, notes
        self._load(_SKIMMED_BYTES)

    @property
    def exact(self) -> bool:
        return self._share == 1

    def complete(self) -> None:
        if not self.exact:
            check_bytes(self.path, self.path.stat().st_size)
            self._load(None)

    def _load(self, most: int | None) -> None:
        pyulog = import_extra("pyulog", ROBOTS)
        try:
            size = self.path.stat().st_size
            with self.path.open("rb") as file, redirect_stdout(io.StringIO()):
                watched = _Watched(io.BytesIO(file.read(most)) if most else file)
                log = pyulog.ULog(watched)
        # pyulog raises plain exceptions too.
        except Exception as error:
            raise damaged(self.path, "ULog", error) from error
        self._share = min(1, most / size) if most else 1
        self._start = log.start_timestamp
        self._data = {
            f"{own.name}/{own.multi_id}" if own.multi_id else own.name: own
            for own in sorted(log.data_list, key=lambda own: (own.name, own.multi_id))
            if "timestamp" in own.data
        }
        if not self.exact:
            return
        if not self._data:
            raise ElsewiseError(f"{self.path} holds no samples. If it is cut off, copy it again.")
        # The format asks readers to go on, as the log of a crash ends so.
        if log.file_corruption:
            self._notes.append(f"{self.path} is damaged in places. What could be read is used.")
        elif watched.cut:
            self._notes.append(
                f"{self.path} is cut off in the middle of a message, as by a loss of power or a "
                "broken copy. It is read up to there."
            )

    @property
    def seconds(self) -> float:
        clocks = (own.data["timestamp"] for own in self._data.values())
        busiest = max(clocks, key=len, default=np.zeros(1)) / 1e6
        # Quantiles, so that one stale or damaged time does no harm.
        early, late = np.quantile(busiest, [0.05, 0.95])
        return float(late - early) / 0.9 / self._share

    @property
    def topics(self) -> list[Topic]:
        return [
            Topic(
                name,
                round(len(own.data["timestamp"]) / self._share),
                partial(self._measure, name),
                DIAGNOSTIC if PX4_DIAGNOSTIC.fullmatch(own.name) else None,
            )
            for name, own in self._data.items()
        ]

    def _measure(self, topic: str) -> tuple[int, str | None]:
        width = len(self._fields(topic))
        return width, None if width else NO_NUMBERS

    def _fields(self, topic: str) -> dict[str, str]:
        """Return the field behind each column."""
        found = {}
        for own in self._data[topic].field_data:
            path = re.sub(r"\[(\d+)\]", r".\1", own.field_name)
            column = f"{topic}.{path}"
            spare = own.type_str == "char" or any(map(PX4_BOOKKEEPING.fullmatch, path.split(".")))
            by_name = [name for name in self._asked if spare and "." in name]
            if not spare or is_asked(column, by_name):
                found[column] = own.field_name
        return found

    def streams(self, topics: Collection[str]) -> Iterator[Stream]:
        for topic in topics:
            data: dict[str, Any] = self._data[topic].data
            times = (data["timestamp"].astype(float) - self._start) / 1e6
            # A topic's last message from before the logging began is written too.
            kept = (times > -1) | (times.max() <= -1)
            with np.errstate(invalid="ignore"):
                columns = {
                    column: data[field][kept].astype(float)
                    for column, field in self._fields(topic).items()
                }
            yield Stream(topic, times[kept], np.full(kept.sum(), np.nan), columns)
