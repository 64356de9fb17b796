"""The places and angles of things in a video, as noisy sensors of a model's states."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.footage import Footage, Frame
from elsewise.core.observation import Observation, States, Stream
from elsewise.core.tracks import Tracks
from elsewise.observation.tracks.camera import Camera, Warp
from elsewise.observation.tracks.coordinates import Reduction, in_pixels, in_units
from elsewise.observation.tracks.following import Follower
from elsewise.observation.tracks.labels import Relabelling, Run
from elsewise.observation.tracks.overlay import imagined
from elsewise.observation.tracks.sprites import drawn
from elsewise.observation.tracks.tracker import Tracked, Tracker
from elsewise.recordings import resized
from elsewise.training.progress import progress_bar


@dataclass(frozen=True, eq=False)
class TrackedThings(Observation):
    spec: Tracks
    layout: Layout
    tracker: Tracker
    reduction: Reduction
    # Where held-out frames changed away from the tracks.
    leftover: UInt8[np.ndarray, "height width"]
    # The states of the fitted clips, by their identity. Points were given in those alone.
    known: Mapping[str, Float[np.ndarray, "row state"]]

    def states(self, recordings: Episodes, device: str = "auto") -> States:
        found = []
        with progress_bar() as progress:
            for count, footage in enumerate(recordings.footage):
                progress("tracks", count, len(recordings))
                known = self.known.get(footage.identity)
                found.append(self.of(self.tracker.track(footage)) if known is None else known)
        return np.vstack(found)

    def of(self, tracked: Tracked) -> States:
        return self._states(tracked.poses, tracked.warps[0] if tracked.scene else self.tracker.warp)

    def _states(self, poses: Run, origin: Warp) -> States:
        places = self.tracker.places(poses, origin, self.spec.frame_size)
        table = in_units(places, self.spec.metres, self.spec.frame_size[0])
        return self.reduction.states(table, self.spec.kept)

    def stream(self) -> Stream:
        tracker, labels = self.tracker, list[Relabelling]()
        follower, camera = Follower(tracker.things, tracker.scene.plate), Camera(tracker.reference)

        def see(seen: np.ndarray) -> np.ndarray:
            frame = np.ascontiguousarray(resized(seen, tracker.reference.shape[:2]))
            warp = tracker.warp @ camera.see(frame) if tracker.stabilize else tracker.warp
            poses = follower.see(tracker.scene.view(frame, warp))[None]
            if not labels and tracker.usual:
                labels.append(tracker.usual.best(poses, tracker.sprites))
            return self._states(labels[0].of(poses), tracker.warp)[0]

        return see

    @property
    def draws(self) -> bool:
        return True

    def _poses(self, states: States, origin: Warp) -> Run:
        size = self.spec.frame_size
        table = self.reduction.restored(states, self.spec.kept)
        return self.tracker.poses(in_pixels(table, self.spec.metres, size[0]), origin, size)

    def render(self, states: States, scene: Frame | None = None) -> Iterator[Frame]:
        tracker = self.tracker
        size, back = tracker.reference.shape[1::-1], np.linalg.inv(tracker.warp)
        for poses in self._poses(states, tracker.warp):
            picture = drawn(tracker.scene.background, zip(tracker.sprites, poses, strict=True))
            yield cv2.warpPerspective(cv2.convertScaleAbs(picture), back, size)

    def over(self, footage: Footage, first: int, states: States) -> Iterator[Frame]:
        """Draw the things as the states have them, on a clip's frames from step `first` on."""
        clip, same = self.tracker.open(footage)
        poses = self._poses(states, self.tracker.warp if same else clip.warps[0])
        return imagined(clip, first, self.tracker.sprites, poses)
