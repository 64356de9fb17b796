"""A ROS message type: its definition, and what kind of thing it carries."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from elsewise.recordings.robots.logs.px4 import PX4_DIAGNOSTIC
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
