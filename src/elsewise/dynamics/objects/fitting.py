"""The second stage: CoDy learns on cached keypoints, from short runs and then from whole ones."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.keypoints import PRESENCE, OutcomeErrors, Recipe
from elsewise.dynamics.objects.network import Cody, Tracks
from elsewise.dynamics.objects.runs import Questions, Runs
from elsewise.dynamics.objects.static import at_rest
from elsewise.training.loop import Trainer
from elsewise.training.process_group import process_group
from elsewise.training.soap import LayerSoap

_JUDGED = 200
# Noise on the confounders, and their price, keep them from naming a run to recall its outcome.
_SHAKE, _PRICE = 0.2, 0.003
# Errors count in object radii: squared up to this many, and then by their logarithm. So a run
# that may go either way is predicted to go one, and not between them.
_BEND = 0.1
_STEPS_PER_ROW = 1.0


def measure(network: Cody, runs: Runs, radius: tuple[float, float]) -> None:
    """Set the network's units: the objects' radius across and down, and their usual speed."""
    network.radius.copy_(torch.tensor(radius))
    network.paired.fill_(runs.paired)
    network.speed.fill_(1)
    rows = np.concatenate([np.arange(first, stop - 1) for first, stop in runs.spans])
    speeds = network.steps(runs.points[rows[:, None] + [0, 1]])[..., :PRESENCE].norm(dim=3)
    # Weighed by themselves, so that objects at rest do not count.
    network.speed.fill_(max(float(speeds.square().sum() / (speeds.sum() + 1e-9)), 1e-3))


def learn_cody(
    network: Cody, training: Runs, held_out: Runs, recipe: Recipe, trainer: Trainer
) -> Cody:
    """Train `network`, and return it as it was before the last stage."""
    short, longer, whole = recipe.motion_steps
    share = min(1, _STEPS_PER_ROW * np.diff(training.spans).sum() / short)
    longest = _usual_length(training, recipe)
    for name, budget, rate, batch, steps in (
        ("short runs", short, 0.004, (16, 4), min(10, longest)),
        ("longer runs", longer, 0.002, (16, 3), min(25, longest)),
        ("whole runs", whole, 0.001, (32, 1), longest),
    ):
        earlier = deepcopy(network)
        budget = max(1, round(share * budget))
        stage = _RunStage(
            name, budget, rate, network, training, held_out, batch, steps, recipe.longest_run
        )
        trainer.train(stage, LayerSoap)
    return earlier


def _usual_length(runs: Runs, recipe: Recipe) -> int:
    return min(recipe.longest_run, int(np.median(np.diff(runs.spans))))


@torch.no_grad()
def outcomes(network: Cody, runs: Runs, longest: int) -> OutcomeErrors:
    """Set predictions beside copies, and beside those with other runs' confounders."""
    questions = runs.whole(_JUDGED, longest)
    steady = runs.infer(network, questions.observed)
    predicted, true, known = runs.answer(network, questions, steady, longest)
    swapped = runs.answer(network, questions, steady.roll(len(steady) // 2, 0), longest)[0]

    def error(guess: Tracks) -> float:
        return float(((guess - true).square().mean(dim=(2, 3)) * known).sum() / known.sum())

    observed, start = (
        runs.cut(questions.observed, true.shape[1] + 1)[0],
        runs.points[questions.start],
    )
    if runs.paired:
        predicted, swapped = (
            at_rest(own, start[:, 0], observed, network.radius) for own in (predicted, swapped)
        )
    return OutcomeErrors(
        runs=len(true),
        steps=true.shape[1],
        error=error(predicted),
        swapped=error(swapped),
        still=error(start),
        repeated=error(observed[:, 1:]) if runs.paired else None,
    )


@dataclass
class _RunStage:
    name: str
    steps: int
    learning_rate: float
    network: Cody
    training: Runs
    held_out: Runs
    # The observations in a batch, and the questions on each.
    batch: tuple[int, int]
    horizon: int
    longest: int

    def __post_init__(self) -> None:
        self.parameters: dict[str, Tensor] = dict(self.network.named_parameters())

    def loss(self, rng: np.random.Generator) -> Tensor:
        questions = self.training.draw(*self.batch, self.horizon, self.longest, rng)
        questions = Questions(*map(process_group().of_batch, questions))
        steady = self.training.infer(self.network, questions.observed)
        shaken = steady + torch.as_tensor(rng.normal(0, _SHAKE, steady.shape)).to(steady)
        error = self._error(*self.training.answer(self.network, questions, shaken, self.horizon))
        return process_group().log_of_mean(error) + _PRICE * steady.square().sum(dim=2).mean()

    def validate(self) -> Float[Tensor, " part"]:
        rng = np.random.default_rng(0)
        questions = self.held_out.draw(_JUDGED, self.batch[1], self.horizon, self.longest, rng)
        steady = self.held_out.infer(self.network, questions.observed)
        return self._error(*self.held_out.answer(self.network, questions, steady, self.horizon))[
            None
        ]

    def _error(self, predicted: Tracks, true: Tracks, known: Tensor) -> Tensor:
        squares = ((predicted - true) / self.network.radius.mean()).square()
        parts = squares[..., :PRESENCE].sum(dim=3), squares[..., PRESENCE:].sum(dim=3) / 16
        place, shape = ((part + _BEND**2).sqrt() - _BEND for part in parts)
        sizes = _BEND * torch.log1p((place + shape) / _BEND)
        return (sizes * known[..., None]).sum() / known.sum() / true.shape[2] + 1e-4
