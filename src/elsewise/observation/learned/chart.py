"""The alignment map from frozen features to the state, and the contrasts that train it."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from elsewise.core.settings import Objective
from elsewise.observation.learned.algebra import (
    Weights,
    affine,
    eye,
    moments,
    new_network,
    run_network,
    standard,
    trainable,
)
from elsewise.observation.learned.directions import SLOW_COMPONENTS, Directions
from elsewise.observation.learned.sample import Sample, Windows, WindowStage
from elsewise.observation.learned.straightening import innovations
from elsewise.training.loop import Trainer

_STATISTICS = 3
_LEARNING_RATE, _DECODER_WIDTH = 4e-3, 128
# By contrast alone, a wide network memorises the rows before a slow critic has learned anything.
_PLAIN_WIDTH, _CRITIC_PACE = 48, 8
# The price of coordinates that are correlated, or not of unit size.
_WHITE = 0.3
# Keeps the logarithms finite for noise-free recordings.
_LEAST_VARIANCE = 1e-6


def new_critic(objective: Objective, width: int, sample: Sample) -> Weights:
    zeros = sample.design.new_zeros
    if objective == "infonce":
        return {"critic": zeros(1)}
    outputs = int(sample.classes.max()) + 1 if objective == "tcl" else sample.design.shape[1] + 1
    return {"critic": zeros(_STATISTICS * width + 1, outputs)}


def contrast(
    objective: Objective,
    critic: Tensor,
    values: Float[Tensor, "row width"],
    sample: Sample,
    rows: Int[Tensor, " row"],
    rng: np.random.Generator,
) -> Tensor:
    """Return the loss of `values`, which belong to these rows of the sample."""
    if objective == "infonce":
        return _infonce(values * critic.exp(), sample.classes[rows], rows)
    # A sum over the coordinates of functions of one each: that is what singles them out.
    size = (values.square() + 0.01).sqrt()
    scores = affine(torch.cat([values, size, size.square().log1p()], dim=1), critic)
    if objective == "tcl":
        return cross_entropy(scores, sample.classes[rows])
    others = sample.design[rng.integers(len(sample.design), size=len(rows))]
    true, false = (
        (scores[:, 1:] * design).sum(dim=1) + scores[:, 0]
        for design in (sample.design[rows], others)
    )
    return (softplus(-true) + softplus(false)).mean()


def _infonce(values: Tensor, classes: Tensor, rows: Tensor) -> Tensor:
    """Each row should lie nearer to the others of its class than to the rest."""
    lengths = values.square().sum(dim=1)
    itself = rows[:, None] == rows
    nearness = (2 * values @ values.T - lengths) / values.shape[1]
    chances = nearness.masked_fill(itself, -1e9).log_softmax(dim=1)
    alike = (classes[:, None] == classes) & ~itself
    return -(chances * alike).sum() / alike.sum().clamp(min=1)


@dataclass(frozen=True)
class ChartPrior:
    """How far to trust the features' own variance, and how far the dynamics."""

    # The rows that a transition reads.
    order: int
    # As for `find_directions`.
    ridge: float
    # An input's size is its width to this power, so the network prefers slow ones.
    preference: float
    reconstruction: float
    # A target's error counts little once it is below this share of its variance.
    tolerance: float
    # How much more a starting direction counts, for each share of the features that it explains.
    hold: float
    width: int


# A pose varies the picture in ways that say little about its importance, so the dynamics lead.
POSES = ChartPrior(
    order=2, ridge=3e-4, preference=0.25, reconstruction=0.2, tolerance=0.2, hold=30, width=192
)
# Sensors and image motion show the whole state, and may be as unpredictable as noise.
READINGS = ChartPrior(
    order=1, ridge=1.0, preference=0.5, reconstruction=4.0, tolerance=0.03, hold=0, width=128
)


def run_chart(weights: Weights, inputs: Tensor) -> Tensor:
    return inputs @ weights["skip"] + run_network("chart", weights, inputs)


def input_sizes(directions: Directions, recipe: ChartPrior, count: int) -> Float[Tensor, " input"]:
    return (directions.widths / directions.widths[:count].mean()) ** recipe.preference


