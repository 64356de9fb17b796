"""From frames to keypoints, on to the keypoints that follow, and back to frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Frame, Frames
from elsewise.core.keypoints import Keypoints
from elsewise.dynamics.objects.network import RECENT, Cody
from elsewise.dynamics.objects.runs import Runs, as_recent
from elsewise.dynamics.objects.static import StaticObjectClassifier
from elsewise.fitted.manifest import NO_DYNAMICS
from elsewise.inference.confounders import infer_confounders
from elsewise.observation.keypoints.compositing import Compositor
from elsewise.observation.keypoints.network import DeRenderer, Pictures
from elsewise.observation.keypoints.tracking import Track, follow
from elsewise.storage.folder import Arrays
from elsewise.training.loop import seeded
from elsewise.training.networks import load_weights
from elsewise.training.progress import Progress, progress_bar
from elsewise.training.threads import one_thread

Confounders = Float[np.ndarray, "clip keypoint number"]
Controls = Float[np.ndarray, "clip time control"]

# Frames are drawn about this many pixels at a time.
_BATCH_PIXELS = 500_000


@dataclass(frozen=True, eq=False)
class Restager:
    keypoints: Keypoints
    # Of the keypoints as states, the controls and the auxiliaries.
    layout: Layout
    arrays: Arrays

    @property
    def source(self) -> Layout:
        return self.keypoints.source

    @property
    def steady(self) -> int:
        """How many of each keypoint's confounders are learned. Its launch follows them."""
        return self.keypoints.recipe.confounders

    @property
    def predicts(self) -> bool:
        return self.keypoints.outcomes is not None

    @cached_property
    def derenderer(self) -> DeRenderer:
        with seeded(0):
            network = DeRenderer(self.keypoints.size, self.keypoints.kinds, self.keypoints.recipe)
        return load_weights(network, "derenderer", self.arrays)

    @cached_property
    def cody(self) -> Cody:
        return self.stored_cody("cody")

    @cached_property
    def rest(self) -> StaticObjectClassifier:
        with seeded(0):
            network = StaticObjectClassifier(self.keypoints.kind_of)
        return load_weights(network, "rest", self.arrays)

    def stored_cody(self, part: str) -> Cody:
        if not self.predicts:
            raise ElsewiseError(NO_DYNAMICS)
        with seeded(0):
            network = Cody(self.keypoints.kind_of, len(self.layout.controls), self.keypoints.recipe)
        return load_weights(network, part, self.arrays)

    def encode(self, recordings: Episodes, progress: Progress | None = None) -> np.ndarray:
        """Return each row's keypoints as states. Twins give their like objects the same names."""
        from elsewise.recordings import twins

        if progress is None:
            with progress_bar() as shown:
                return self.encode(recordings, shown)
        observed = {other: one for one, other in twins(recordings.ids)}
        tracks: dict[int, Track] = {}
        for episode in sorted(range(len(recordings)), key=observed.__contains__):
            frames = recordings.footage[episode].frames(self.keypoints.size)
            before = tracks[observed[episode]][0] if episode in observed else None
            tracks[episode] = follow(self.derenderer, frames, before)
            progress("following keypoints", len(tracks), len(recordings))
        return self.keypoints.as_states(np.concatenate([tracks[k] for k in sorted(tracks)]))

    def as_states(self, recordings: Episodes, states: np.ndarray) -> Episodes:
        values = np.hstack([states, recordings.values[:, len(recordings.layout.states) :]])
        return replace(recordings, layout=self.layout, values=values, footage=())

    def track(self, frames: Iterable[Frame], before: np.ndarray | None = None) -> Track:
        return follow(self.derenderer, map(self.shrunk, frames), before)

    def confounders(self, tracks: Sequence[Track], controls: Controls | None = None) -> Confounders:
        """`controls` are standardised, and at their mean if not given."""
        points, bounds = (
            torch.as_tensor(np.concatenate(tracks)).float(),
            np.cumsum([0, *map(len, tracks)]),
        )
        spans = np.stack([bounds[:-1], bounds[1:]], axis=1)
        runs = Runs.of(points, self._controls(controls, 1, len(points)).flatten(0, 1), spans, ())
        with one_thread():
            return infer_confounders(
                self.cody, runs, spans, self.keypoints.recipe.longest_run
            ).numpy()

    def predict(
        self,
        confounders: Confounders,
        starts: Float[np.ndarray, "clip keypoint number"],
        steps: int,
        guides: Sequence[Track] | None = None,
        controls: Controls | None = None,
    ) -> Float[np.ndarray, "clip step keypoint number"]:
        """Row 0 is the start. `guides` are the observed runs, which what is undisturbed follows."""
        network, points = self.cody, torch.as_tensor(starts).float()
        if steps < 2:
            return points[:, None].numpy()
        steady, launch = torch.as_tensor(confounders).float().split([self.steady, 2], dim=2)
        released, guide = points.new_full((len(points),), bool(self.keypoints.paired)), None
        with one_thread():
            if guides is not None:
                rows = np.arange(-1, steps)
                known = np.stack([rows < len(own) for own in guides])
                guide = network.guide(_stacked(guides, rows), torch.as_tensor(known).float())
            carry = network.encode(points, as_recent(launch, points), released)
            run = network.run(
                carry, steady, self._controls(controls, len(points), steps)[:, :-1], guide
            )
            if guides is not None and self.keypoints.paired:
                usual = np.arange(int(self.rest.length))
                run = self.rest.hold(run, points, _stacked(guides, usual))
        return torch.cat([points[:, None], run], dim=1).numpy()

    def continued(self, seen: Track, steps: int, controls: Controls | None = None) -> Track:
        """Return the rows that were `seen`, and then predicted ones, `steps` in all."""
        network, given = self.cody, self._controls(controls, 1, steps)
        confounders = self.confounders([seen], given[:, : len(seen)].numpy())
        recent = torch.as_tensor(seen[None, -RECENT - 1 :]).float()
        with one_thread():
            carry = network.encode(recent[:, -1], network.steps(recent), torch.zeros(1))
            steady = torch.as_tensor(confounders[..., : self.steady])
            rest = network.run(carry, steady, given[:, len(seen) - 1 : -1])
        return np.concatenate([seen, rest[0].numpy()])

    def render(self, points: Track, source: Frame) -> Frames:
        return np.stack([*self.frames(points, source)])

    def frames(self, points: Track, source: Frame | None = None) -> Iterator[Frame]:
        """Draw keypoints in the scene of `source`, at its size, or else in the empty scene."""
        if source is None:
            source = _as_frames(self.derenderer.scene[None])[0]
        stage = Compositor(self.derenderer, source, self.shrunk(source))
        for batch in (
            torch.as_tensor(points).float().split(1 + _BATCH_PIXELS // source[..., 0].size)
        ):
            yield from _as_frames(stage.draw(batch))

    def shrunk(self, frame: Frame) -> Frame:
        """Bring a frame to the size that the networks see."""
        from elsewise.recordings import resized

        return resized(frame, self.keypoints.size)

    def _controls(self, given: Controls | None, clips: int, rows: int) -> Tensor:
        if given is None:
            return torch.zeros(clips, rows, len(self.layout.controls))
        return torch.as_tensor(given).float().nan_to_num()


def _stacked(tracks: Sequence[Track], rows: np.ndarray) -> Tensor:
    """Take these rows of each track. Its first and last stand in for those that it lacks."""
    return torch.as_tensor(np.stack([own[rows.clip(0, len(own) - 1)] for own in tracks])).float()


def _as_frames(pictures: Pictures) -> Frames:
    return (255 * pictures).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().numpy()
