"""From features to identified states: how many, the two steps that learn them, and the checks."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.alignment import checks
from elsewise.alignment.algebra import Weights, eye, regress, standard
from elsewise.alignment.chart import (
    POSES,
    READINGS,
    fit_chart,
    fit_plain_chart,
    input_sizes,
    run_chart,
    with_change,
)
from elsewise.alignment.directions import Directions, find_directions
from elsewise.alignment.encoder import Encoder
from elsewise.alignment.sample import Sample
from elsewise.alignment.straightening import between, fit_bend, run_bend, unbent
from elsewise.alignment.unmixing import unmix
from elsewise.core.errors import ElsewiseError, counted
from elsewise.core.identification import Identification, Objective, StateCheck
from elsewise.training.loop import Trainer

MOST_STEPS = 2400
_MOST_SUGGESTED = 12
# A direction is a quantity of its own if it newly explains this share of the features, and the
# earlier directions leave this share of it.
_GAIN, _NOVELTY = 0.03, 0.4
# Changes that persist like this from one row to the next are states themselves.
_MOMENTUM = 0.3


@dataclass(frozen=True)
class Alignment:
    sample: Sample
    # Whether a row shows only a pose, so that velocities take two.
    still: bool
    objective: Objective
    plain: bool
    trainer: Trainer

    def fit(self, states: int | None) -> tuple[Encoder, Identification]:
        """Learn this many states, or as many as the data suggest."""
        sample, recipe = self.sample, POSES if self.still else READINGS
        rng = np.random.default_rng(self.trainer.seed)
        least = -(-(states or 1) // (1 + self.still))
        if least > sample.inputs.shape[1]:
            raise ElsewiseError(
                f"--states {states} is too many: the recordings vary in only "
                f"{counted(sample.inputs.shape[1], 'independent way')}. Ask for fewer."
            )
        directions = find_directions(sample, max(least, _MOST_SUGGESTED), recipe.ridge, rng)
        found = _dimension(directions)
        suggested = found * (1 + (self.still and self._has_momentum(directions, found)))
        states = states or suggested
        count = states if self.plain else min(max(least, found), states)

        steps = int(np.clip(len(sample.training) // 3, MOST_STEPS // 4, MOST_STEPS))
        weights, coordinates = self._learn("states", directions, count, steps, rng)
        _, repeat = self._learn("second seed", directions, count, steps // 2, rng)
        ranked = self._ranked(coordinates)
        weights |= between(eye(count, ranked), weights, ranked)
        coordinates = coordinates @ ranked

        order, rates = 0 if self.plain else recipe.order, states - count
        agreement = checks.agreement(
            coordinates[sample.judged[:, -1]], repeat[sample.judged[:, -1]]
        )
        blocks = checks.blocks(coordinates, repeat, sample, order, rng)
        ours, theirs = (
            each[sample.judged[:, -2:]].diff(dim=1)[:, 0] for each in (coordinates, repeat)
        )
        of_rates = checks.agreement(ours, theirs)
        identification = Identification(
            states=(
                *(StateCheck(agreement=agreement[k], block=blocks[k]) for k in range(count)),
                *(
                    StateCheck(agreement=of_rates[k], block=blocks[k], rate_of=k)
                    for k in range(rates)
                ),
            ),
            suggested=suggested,
            auxiliaries=sample.auxiliaries,
            modulated=checks.modulated(coordinates, sample, recipe.order),
        )
        return self._encoder(directions, weights, coordinates, rates), identification

    def _learn(
        self, name: str, directions: Directions, count: int, steps: int, rng: np.random.Generator
    ) -> tuple[Weights, Float[Tensor, "row coordinate"]]:
        sample, trainer, recipe = self.sample, self.trainer, POSES if self.still else READINGS
        inputs = sample.inputs @ self._axes(directions, count)
        if self.plain:
            inputs = with_change(inputs) if self.still else inputs
            chart = fit_plain_chart(
                name, sample, inputs, count, self.objective, steps, trainer, rng
            )
            coordinates = run_chart(chart, inputs)
            # Time-contrastive learning identifies the states up to a linear mixture.
            mixing = unmix(coordinates, sample, 0, rng) if self.objective == "tcl" else None
            bend = unbent(eye(count, inputs) if mixing is None else mixing)
            return chart | bend, run_bend(bend, coordinates)
        chart = fit_chart(
            name, sample, directions, count, recipe, self.objective, steps, trainer, rng
        )
        coordinates = run_chart(chart, inputs)
        before = unmix(coordinates, sample, recipe.order, rng)
        bend = fit_bend(
            f"{name}: pinning", coordinates @ before, sample, recipe.order, steps // 2, trainer, rng
        )
        after = unmix(run_bend(bend, coordinates @ before), sample, recipe.order, rng)
        bend = between(before, bend, after)
        return chart | bend, run_bend(bend, coordinates)

    def _axes(self, directions: Directions, count: int) -> Float[Tensor, "input input"]:
        return directions.axes * input_sizes(directions, POSES if self.still else READINGS, count)

    def _has_momentum(self, directions: Directions, count: int) -> bool:
        start = self.sample.inputs @ (directions.axes @ directions.chosen[:, :count])
        changes = standard(start[self.sample.training[:, :3]].diff(dim=1))
        return bool((changes[:, 0] * changes[:, 1]).mean() > _MOMENTUM)

    def _ranked(self, coordinates: Float[Tensor, "row coordinate"]) -> Tensor:
        """Return the permutation that puts first the coordinate that shows most in the features."""
        unit = standard(coordinates)
        shown = [
            (curves @ regress(curves, self.sample.inputs, 1e-3)).square().sum()
            for curves in torch.cos(unit.T[:, :, None] * torch.arange(16).to(unit) / 3 + 0.8)
        ]
        return eye(len(shown), unit)[:, torch.stack(shown).argsort(descending=True)]

    def _encoder(
        self, directions: Directions, weights: Weights, coordinates: Tensor, rates: int
    ) -> Encoder:
        sample = self.sample
        changes = coordinates[sample.training[:, :2], :rates].diff(dim=1)[:, 0]
        spread = torch.cat([coordinates.std(dim=0), changes.square().mean(dim=0).sqrt()])
        gain = 1 / spread.clamp(min=1e-9)
        # A rate keeps its zero.
        offset = -torch.cat([coordinates.mean(dim=0), spread.new_zeros(rates)]) * gain
        basis = sample.basis @ self._axes(directions, coordinates.shape[1]).cpu()
        arrays = weights | {"centre": sample.centre, "basis": basis, "gain": gain, "offset": offset}
        return Encoder(**{name: value.cpu().numpy() for name, value in arrays.items()})


def _dimension(directions: Directions) -> int:
    """Count the directions up to the last that is a quantity of its own."""
    own = (np.array(directions.gains) > _GAIN) & (np.array(directions.novelty) > _NOVELTY)
    return int(np.flatnonzero(own).max(initial=0)) + 1