def fit_chart(
    name: str,
    sample: Sample,
    directions: Directions,
    count: int,
    recipe: ChartPrior,
    objective: Objective,
    steps: int,
    trainer: Trainer,
    rng: np.random.Generator,
) -> Weights:
    """Train coordinates that are predictable, tell the conditions, and lose nothing."""
    sizes, start = input_sizes(directions, recipe, count), directions.chosen[:, :count]
    slow = sample.inputs @ directions.axes
    inputs = slow * sizes
    # The start is among the targets, or a harmonic of a slow state would oust a fast one.
    targets = torch.cat([slow[:, :SLOW_COMPONENTS], slow @ start], dim=1)
    worth = directions.widths[:SLOW_COMPONENTS].sqrt()
    held = 1 + recipe.hold * worth.new_tensor(directions.gains[:count]).clamp(min=0)
    worth = torch.cat([worth / worth.sum() * count, held]) / 2
    chart = new_network("chart", [len(sizes), recipe.width, recipe.width, count], rng, inputs)
    chart = trainable(chart | {"skip": start / sizes[:, None]})
    decoder = trainable(
        new_network("decoder", [count, *[_DECODER_WIDTH] * 2, targets.shape[1]], rng, inputs)
    )
    critic = trainable(new_critic(objective, count, sample))

    def reconstruction(states: Tensor, rows: Tensor) -> Tensor:
        error = (run_network("decoder", decoder, states) - targets[rows]).square().mean(dim=(0, 1))
        return recipe.reconstruction * (error + recipe.tolerance).log() @ worth

    def decoding(windows: Windows, rng: np.random.Generator, training: bool) -> Tensor:
        return reconstruction(targets[windows][..., -count:], windows)

    def aligning(windows: Windows, rng: np.random.Generator, training: bool) -> Tensor:
        states = run_chart(chart, inputs[windows])
        noise = innovations(states, sample, windows, recipe.order)
        others = run_chart(chart, inputs[sample.companions(windows[:, 0], rng)])
        spread = moments(states - others[:, None])
        unit = eye(count, states)
        loss = torch.logdet(moments(noise) + _LEAST_VARIANCE * unit) / 2
        loss = loss - torch.logdet(spread + _LEAST_VARIANCE * unit) / 2
        loss = loss + reconstruction(states[:, ::2], windows[:, ::2])
        if not training:
            return loss
        rows = windows[:, recipe.order :].flatten()
        told = states[:, recipe.order :].flatten(0, 1) if objective == "infonce" else noise
        loss = loss + contrast(objective, critic["critic"], standard(told), sample, rows, rng)
        return loss + _WHITE * (moments(states) - unit).square().sum()

    trainer.train(WindowStage(f"{name}: start", steps // 8, 0.01, decoder, decoding, sample))
    weights = chart | decoder | critic
    trainer.train(WindowStage(name, steps, _LEARNING_RATE, weights, aligning, sample))
    return {key: value.detach() for key, value in chart.items()}


def with_change(inputs: Float[Tensor, "... time input"]) -> Float[Tensor, "... time stacked"]:
    """Stack each row with its change since the one before. The first is repeated as padding."""
    return torch.cat([inputs, inputs.diff(dim=-2, prepend=inputs[..., :1, :])], dim=-1)


def fit_plain_chart(
    name: str,
    sample: Sample,
    inputs: Float[Tensor, "row input"],
    stacked: bool,
    count: int,
    objective: Objective,
    steps: int,
    trainer: Trainer,
    rng: np.random.Generator,
) -> Weights:
    """Train by contrast alone, as the paper does, starting from the leading inputs."""
    width = inputs.shape[1]
    chart = new_network("chart", [width, _PLAIN_WIDTH, _PLAIN_WIDTH, count], rng, inputs)
    # From random weights, contrast finds a few sources and fills the other outputs with noise.
    leading = torch.arange(width).view(1 + stacked, -1).T.flatten()[torch.arange(count) % width]
    chart = trainable(chart | {"skip": (eye(width, inputs) / inputs.std(dim=0))[:, leading]})
    critic = trainable(new_critic(objective, count, sample))

    def loss(windows: Windows, rng: np.random.Generator, training: bool) -> Tensor:
        rows = windows[:, 1:].flatten()
        states = standard(run_chart(chart, inputs[rows]))
        pace = 1 if objective == "infonce" else _CRITIC_PACE
        told = contrast(objective, pace * critic["critic"], states, sample, rows, rng)
        # Several outputs would otherwise settle on the one source that tells most.
        return told + training * _WHITE * (moments(states) - eye(count, states)).square().sum()

    trainer.train(WindowStage(name, steps, _LEARNING_RATE, chart | critic, loss, sample))
    return {key: value.detach() for key, value in chart.items()}
