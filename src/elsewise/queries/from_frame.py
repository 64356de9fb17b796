"""The video what-if: one run is observed, its first frame changed, and the outcome predicted."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
import torch

from elsewise.core.dynamics import FAR
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.footage import Footage, Frame
from elsewise.core.intervention import Intervention
from elsewise.core.keypoints import LEAST_OBSERVED, PRESENCE
from elsewise.core.limits import MAX_RESTAGED_FRAMES
from elsewise.core.system import System
from elsewise.observation.keypoints.compositing import camera_drifts, other_scene, strangers
from elsewise.observation.keypoints.observation import KeypointObservation
from elsewise.queries.caveats import cause_outside_range
from elsewise.queries.keypoint_runs import KeypointPredictor
from elsewise.queries.request import require_steps
from elsewise.recordings import first_frame
from elsewise.results.results import Outcome
from elsewise.results.video import VideoAnswer

_JUDGED_FRAMES = 24


class FrameWhatIf:
    """A question about one episode of `recordings`. The others may lend parameters."""

    def __init__(self, system: System, recordings: Episodes, label: str | None) -> None:
        self.predictor = KeypointPredictor.of(system)
        assert isinstance(system.observation, KeypointObservation) and system.hidden
        self.observation, self.hidden = system.observation, system.hidden
        self.recordings, self.units = recordings, self.predictor.dynamics.units
        if label is None and len(recordings) > 1:
            raise ElsewiseError(
                f"`start` changes one run, and these recordings hold {len(recordings)}. "
                f"Give one video, or pick one with `episode`, such as '{recordings.ids[0]}'."
            )
        self.episode = 0 if label is None else recordings.position_of(label, "`episode`")

    def answer(
        self, start: Any, steps: int | None, do: Sequence[Intervention], tested: int
    ) -> Outcome:
        """`tested` is the number of frames that the fit measured such answers over."""
        footage = self.recordings.footage[self.episode]
        steps = self._checked(len(footage) if steps is None else steps, footage)
        name, picture = _first_frame(start, footage)
        warnings = [*self.recordings.warnings, *self._check_scene(footage, name, picture)]
        observed, controls, confounders = self._observe(self.episode)
        points = self.observation.track([picture], observed[0])
        there, was = points[0, :, PRESENCE] > 0, observed[:, :, PRESENCE].max(axis=0) > 0
        if not there.any():
            raise ElsewiseError(f"{name} shows none of the objects that the model follows.")
        if new := np.flatnonzero(there & ~was).tolist():
            warnings.append(
                f"{footage.name} never shows the object of keypoint {listing(map(str, new))}, so "
                "it starts at rest and nothing is known of its hidden properties."
            )
        if steps > 1.5 * tested:
            warnings.append(f"The model was tested on {tested} frames, not on later ones.")
        held = controls[np.arange(steps).clip(max=len(controls) - 1)]
        (track,) = self.predictor.predict(confounders, points, steps, [observed], held[None])
        if do:
            # A guide would hold the objects to their old parameters. So, as in `replay`, the effect
            # is the difference of two runs that take the same path through the arithmetic.
            (changed,), (unchanged,) = (
                self.predictor.predict(
                    self._changed(confounders, own, warnings), points, steps, None, held[None]
                )
                for own in (do, ())
            )
            track = track + (changed - unchanged)
            track[..., PRESENCE:] = track[..., PRESENCE:].clip(0, 1)
        names = self.observation.layout.controls
        return Outcome(
            self._table(track, observed),
            tuple(warnings),
            (f"The controls are held as recorded: {listing(names)}.",) if names else (),
            _video=VideoAnswer(self.observation, picture),
        )

    def _checked(self, steps: Any, footage: Footage) -> int:
        require_steps(steps, MAX_RESTAGED_FRAMES, " with `start`")
        if len(footage) < LEAST_OBSERVED:
            raise ElsewiseError(
                f"{footage.name} has too few frames to show how things move: {len(footage)}. "
                f"Give a video of {LEAST_OBSERVED} or more."
            )
        return int(steps)

    def _check_scene(self, footage: Footage, name: str, picture: Frame) -> list[str]:
        network, size = self.observation.network, self.observation.spec.size
        stride = -(-len(footage) // _JUDGED_FRAMES)
        frames = np.stack([*islice(footage.frames(size), 0, None, stride)])
        start = self.observation.shrunk(picture)
        if camera_drifts(network, frames):
            raise ElsewiseError(
                f"The camera moves in {footage.name}, or much else does that is no object of this "
                "model. Keypoints need a fixed camera: use a tripod, or stabilise the video."
            )
        if other_scene(network, start, frames[0]):
            raise ElsewiseError(
                f"{name} shows another scene than {footage.name}. Take it from the same camera "
                "position, with only the objects changed."
            )
        warnings = []
        if other_scene(network, frames[0]):
            warnings.append(
                f"{footage.name} shows another scene than the model was fitted on, so the answer "
                "may mean little. Fine-tune on such videos with fit `init`."
            )
        if strangers(network, start, frames[0]):
            warnings.append(f"{name} shows something new that no keypoint follows. It stays still.")
        return warnings

    def _observe(self, episode: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return an episode's keypoints, standardised controls and confounders."""
        observation, scaling = self.observation, self.units.scaling
        track = observation.track(self.recordings.footage[episode].frames(observation.spec.size))
        recorded = self.recordings.variables[self.recordings.rows(episode)]
        controls = (recorded - scaling.centre[scaling.n_states :]) / scaling.scale[
            scaling.n_states :
        ]
        return track, controls, self.predictor.confounders([track], controls[None])

    def _changed(
        self, confounders: np.ndarray, do: Sequence[Intervention], warnings: list[str]
    ) -> np.ndarray:
        hidden = self.hidden
        parameters = self.units.parameters(torch.as_tensor(confounders)).numpy()
        for change in do:
            if change.variable not in hidden.names or (change.first, change.stop) != (None, None):
                raise ElsewiseError(
                    "With `start`, `do` changes a parameter for the whole run, as in "
                    "parameter_0=1. To change a state or a control, use `from_`."
                )
            own = hidden.names.index(change.variable)
            if change.lender is None:
                parameters[:, own] = change.apply(parameters[:, own])
            else:
                lent = self._observe(self.recordings.position_of(change.lender, "`do`"))[2]
                parameters[:, own] = self.units.parameters(torch.as_tensor(lent))[:, own]
            warnings += cause_outside_range(hidden.causes[own], parameters[0, own], 0)
        return self.units.confounders(torch.as_tensor(parameters.clip(-FAR, FAR))).numpy()

    def _table(self, track: np.ndarray, observed: np.ndarray) -> pl.DataFrame:
        names, keypoints = self.observation.layout.states, self.observation.spec
        recorded = np.full((len(track), len(names)), np.nan)
        recorded[: len(observed)] = keypoints.as_states(observed[: len(track)])
        columns = {
            "episode": self.recordings.ids[self.episode],
            "step": np.arange(len(track)).repeat(len(names)),
            "variable": names * len(track),
            "mean": keypoints.as_states(track).ravel(),
            "recorded": recorded.ravel(),
        }
        return pl.DataFrame(columns, nan_to_null=True)


def _first_frame(start: Any, like: Footage) -> tuple[str, Frame]:
    """Return the name and the pixels of a picture, or of a video's first frame."""
    name, picture = first_frame(start, "`start`")
    if picture.shape[:2] != like.size:
        raise ElsewiseError(
            f"{name} is {picture.shape[1]} x {picture.shape[0]} pixels, and {like.name} is "
            f"{like.size[1]} x {like.size[0]}. Give a start of the video's size."
        )
    return name, picture
