"""Spreads the numbers in a ROS message out as named columns."""

import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any

from elsewise.core.limits import MAX_VARIABLES
from elsewise.recordings.robots.logs.px4 import PX4_BOOKKEEPING, PX4_DIAGNOSTIC
from elsewise.recordings.robots.logs.topics import DIAGNOSTIC, IMAGES, SCANS

_KINDS = {
    IMAGES: r"sensor_msgs/msg/(Compressed)?Image",
    SCANS: r"sensor_msgs/msg/(PointCloud2?|(MultiEcho)?LaserScan)|(octo)?map_msgs/.*"
    r"|nav_msgs/msg/(OccupancyGrid|GridCells|Path)|theora_image_transport/.*",
    DIAGNOSTIC: r"(rosgraph|diagnostic|action|actionlib|visualization|statistics|lifecycle)_msgs/.*"
    r"|(rcl|rosbag2)_interfaces/.*|(dynamic_reconfigure|bond)/.*|.*/srv/.*"
    r"|sensor_msgs/msg/(CameraInfo|TimeReference)|nav_msgs/msg/MapMetaData",
}
_NAME = re.compile(r"[A-Za-z]\w*(/[A-Za-z]\w*)*", re.ASCII)
_TIME = "builtin_interfaces/msg/Time"
_BOOKKEEPING_TYPES = re.compile(
    r"builtin_interfaces/.*|std_msgs/msg/(Header|MultiArrayLayout)|sensor_msgs/msg/NavSatStatus"
    r"|unique_identifier_msgs/.*"
)
_BOOKKEEPING = re.compile(
    r"seq|sequence(_number)?|(.*_)?(time)?stamp(_.*)?|.*covariance.*|(padding|reserved)_?\d*"
    r"|structure_needs_at_least_one_member"
)
_LABELS = re.compile(r"(.*_)?names?")
# As REP 103 and the messages' own comments lay down.
_UNITS = {
    ("Imu", "angular_velocity"): "rad/s",
    ("Imu", "linear_acceleration"): "m/s^2",
    ("Twist", "linear"): "m/s",
    ("Twist", "angular"): "rad/s",
    ("Accel", "linear"): "m/s^2",
    ("Accel", "angular"): "rad/s^2",
    ("Pose", "position"): "m",
    ("Transform", "translation"): "m",
    ("Wrench", "force"): "N",
    ("Wrench", "torque"): "N m",
    ("MagneticField", "magnetic_field"): "T",
}
# For each array in a message: its entries' names or their number, and the entries' own forms.
Form = tuple[tuple[tuple[str, ...] | int, tuple[Any, ...]], ...]


def kind_of(topic: str, msgtype: str) -> str | None:
    """Return why a type is not read unasked, if its name says so."""
    if msgtype.startswith("px4_msgs/") and PX4_DIAGNOSTIC.fullmatch(topic.rpartition("/")[2]):
        return DIAGNOSTIC
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, msgtype)), None)


@lru_cache(maxsize=256)
def typestore(msgtype: str, definition: str, idl: bool) -> Any:
    """Return a store that can decode one type, or None if the type is unknown.

    Each type has its own, as a bag may hold two versions of one.
    """
    from rosbags.typesys import (
        Stores,
        TypesysError,
        get_types_from_idl,
        get_types_from_msg,
        get_typestore,
    )

    # Humble is the last release whose bags hold no definitions.
    store = get_typestore(Stores.EMPTY if definition else Stores.ROS2_HUMBLE)
    try:
        if definition:
            parts = re.split(r"(?m)^=+\nIDL: .*\n", definition) if idl else [definition]
            parse: Callable[[str], Any] = (
                get_types_from_idl if idl else lambda text: get_types_from_msg(text, msgtype)
            )
            types = {key: own for part in parts if part for key, own in parse(part).items()}
            # rosbags turns definitions into Python source. Only plain names may get there.
            bare: dict[str, Any] = {key: ([], fields) for key, (_, fields) in types.items()}
            names = [*bare, *(name for _, fields in bare.values() for name, _ in fields)]
            if not all(map(_NAME.fullmatch, names)):
                return None
            store.register(bare)
        store.get_msgdef(msgtype)
    except (TypesysError, LookupError, AssertionError, RecursionError, SyntaxError):
        return None
    return store


@dataclass(frozen=True)
class _Array:
    path: str
    get: Callable[[Any], Any]
    # Gives the names that run alongside it, as `name` does in a JointState.
    labels: Callable[[Any], Sequence[str]] | None
    # Of its entries, unless these are numbers.
    fields: "Fields | None"


