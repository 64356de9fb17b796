"""One picture, given as a file, an array, or the video that begins with it."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Frame
from elsewise.recordings.reading import read
from elsewise.recordings.video.decoding import VIDEO_SUFFIXES
from elsewise.recordings.video.pictures import holds_frames, picture_array, picture_files


def first_frame(source: Any, flag: str) -> tuple[str, Frame]:
    """Return what messages should call the picture, and its pixels."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.suffix.lower() in VIDEO_SUFFIXES:
            footage = read(path).footage[0]
            return str(path), next(footage.frames(footage.size))
        pictures = picture_files([path], str(path))
    elif (
        isinstance(source, np.ndarray) and source.ndim == 3 and holds_frames(frames := source[None])
    ):
        pictures = picture_array(frames, f"The {flag} picture")
    else:
        raise ElsewiseError(
            f"{flag} takes a picture or video file, or an array of uint8 shaped (height, width, 3)."
        )
    return pictures.name, next(pictures.read(np.zeros(1, int), pictures.size))
