"""Which of a LeRobot data set's features are states, and which cameras see depth."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from elsewise.recordings.robots.runs import under

_BOOKKEEPING = re.compile(
    r"(next|(complementary_)?info|prediction|language_(persistent|events))(\..*)?"
    r"|(.*[._])?annotations?([._].*)?|is_(first|last|terminal)(\.0)?|.*_is_pad(\.\d+)?"
    r"|((\w+_)?index|task|reward|done|success|discount|terminated|truncated)(\.\d+)?"
    r"|observation\.(language|subtask)\..*|.*interven(tion|ed|ing|e)s?([._].*)?",
    re.IGNORECASE,
)


def find_extras(cells: pl.DataFrame) -> tuple[str, ...]:
    """Return the columns that describe the recording rather than the robot.

    LeRobot's policies take only `observation.*` as input. Where a data set keeps to that, its other
    features are states only if they are measurements, and not flags, counts or codes.
    """
    named = [own for own in cells.columns if _BOOKKEEPING.fullmatch(own)]
    observed = set(under(["observation"], cells.columns)) - set(named)
    known = {*observed, *under(["action", "actions"], cells.columns), "timestamp"}
    return tuple(
        column.name
        for column in cells
        if column.name in named or (observed and column.name not in known and _is_label(column))
    )


def _is_label(column: pl.Series) -> bool:
    return not column.dtype.is_float() or bool(((column == 0) | (column == 1)).all())


def is_depth(camera: str, feature: Mapping[str, Any]) -> bool:
    """Go by the name too: older releases wrote `false` for every video."""
    marks = (feature.get(key) for key in ("info", "video_info"))
    marked = any(
        own.get("is_depth_map") or own.get("video.is_depth_map")
        for own in marks
        if isinstance(own, dict)
    )
    words = set(re.findall("[a-z]+", camera.casefold()))
    return marked or bool(words & {"depth", "depths"} and not words & {"rgb", "color", "colour"})
