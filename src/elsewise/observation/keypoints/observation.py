"""States that are the keypoints of objects."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.footage import Frame, Frames
from elsewise.core.keypoints import PRESENCE, Keypoints
from elsewise.core.observation import Observation, States, Stream
from elsewise.observation.keypoints.compositing import Compositor
from elsewise.observation.keypoints.network import DeRenderer, Pictures, Track, follow
from elsewise.recordings import resized
from elsewise.training.progress import progress_bar

# Frames are drawn about this many pixels at a time.
_BATCH_PIXELS = 500_000


@dataclass(frozen=True, eq=False)
class KeypointObservation(Observation):
    spec: Keypoints
    layout: Layout
    network: DeRenderer

    def states(self, recordings: Episodes, device: str = "auto") -> States:
        """The two runs of a pair give their like objects the same names."""
        observed = {changed: one for one, changed in recordings.pairs}
        tracks: dict[int, Track] = {}
        with progress_bar() as progress:
            for episode in sorted(range(len(recordings)), key=observed.__contains__):
                frames = recordings.footage[episode].frames(self.spec.size)
                before = tracks[observed[episode]][0] if episode in observed else None
                tracks[episode] = follow(self.network, frames, before)
                progress("following keypoints", len(tracks), len(recordings))
        return self.spec.as_states(np.concatenate([tracks[k] for k in sorted(tracks)]))

    def stream(self) -> Stream:
        before = None

        def see(frame: np.ndarray) -> np.ndarray:
            nonlocal before
            [points] = self.track([frame], before)
            if before is not None:
                # An absent keypoint waits where it was last seen.
                presence = points[:, PRESENCE].copy()
                points = np.where(presence[:, None] >= 0.5, points, before)
                points[:, PRESENCE] = presence
            before = points
            return self.spec.as_states(points[None])[0]

        return see

    @property
    def draws(self) -> bool:
        return True

    def render(self, states: States, scene: Frame | None = None) -> Iterator[Frame]:
        return self._frames(self.spec.as_points(states), scene)

    def track(self, frames: Iterable[Frame], before: np.ndarray | None = None) -> Track:
        return follow(self.network, map(self.shrunk, frames), before)

    def draw(self, points: Track, scene: Frame) -> Frames:
        return np.stack([*self._frames(points, scene)])

    def shrunk(self, frame: Frame) -> Frame:
        """Bring a frame to the size that the network sees."""
        return resized(frame, self.spec.size)

    def _frames(self, points: Track, scene: Frame | None) -> Iterator[Frame]:
        """Draw keypoints in `scene`, at its size, or else in the empty one."""
        if scene is None:
            scene = _as_frames(self.network.scene[None])[0]
        compositor = Compositor(self.network, scene, self.shrunk(scene))
        for batch in torch.as_tensor(points).float().split(1 + _BATCH_PIXELS // scene[..., 0].size):
            yield from _as_frames(compositor.draw(batch))


def _as_frames(pictures: Pictures) -> Frames:
    return (255 * pictures).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().numpy()
