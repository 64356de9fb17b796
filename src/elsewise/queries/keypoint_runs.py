"""Runs of keypoints from a first frame, or from a run's first part, as CoDy was trained on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.keypoints import RECENT
from elsewise.core.system import System
from elsewise.dynamics.objects.model import ObjectDynamics
from elsewise.dynamics.objects.runs import Runs, as_recent
from elsewise.dynamics.objects.static import at_rest
from elsewise.inference.confounders import infer_confounders
from elsewise.observation.keypoints.network import Track
from elsewise.training.devices import one_thread

Confounders = Float[np.ndarray, "clip keypoint number"]
Controls = Float[np.ndarray, "clip time control"]


@dataclass(frozen=True, eq=False)
class KeypointPredictor:
    dynamics: ObjectDynamics

    @classmethod
    def of(cls, system: System) -> "KeypointPredictor":
        assert isinstance(system.dynamics, ObjectDynamics)
        return cls(system.dynamics)

    @property
    def steady(self) -> int:
        """How many of each keypoint's confounders are learned. Its launch follows them."""
        return self.dynamics.network.n_steady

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
                self.dynamics.network, runs, spans, self.dynamics.units.keypoints.recipe.longest_run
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
        network, points = self.dynamics.network, torch.as_tensor(starts).float()
        if steps < 2:
            return points[:, None].numpy()
        steady, launch = torch.as_tensor(confounders).float().split([self.steady, 2], dim=2)
        released, guide = points.new_full((len(points),), float(network.paired)), None
        with one_thread():
            if guides is not None:
                rows = np.arange(-1, steps)
                known = np.stack([rows < len(own) for own in guides])
                guide = network.guide(_stacked(guides, rows), torch.as_tensor(known).float())
            carry = network.encode(points, as_recent(launch, points), released)
            run = network.run(
                carry, steady, self._controls(controls, len(points), steps)[:, :-1], guide
            )
            if guides is not None and network.paired:
                observed = _stacked(guides, np.arange(max(map(len, guides))))
                run = at_rest(run, points, observed, network.radius, self.dynamics.static)
        return torch.cat([points[:, None], run], dim=1).numpy()

    def continued(self, seen: Track, steps: int, controls: Controls | None = None) -> Track:
        """Return the rows that were `seen`, and then predicted ones, `steps` in all."""
        network, given = self.dynamics.network, self._controls(controls, 1, steps)
        confounders = self.confounders([seen], given[:, : len(seen)].numpy())
        recent = torch.as_tensor(seen[None, -RECENT - 1 :]).float()
        with one_thread():
            carry = network.encode(recent[:, -1], network.steps(recent), torch.zeros(1))
            steady = torch.as_tensor(confounders[..., : self.steady])
            rest = network.run(carry, steady, given[:, len(seen) - 1 : -1])
        return np.concatenate([seen, rest[0].numpy()])

    def _controls(self, given: Controls | None, clips: int, rows: int) -> Tensor:
        if given is None:
            scaling = self.dynamics.scaling
            return torch.zeros(clips, rows, len(scaling.variables) - scaling.n_states)
        return torch.as_tensor(given).float().nan_to_num()


def _stacked(tracks: Sequence[Track], rows: np.ndarray) -> Tensor:
    """Take these rows of each track. Its first and last stand in for those that it lacks."""
    return torch.as_tensor(np.stack([own[rows.clip(0, len(own) - 1)] for own in tracks])).float()
