"""The rows that states are learned from: a bounded number, in short windows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.observation.learned.algebra import Weights
from elsewise.observation.learned.conditions import conditions_of

Windows = Int[Tensor, "window time"]

_MOST_ROWS, _STRETCH = 30_000, 200
_MOST_INPUTS, _COMPONENT_ROWS, _CHUNK = 256, 2500, 500
_LEAST_WINDOWS, _JUDGED_WINDOWS = 30, 1000
_VALIDATED = 7  # one block in this many
_MOVING = 0.12


class FeatureRows(Protocol):
    """A row of features for every row of the recordings, which may lie on disk."""

    width: int

    def take(self, rows: np.ndarray) -> np.ndarray: ...

    def chunks(self, size: int) -> Iterator[np.ndarray]: ...


@dataclass(frozen=True, eq=False)
class Sample:
    # Principal components of the features: (features - centre) @ basis.
    inputs: Float[Tensor, "row input"]
    centre: Float[Tensor, " feature"]
    basis: Float[Tensor, "feature input"]
    # Standardised; an empty cell counts as the mean.
    controls: Float[Tensor, "row control"]
    design: Float[Tensor, "row term"]
    classes: Int[Tensor, " row"]
    auxiliaries: tuple[str, ...]
    # Each row's episode, counted from 0 without gaps.
    episode: Int[Tensor, " row"]
    # Consecutive rows, which cross no episode's end, pause or empty cell.
    training: Windows
    validation: Windows

    @property
    def judged(self) -> Windows:
        return self.validation[:: -(-len(self.validation) // _JUDGED_WINDOWS)]

    def within(self, values: Float[Tensor, "row width"], every: int = 1) -> Tensor:
        """Subtract each episode's mean from the values of the rows `[::every]`.

        A state changes within an episode. What only differs between them, such as the scene, would
        otherwise be the slowest and most predictable thing of all.
        """
        episode = self.episode[::every]
        sums = values.new_zeros(int(episode[-1]) + 1, values.shape[1]).index_add_(
            0, episode, values
        )
        return values - sums[episode] / episode.bincount()[episode, None]

    def companions(
        self, rows: Int[Tensor, " row"], rng: np.random.Generator
    ) -> Int[Tensor, " row"]:
        """Return for each row a random one of the same episode."""
        first, stop = (torch.searchsorted(self.episode, self.episode[rows] + k) for k in (0, 1))
        return (
            first + (torch.as_tensor(rng.random(len(rows))).to(rows.device) * (stop - first)).long()
        )

    def pooled(self) -> "Sample":
        """Treat all episodes as one, unless nearly all variation lies between their scenes."""
        if self.within(self.inputs).square().sum() < _MOVING * self.inputs.square().sum():
            return self
        return replace(self, episode=torch.zeros_like(self.episode))

    def batch(self, rng: np.random.Generator, rows: int) -> Windows:
        count = rows // self.training.shape[1]
        return self.training[rng.integers(len(self.training), size=count)]


def draw_sample(
    observations: FeatureRows,
    episodes: Episodes,
    usable: Bool[np.ndarray, " row"],
    clocks: Sequence[str],
    plain: bool,
    seed: int,
    device: torch.device,
) -> Sample:
    """Take all `usable` rows, or evenly spread stretches of them.

    In the `plain` form, which has no dynamics, the controls count among the conditions.
    """
    rows = np.flatnonzero(usable)
    share = min(1, _MOST_ROWS / max(1, len(rows)))
    stretch = np.arange(len(rows)) // _STRETCH
    rows = rows[np.floor((stretch + 1) * share) > np.floor(stretch * share)]
    fresh = episodes.starts[rows] | (np.diff(rows, prepend=-2) != 1)
    episode = np.unique(episodes.episode_of(rows), return_inverse=True)[1]
    # Contrast alone can be judged only under conditions that it has met.
    training, validation = _windows(np.cumsum(fresh), episode * (not plain))
    centre, basis = _components(observations, rows, np.random.default_rng(seed))
    inputs = [
        (torch.as_tensor(observations.take(part), dtype=torch.float32) - centre) @ basis
        for part in np.split(rows, range(_CHUNK, len(rows), _CHUNK))
    ]
    conditions = conditions_of(episodes, rows, clocks, plain)
    return Sample(
        inputs=torch.cat(inputs).to(device),
        centre=centre,
        basis=basis,
        controls=torch.as_tensor(_controls(episodes, rows), dtype=torch.float32, device=device),
        design=torch.as_tensor(conditions.design, device=device),
        classes=torch.as_tensor(conditions.classes, device=device),
        auxiliaries=conditions.names,
        episode=torch.as_tensor(episode, device=device),
        training=torch.as_tensor(training, device=device),
        validation=torch.as_tensor(validation, device=device),
    )


def _windows(
    run: Int[np.ndarray, " row"], episode: Int[np.ndarray, " row"]
) -> tuple[np.ndarray, np.ndarray]:
    """Return windows to train on and to stop early by, as long as most runs allow.

    The fit's held-out rows are in neither: the later, linear steps learn from both.
    """
    block = np.arange(len(run)) // np.clip(len(run) // (5 * _VALIDATED), 10, 64)
    held = episode % _VALIDATED == _VALIDATED // 2
    if not 0.07 * len(run) < held.sum() < 0.2 * len(run):
        held = block % _VALIDATED == _VALIDATED // 2
    typical = np.median(np.bincount(run)[run]) if len(run) else 0
    length = int(np.clip(typical - 2, 3, 6))
    windows = np.arange(max(0, len(run) - length + 1))[:, None] + np.arange(length)
    windows = windows[run[windows[:, 0]] == run[windows[:, -1]]]
    training, validation = windows[~held[windows].any(axis=1)], windows[held[windows].all(axis=1)]
    if len(training) < _LEAST_WINDOWS or not len(validation):
        raise ElsewiseError(
            f"{len(run):,} usable rows, in runs of about {typical:.0f}, are too few to learn "
            "states from. Record at least 100, in episodes of 10 or more."
        )
    return training, validation


def _components(
    observations: FeatureRows, rows: Int[np.ndarray, " row"], rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return the mean and the leading principal axes, scaled so that the first has unit spread."""
    some = np.sort(rng.choice(rows, min(len(rows), _COMPONENT_ROWS), replace=False))
    features = torch.as_tensor(observations.take(some), dtype=torch.float32)
    centre = features.mean(dim=0)
    features -= centre
    # Two passes of a randomised range finder; narrow features are kept whole.
    width = min(*features.shape, _MOST_INPUTS + 20)
    axes = torch.as_tensor(rng.normal(size=(features.shape[1], width)), dtype=torch.float32)
    for _ in range(2):
        axes = torch.linalg.qr(features.T @ (features @ axes)).Q
    _, sizes, turn = torch.linalg.svd(features @ axes / len(some) ** 0.5, full_matrices=False)
    if sizes[0] < 1e-3:
        raise ElsewiseError("Nothing changes in these recordings, so there are no states to learn.")
    kept = min(int((sizes > 1e-4 * sizes[0]).sum()), _MOST_INPUTS)
    return centre, axes @ turn[:kept].T / sizes[0]


def _controls(episodes: Episodes, rows: Int[np.ndarray, " row"]) -> np.ndarray:
    columns = [np.zeros((len(rows), 0))]
    for column, values in zip(episodes.layout.columns, episodes.values.T, strict=True):
        known = values[rows][np.isfinite(values[rows])]
        if column.role != "control" or not len(known) or known.min() == known.max():
            continue
        terms = values[rows, None]
        if column.categories:
            terms = (terms == np.unique(known)[1:]).astype(float)
        columns.append(np.nan_to_num((terms - np.nanmean(terms, 0)) / np.nanstd(terms, 0)))
    return np.hstack(columns)


@dataclass
class WindowStage:
    name: str
    steps: int
    learning_rate: float
    parameters: Weights
    # Told whether it is training, since held-out rows are judged without the penalties.
    error: Callable[[Windows, np.random.Generator, bool], Tensor]
    sample: Sample
    batch_rows: int = 512

    def loss(self, rng: np.random.Generator) -> Tensor:
        return self.error(self.sample.batch(rng, self.batch_rows), rng, True)

    def validate(self) -> Float[Tensor, " part"]:
        return self.error(self.sample.judged, np.random.default_rng(0), False).view(1)
