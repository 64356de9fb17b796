"""Cached keypoints, cut into questions: what was observed, where to start, and what followed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.episodes import Episodes
from elsewise.core.keypoints import LEAST_OBSERVED, LEAST_ROWS, PRESENCE, RECENT
from elsewise.dynamics.objects.guide import FactualTrack
from elsewise.dynamics.objects.network import Cody, Steady, Tracks

# The other questions keep the dynamics able to do without, as forecasts must.
_GUIDED_SHARE = 0.7

Spans = Int[np.ndarray, "run 2"]


class Questions(NamedTuple):
    """Spans of rows. Several questions may follow from one observation."""

    observed: Spans
    # Each asks for the rows after `start` and before `stop`.
    start: Int[np.ndarray, "run each"]
    stop: Int[np.ndarray, " run"]
    # Whether the start is a twin's first frame, which borrows the observed run's launch.
    released: Bool[np.ndarray, "run each"]
    # The twin's row at the time of each start, or -1 for no guide.
    guided: Int[np.ndarray, "run each"]


@dataclass(frozen=True, eq=False)
class Runs:
    """Stretches of complete rows. A run's twin is another with the same confounders, or -1."""

    points: Float[Tensor, "row keypoint number"]
    controls: Float[Tensor, "row control"]
    spans: Spans
    twin: Int[np.ndarray, " run"]

    @classmethod
    def of(
        cls, points: Tensor, controls: Tensor, spans: Spans, pairs: Sequence[tuple[int, int]]
    ) -> "Runs":
        """`pairs` hold the first rows of twins. A run teaches its twin only if it shows as much."""
        spans = spans[np.diff(spans)[:, 0] >= LEAST_ROWS]
        position = {first: run for run, first in enumerate(spans[:, 0].tolist())}
        twin, there = np.full(len(spans), -1), (points[..., PRESENCE] > 0).cpu().numpy()
        for one, other in (pair for pair in pairs if set(pair) <= position.keys()):
            twin[position[other]] = position[one]
            if (there[other] >= there[one]).all():
                twin[position[one]] = position[other]
        return cls(points, controls, spans, twin)

    def to(self, device: torch.device) -> "Runs":
        return replace(self, points=self.points.to(device), controls=self.controls.to(device))

    @property
    def paired(self) -> bool:
        return bool((self.twin >= 0).any())

    def draw(
        self, count: int, each: int, steps: int, longest: int, rng: np.random.Generator
    ) -> Questions:
        """Infer from a twin, or from a run's own first part, and start anywhere that is allowed."""
        lengths = np.diff(self.spans)[:, 0]
        run = rng.choice(len(lengths), count, p=lengths / lengths.sum())
        (first, stop), length = self.spans[run].T, lengths[run]
        twinned = (self.twin[run] >= 0) & (rng.random(count) < 0.9)
        latest = np.maximum(length - min(steps, length.min() // 2) - 1, LEAST_OBSERVED)
        split = first + rng.integers(LEAST_OBSERVED, latest + 1)
        own = np.stack([np.maximum(first, split - longest), split], axis=1)
        observed = np.where(twinned[:, None], self.spans[self.twin[run]], own)
        observed[:, 1] = np.minimum(observed[:, 1], observed[:, 0] + longest)
        earliest = np.where(twinned, first + RECENT, split - 1)
        latest = np.clip(stop - 1 - steps // 2, earliest, earliest + longest)
        start = rng.integers(earliest[:, None], latest[:, None] + 1, (count, each))
        # A question as long as the run can only start with it.
        released = twinned[:, None] & (rng.random(start.shape) < 0.1 + steps / length[:, None])
        start = np.where(released, first[:, None], start)
        guiding = twinned[:, None] & (rng.random(start.shape) < _GUIDED_SHARE)
        guided = np.where(guiding, start + (observed[:, 0] - first)[:, None], -1)
        return Questions(observed, start, stop, released, guided)

    def whole(self, most: int, longest: int) -> Questions:
        """Ask for all of each twin, or without twins for the last two thirds of each run."""
        if self.paired:
            run = np.flatnonzero(self.twin >= 0)
            run = run[np.linspace(0, len(run) - 1, min(most, len(run))).astype(int)]
            observed, (start, stop) = self.spans[self.twin[run]], self.spans[run].T
            observed[:, 1] = np.minimum(observed[:, 1], observed[:, 0] + longest)
            return Questions(
                observed, start[:, None], stop, np.ones((len(run), 1), bool), observed[:, :1]
            )
        pieces = np.array(
            [
                (row, min(row + longest, stop))
                for first, stop in self.spans
                for row in range(first, stop - LEAST_ROWS + 1, max(1, longest // 4))
                if row == first or row + longest <= stop
            ]
        )
        first, stop = pieces[np.linspace(0, len(pieces) - 1, min(most, len(pieces))).astype(int)].T
        split = first + np.maximum((stop - first) // 3, LEAST_OBSERVED)
        observed = np.stack([first, split], axis=1)
        start = split[:, None] - 1
        return Questions(observed, start, stop, start < 0, np.full_like(start, -1))

    def cut(self, spans: Spans, length: int) -> tuple[Tracks, Tensor, Float[Tensor, "run time"]]:
        """Return keypoints, controls, and 1 on each row within its span. The last is repeated."""
        rows = spans[:, :1] + np.arange(length)
        known = torch.as_tensor(rows < spans[:, 1:]).to(self.points)
        rows = np.minimum(rows, spans[:, 1:] - 1)
        return self.points[rows], self.controls[rows], known

    def infer(self, network: Cody, observed: Spans) -> Steady:
        return network.steady(*self.cut(observed, max(LEAST_OBSERVED, np.diff(observed).max())))

    def answer(
        self, network: Cody, questions: Questions, steady: Steady, steps: int
    ) -> tuple[Tracks, Tracks, Float[Tensor, "question step"]]:
        """Return the predicted rows, the true ones, and 1 on those that exist."""
        each, start = questions.start.shape[1], questions.start.ravel()
        spans = np.stack([start, questions.stop.repeat(each)], axis=1)
        true, controls, known = self.cut(spans, min(steps + 1, np.diff(spans).max()))
        recent = network.steps(self.points[(start[:, None] + np.arange(-RECENT, 1)).clip(0)])
        launch = network.launch(self.cut(questions.observed, RECENT + 1)[0])
        released = torch.as_tensor(questions.released.ravel()).to(true)
        lent = as_recent(launch.repeat_interleave(each, dim=0), true[:, 0])
        carry = network.encode(true[:, 0], recent.lerp(lent, released.view(-1, 1, 1, 1)), released)
        steady = steady.repeat_interleave(each, dim=0)
        guide = self._guide(network, questions, true.shape[1])
        return network.run(carry, steady, controls[:, :-1], guide), true[:, 1:], known[:, 1:]

    def _guide(self, network: Cody, questions: Questions, length: int) -> FactualTrack | None:
        guided = questions.guided.reshape(-1, 1)
        if (guided < 0).all():
            return None
        first, stop = questions.observed.repeat(questions.start.shape[1], axis=0).T[..., None]
        rows = guided + np.arange(-1, length)
        known = torch.as_tensor((guided >= 0) & (rows < stop)).to(self.points)
        return network.guide(self.points[rows.clip(first, stop - 1)], known)


def as_recent(launch: Float[Tensor, "batch keypoint 2"], points: Tensor) -> Tracks:
    """Return the steps that would have led up to `points` at this velocity."""
    step = torch.cat(
        [launch * (points[..., PRESENCE, None] > 0), 0 * points[..., PRESENCE:]], dim=2
    )
    return step[:, None].expand(-1, RECENT, -1, -1)


def stretches(episodes: Episodes, within: Bool[np.ndarray, " row"]) -> Spans:
    """Return the unbroken runs of complete rows that are long enough to learn from."""
    inside = within & (episodes.run_lengths > 0)
    goes_on = np.append(inside[:-1] & inside[1:] & (episodes.run_lengths[1:] > 1), False)
    first, last = np.flatnonzero(inside & ~np.roll(goes_on, 1)), np.flatnonzero(inside & ~goes_on)
    return np.stack([first, last + 1], axis=1)[last + 1 - first >= LEAST_ROWS]
