"""What a report shows of tracks: each thing, and the motion that none of them covers."""

from typing import Any

import cv2
import numpy as np
from PIL import Image

from elsewise.core.observation import Observation
from elsewise.core.tracks import coordinate_names
from elsewise.observation.tracks.observation import TrackedThings
from elsewise.report.templates import photo, tinted

_WIDTH, _SIDE = 440, 72


def track_section(observation: Observation) -> dict[str, Any]:
    assert isinstance(observation, TrackedThings)
    tracker, spec, things = observation.tracker, observation.spec, []
    names = coordinate_names(spec.things)
    for k, (name, sprite) in enumerate(zip(spec.things, tracker.sprites, strict=True)):
        cut = Image.fromarray(cv2.convertScaleAbs(sprite.rgba * np.array([1, 1, 1, 255])))
        zoom = _SIDE / max(cut.size)
        cut = cut.resize((max(1, round(cut.width * zoom)), max(1, round(cut.height * zoom))))
        states = [names[own] for own in spec.kept if own // 3 == k]
        things.append({"name": name, "picture": photo(cut), "states": states})
    left = tinted(tracker.scene.background, observation.leftover / 255)
    pictures = (
        Image.fromarray(own.astype(np.uint8)).resize(
            (_WIDTH, max(1, _WIDTH * len(own) // own.shape[1]))
        )
        for own in (tracker.reference, left)
    )
    return {"things": things, "pictures": [photo(own, "jpeg") for own in pictures]}
