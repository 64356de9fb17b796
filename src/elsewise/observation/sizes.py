"""The size that frames are brought to."""

from collections import Counter

from elsewise.core.episodes import Episodes
from elsewise.core.footage import Size, fitted_size

_MOST_CAMERAS = 3


def usual_size(episodes: Episodes) -> Size:
    return Counter(footage.size for footage in episodes.footage).most_common(1)[0][0]


def frame_size(episodes: Episodes, side: int, multiple: int = 2) -> Size:
    """Return the footage's usual shape, with about `side` squared pixels for each camera."""
    cameras = min(max(1, len(episodes.layout.cameras)), _MOST_CAMERAS)
    return fitted_size(usual_size(episodes), cameras * side**2, multiple)