class Fields:
    """The measurements in one type. Bookkeeping is skipped unless it is `wanted` by name."""

    def __init__(self, store: Any, msgtype: str, wanted: Callable[[str], bool]) -> None:
        self._store, self._wanted = store, wanted
        self._scalars: dict[str, str] = {}
        self._arrays: list[_Array] = []
        self._stamp: Callable[[Any], int] | None = None
        self.own_name: Callable[[Any], str] | None = None
        self._add(msgtype, "", None, "")
        # With two more names, it gives a tuple however few the fields are.
        self._get = attrgetter(*self._scalars, "__class__", "__class__")

    def _add(self, msgtype: str, prefix: str, labels: Any, unit: str) -> None:
        fields = self._store.get_msgdef(msgtype).fields
        package, *_, short = msgtype.split("/")
        px4, standard = package == "px4_msgs", package in ("geometry_msgs", "sensor_msgs")
        parsed = [(name, *_parsed(description)) for name, description in fields]
        for name, kind, many in parsed:
            if kind == "string" and many and _LABELS.fullmatch(name):
                labels = attrgetter(prefix + name)
                break
        for name, kind, many in parsed:
            path = prefix + name
            if not prefix and not many:
                self._note_key(name, kind, px4)
            spare = _BOOKKEEPING.fullmatch(name) or (px4 and PX4_BOOKKEEPING.fullmatch(name))
            if kind in ("string", "wstring") or _BOOKKEEPING_TYPES.fullmatch(kind):
                continue
            if spare and not self._wanted(name):
                continue
            if many:
                inner = Fields(self._store, kind, self._wanted) if "/" in kind else None
                self._arrays.append(_Array(path, attrgetter(path), labels, inner))
            elif "/" in kind:
                self._add(kind, f"{path}.", labels, _UNITS.get((short, name), "") * standard)
            else:
                self._scalars[path] = unit

    def _note_key(self, name: str, kind: str, px4: bool) -> None:
        if kind == "std_msgs/msg/Header" or (kind == _TIME and name in ("stamp", "timestamp")):
            get = attrgetter(name if kind == _TIME else f"{name}.stamp")
            self._stamp = self._stamp or (lambda message: _nanoseconds(get(message)))
        elif px4 and name == "timestamp":
            self._stamp = lambda message: 1000 * message.timestamp
        elif kind == "string" and _LABELS.fullmatch(name):
            self.own_name = attrgetter(name)

    def stamp(self, message: Any) -> int:
        """Return the sender's time in nanoseconds, or 0."""
        return self._stamp(message) if self._stamp else 0

    def spread(self, message: Any, values: array, labels: Sequence[str] = ()) -> Form:
        """Append a message's numbers to `values`, and return what is needed to name them."""
        values.extend(self._get(message)[:-2])
        form: list[Any] = []
        for own in self._arrays:
            entries, names = own.get(message), own.labels(message) if own.labels else labels
            if len(entries) > MAX_VARIABLES:
                form.append((MAX_VARIABLES + 1, ()))
                continue
            inner: tuple[Form, ...] = ()
            if own.fields is None:
                values.extend(entries.tolist())
            else:
                inner = tuple(own.fields.spread(entry, values, names) for entry in entries)
                if own.fields.own_name:
                    names = list(map(own.fields.own_name, entries))
            named = len(entries) == len(names) == len(set(names)) and all(names)
            form.append((tuple(names) if named else len(entries), inner))
        return tuple(form)

    def columns(self, form: Form) -> Iterator[tuple[str, str]]:
        """Yield the name and unit of each number in messages of one form."""
        yield from self._scalars.items()
        for own, (entries, inner) in zip(self._arrays, form, strict=True):
            if isinstance(entries, int) and entries > MAX_VARIABLES:
                continue
            for k, key in enumerate(range(entries) if isinstance(entries, int) else entries):
                parts = own.fields.columns(inner[k]) if own.fields else [("", "")]
                yield from (
                    (f"{own.path}.{key}{'.' * bool(part)}{part}", unit) for part, unit in parts
                )


def longest_array(form: Form) -> int:
    """Return the most entries that any array without names has."""
    lengths = [entries for entries, _ in form if isinstance(entries, int)]
    return max([0, *lengths, *(longest_array(own) for _, inner in form for own in inner)])


def _parsed(description: Any) -> tuple[str, bool]:
    """Return the type of a field or of its entries, and whether it is an array."""
    node, detail = description
    if node.name in ("ARRAY", "SEQUENCE"):
        return _parsed(detail[0])[0], True
    return detail if node.name == "NAME" else detail[0], False


def _nanoseconds(time: Any) -> int:
    return time.sec * 10**9 + time.nanosec
