"""The places and angles of things in a video, as noisy sensors of a model's states."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.footage import Footage, Frame
from elsewise.core.observation import Observation, States, Stream
from elsewise.core.tracks import Tracks
from elsewise.observation.tracks.camera import Camera, Warp
from elsewise.observation.tracks.coordinates import Reduction, Table, in_pixels, in_units, near
from elsewise.observation.tracks.following import Follower
from elsewise.observation.tracks.labels import Relabelling, Run
from elsewise.observation.tracks.leftovers import Components, remainder
from elsewise.observation.tracks.overlay import imagined
from elsewise.observation.tracks.sprites import drawn
from elsewise.observation.tracks.tracker import Tracker
from elsewise.recordings import resized
from elsewise.training.progress import progress_bar


@dataclass(frozen=True, eq=False)
class TrackedThings(Observation):
    spec: Tracks
    layout: Layout
    tracker: Tracker
    reduction: Reduction
    rest: Components
    # Where held-out frames changed away from the tracks.
    leftover: UInt8[np.ndarray, "height width"]
    # The fitted clips' coordinates and components, by their identity. Points were given in those.
    known: Mapping[str, Table]
    # The same of the latest other clips, which one question may read twice.
    _latest: dict[str, Table] = field(default_factory=dict)

    def coordinates(self, recordings: Episodes) -> Table:
        found = {**self._latest, **self.known}
        with progress_bar() as progress:
            for count, footage in enumerate(recordings.footage):
                progress("tracks", count, len(recordings))
                if footage.identity not in found:
                    own = self.tracker.track(footage)
                    table = self._table(own.poses, self.tracker.origin(own))
                    found[footage.identity] = np.hstack(
                        [table, self.rest.along(self.tracker, footage, own)]
                    )
        self._latest.clear()
        self._latest.update({own.identity: found[own.identity] for own in recordings.footage})
        return np.vstack([found[own.identity] for own in recordings.footage])

    def states(self, recordings: Episodes, device: str = "auto") -> States:
        return self._states(self.coordinates(recordings))

    def _states(self, table: Table) -> States:
        more = table[:, len(self.reduction.constants) :]
        return np.hstack([self.reduction.states(table, self.spec.kept), more])

    def _table(self, poses: Run, origin: Warp) -> Table:
        places = self.tracker.places(poses, origin, self.spec.frame_size)
        return in_units(places, self.spec.metres, self.spec.frame_size[0])

    @cached_property
    def _settled(self) -> list[int]:
        return np.flatnonzero(self.reduction.reads.any(axis=0)).tolist()

    def settled(self, states: States) -> Table:
        """Return the coordinates that follow from the states."""
        return self.reduction.restored(states, self.spec.kept)[:, self._settled]

    def settled_readings(self, recordings: Episodes) -> Table:
        """Return the same as they were tracked."""
        angular, table = (
            np.array(self._settled, int) % 3 == 2,
            self.coordinates(recordings)[:, self._settled],
        )
        return np.where(angular, near(table, self.reduction.constants[self._settled]), table)

    @cached_property
    def scatter(self) -> Float[np.ndarray, " coordinate"]:
        """The standard deviation of their readings about that."""
        table = np.vstack([*self.known.values()])
        left = table[:, self._settled] - self.settled(self.reduction.states(table, self.spec.kept))
        return np.nanstd(
            np.where(np.array(self._settled, int) % 3 == 2, near(left, 0), left), axis=0
        )

    def stream(self) -> Stream:
        tracker, labels = self.tracker, list[Relabelling]()
        follower, camera = Follower(tracker.things, tracker.scene.plate), Camera(tracker.reference)

        def see(seen: np.ndarray) -> np.ndarray:
            frame = np.ascontiguousarray(resized(seen, tracker.reference.shape[:2]))
            warp = tracker.warp @ camera.see(frame) if tracker.stabilize else tracker.warp
            poses = follower.see(picture := tracker.scene.view(frame, warp))[None]
            if not labels and tracker.usual:
                labels.append(tracker.usual.best(poses, tracker.sprites))
            table = self._table(labels[0].of(poses), tracker.warp)
            if len(self.rest.axes):
                table = np.c_[table, self.rest.of(remainder(tracker, picture, poses[0]))[None]]
            return self._states(table)[0]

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
