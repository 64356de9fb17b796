"""The linear mixture of coordinates whose innovations are independent and whose graph is sparse."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.observation.learned.algebra import eye, moments, normal, regress, trainable
from elsewise.observation.learned.sample import Sample, Windows
from elsewise.observation.learned.straightening import new_noise, nll, present_and_past
from elsewise.training.loop import Trainer

# An effect, in units of the noise, costs little below the first figure and then grows slowly.
# The price is low, so sparsity decides only what independence leaves open.
_SLIGHT, _PRICE = 0.05, 0.01
_STEPS, _HURRIED_STEPS, _BATCH_ROWS, _JUDGED_ROWS = 250, 60, 1200, 6000


class _Unmixing:
    """Several searches side by side, each on its own rows and from its own start."""

    name, steps, learning_rate = "unmixing", _STEPS, 0.08

    def __init__(
        self,
        coordinates: Float[Tensor, "row state"],
        sample: Sample,
        parts: Sequence[Windows],
        order: int,
        rng: np.random.Generator,
    ) -> None:
        count, rows = coordinates.shape[1], min(map(len, parts))
        found = []
        for part in parts:
            windows = part[:rows, : order + 1]
            present, past = present_and_past(coordinates[windows], sample, windows, order)
            effects = regress(past, present)
            noise = present - past @ effects
            # Noise-free or very few rows leave some directions without any innovation.
            spread = moments(noise.double()) + 1e-8 * eye(count, noise)
            whiten = torch.linalg.inv(torch.linalg.cholesky(spread)).T.float()
            found.append((noise @ whiten, effects @ whiten, moments(past), whiten, windows[:, -1]))
        self.noise, self.effects, self.spread, self.whiten, self.rows = map(
            torch.stack, zip(*found, strict=True)
        )
        self.design, self.order = sample.design, order
        turns = torch.linalg.qr(normal(rng, coordinates, len(parts), count, count)).Q
        self.parameters = trainable(new_noise(count, sample, len(parts)) | {"turn": turns})

    @property
    def turn(self) -> Float[Tensor, "part state state"]:
        return torch.nn.functional.normalize(self.parameters["turn"], dim=1)

    def loss(self, rng: np.random.Generator) -> Tensor:
        return self._cost(rng.integers(self.rows.shape[1], size=_BATCH_ROWS)).sum()

    def validate(self) -> Float[Tensor, " part"]:
        rows = self.rows.shape[1]
        return self._cost(np.arange(0, rows, -(-rows // _JUDGED_ROWS)))

    def _cost(self, picks: np.ndarray) -> Float[Tensor, " part"]:
        turn, design = self.turn, self.design[self.rows[:, picks]]
        cost = nll(self.noise[:, picks] @ turn, design, self.parameters, self.rows.shape[1])
        return cost - torch.linalg.slogdet(turn).logabsdet + _PRICE * self._edges(turn)

    def _edges(self, turn: Tensor) -> Float[Tensor, " part"]:
        """Count, softly, the effects on each new coordinate of the others and of the controls."""
        count, mixing, effects = turn.shape[1], self.whiten @ turn, self.effects @ turn
        sizes = [effects[:, self.order * count :]]
        for first in range(0, self.order * count, count):
            lag = slice(first, first + count)
            spread = (self.spread[:, lag, lag] @ mixing * mixing).sum(dim=1).clamp(min=1e-12).sqrt()
            among = torch.linalg.solve(mixing, effects[:, lag]) * spread[..., None]
            sizes.append(among * (1 - eye(count, turn)))
        return torch.log1p((torch.cat(sizes, dim=1) / _SLIGHT).square()).sum(dim=(1, 2))


def unmix_each(
    coordinates: Float[Tensor, "row state"],
    sample: Sample,
    parts: Sequence[Windows],
    order: int,
    rng: np.random.Generator,
    hurried: bool = False,
) -> tuple[Float[Tensor, "part state state"], Float[Tensor, " part"]]:
    """Return each part's own unmixing, scaled to states of unit variance, and its cost."""
    stage = _Unmixing(coordinates, sample, parts, order, rng)
    # A random start would be no answer, so past the deadline it is only shortened.
    stage.steps = _HURRIED_STEPS if hurried else _STEPS
    costs = Trainer(int(rng.integers(2**32))).train(stage)
    mixing = (stage.whiten @ stage.turn).detach()
    return mixing / (coordinates @ mixing).std(dim=1, keepdim=True).clamp(min=1e-9), costs


def unmix(
    coordinates: Float[Tensor, "row state"],
    sample: Sample,
    order: int,
    rng: np.random.Generator,
    hurried: bool = False,
) -> Float[Tensor, "state state"]:
    """Return the best of a few starts. At `order` 0 this is independent component analysis."""
    windows = torch.cat([sample.training, sample.validation])
    mixings, costs = unmix_each(coordinates, sample, [windows] * 3, order, rng, hurried)
    return mixings[costs.argmin()]
