"""A model's states from one observation at a time, as `encode` would give them."""

from collections import deque
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from elsewise.core.episodes import Episodes
from elsewise.core.keypoints import PRESENCE
from elsewise.model.perceiver import Perceiver
from elsewise.observation.learned.channels import Channels
from elsewise.recordings import resized

if TYPE_CHECKING:
    from elsewise.model.restager import Restager

# A state may be the rate of what is itself read from a change.
_ROWS = 3


class Watcher:
    """Follows one episode. An observation is a frame, or the row of channels."""

    def __init__(self, perceiver: "Perceiver | Restager") -> None:
        self.perceiver = perceiver
        self.frames: list[np.ndarray] = []
        self.rows: deque[np.ndarray] = deque(maxlen=_ROWS)

    def see(self, observation: np.ndarray) -> Float[np.ndarray, " state"]:
        perceiver = self.perceiver
        if not isinstance(perceiver, Perceiver):
            return self._follow(perceiver, observation)
        if perceiver.perception.backbone is None:
            self.rows.append(observation)
            count = len(self.rows)
            bounds, paused = np.array([0, count]), np.zeros(count, dtype=bool)
            others = np.zeros((count, len(perceiver.source.columns) - len(observation)))
            values = np.hstack([np.stack(self.rows), others])
            return perceiver.encode(Episodes(perceiver.source, values, ("",), bounds, paused))[-1]
        backbone = perceiver.backbone
        frame, needed = resized(observation, backbone.size), 1 + backbone.looks_back
        self.frames = [*(self.frames or [frame] * needed), frame][-needed:]
        self.rows.append(backbone.features(np.stack(self.frames))[-1])
        starts = np.arange(len(self.rows)) == 0
        return perceiver.encoder.encode(Channels(np.stack(self.rows)), starts)[-1]

    def _follow(self, restager: "Restager", frame: np.ndarray) -> Float[np.ndarray, " state"]:
        before = self.rows[-1] if self.rows else None
        [points] = restager.track([frame], before)
        if before is not None:
            # An absent keypoint waits where it was last seen.
            presence = points[:, PRESENCE].copy()
            points = np.where(presence[:, None] >= 0.5, points, before)
            points[:, PRESENCE] = presence
        self.rows.append(points)
        return restager.keypoints.as_states(points[None])[0]
