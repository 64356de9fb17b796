"""From features to identified states: how many, the two steps that learn them, and the checks."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.errors import ElsewiseError, counted
from elsewise.core.settings import Objective
from elsewise.observation.learned import checks
from elsewise.observation.learned.algebra import Weights, eye, regress, standard
from elsewise.observation.learned.chart import (
    POSES,
    READINGS,
    ChartPrior,
    fit_chart,
    fit_plain_chart,
    input_sizes,
    run_chart,
    with_change,
)
from elsewise.observation.learned.directions import Directions, find_directions, telling_features
from elsewise.observation.learned.encoder import StateEncoder, assemble
from elsewise.observation.learned.identification import Identification
from elsewise.observation.learned.sample import Sample
from elsewise.observation.learned.straightening import between, fit_bend, run_bend, unbent
from elsewise.observation.learned.unmixing import unmix
from elsewise.training.loop import Trainer

MOST_STEPS = 2400
_MOST_SUGGESTED = 12
# A direction is a quantity of its own if it newly explains this share of the features, and the
# earlier directions leave this share of it.
_GAIN, _NOVELTY = 0.03, 0.4
_CLEAR_GAIN = 0.1
# Changes that persist like this from one row to the next are states themselves.
_MOMENTUM = 0.3
# Beyond the suggested number, a coordinate stays if another seed's explain this share of it.
_REPEATED = 0.6

Coordinates = Float[Tensor, "row coordinate"]


@dataclass(frozen=True)
class Alignment:
    sample: Sample
    # Whether a row shows only a pose, so that velocities take two.
    still: bool
    objective: Objective
    plain: bool
    trainer: Trainer

    @property
    def recipe(self) -> ChartPrior:
        return POSES if self.still else READINGS

    def fit(self, states: int | None) -> tuple[StateEncoder, Identification]:
        """Learn this many states, or as many as the data suggest."""
        sample, rng = self.sample, np.random.default_rng(self.trainer.seed)
        least = -(-(states or 1) // (1 + self.still))
        if least > sample.inputs.shape[1]:
            raise ElsewiseError(
                f"`states={states}` is too many: the recordings vary in only "
                f"{counted(sample.inputs.shape[1], 'independent way')}. Ask for fewer."
            )
        directions = find_directions(sample, max(least, _MOST_SUGGESTED), self.recipe.ridge, rng)
        found = _count(directions, _GAIN)
        momentum = self.still and self._has_momentum(directions, found)
        suggested = found * (1 + momentum)
        if states and momentum and found > least:
            # Each further coordinate takes the place of a rate, so it must matter more.
            found = max(least, _count(directions, _CLEAR_GAIN))
        states = states or suggested
        count = states if self.plain else min(max(least, found), states)

        steps = int(np.clip(len(sample.training) // 3, MOST_STEPS // 4, MOST_STEPS))
        axes = directions.axes * input_sizes(directions, self.recipe, count)
        weights, coordinates = self._learn("states", directions, axes, count, steps, rng)
        _, repeat = self._learn("second seed", directions, axes, count, steps // 2, rng)
        kept = self._kept(coordinates, repeat, count if self.plain else found)
        weights |= between(eye(count, axes), weights, eye(count, axes)[:, kept])
        coordinates = coordinates[:, kept]
        rates = min(len(kept), states - len(kept)) * self.still
        # Plain features fill the places that nothing was found for: they at least repeat.
        fillers = telling_features(sample, states - len(kept) - rates)
        order = 0 if self.plain else self.recipe.order
        late = self.trainer.cut_short
        identification = Identification(
            states=checks.check_states(
                coordinates, repeat, sample.inputs @ fillers, rates, sample, order, rng, late
            ),
            suggested=suggested,
            auxiliaries=sample.auxiliaries,
            modulated=checks.modulated(coordinates, sample, self.recipe.order),
        )
        return assemble(sample, axes, weights, coordinates, fillers, rates), identification

    def _learn(
        self,
        name: str,
        directions: Directions,
        axes: Float[Tensor, "input input"],
        count: int,
        steps: int,
        rng: np.random.Generator,
    ) -> tuple[Weights, Coordinates]:
        sample, trainer, order = self.sample, self.trainer, self.recipe.order
        inputs, objective = sample.inputs @ axes, self.objective
        if self.plain:
            inputs = with_change(inputs) if self.still else inputs
            chart = fit_plain_chart(
                name, sample, inputs, self.still, count, objective, steps, trainer, rng
            )
            raw = run_chart(chart, inputs)
            # Time-contrastive learning identifies the states up to a linear mixture.
            bend = unbent(unmix(raw, sample, 0, rng) if objective == "tcl" else eye(count, raw))
        else:
            chart = fit_chart(
                name, sample, directions, count, self.recipe, objective, steps, trainer, rng
            )
            raw = run_chart(chart, inputs)
            late = trainer.out_of_time()
            first = unmix(raw, sample, order, rng, late)
            if late:
                return chart | unbent(first), raw @ first
            bend = fit_bend(f"{name}: pin", raw @ first, sample, order, steps // 2, trainer, rng)
            bend = between(first, bend, unmix(run_bend(bend, raw @ first), sample, order, rng))
        return chart | bend, run_bend(bend, raw)

    def _has_momentum(self, directions: Directions, count: int) -> bool:
        start = self.sample.inputs @ (directions.axes @ directions.chosen[:, :count])
        changes = standard(start[self.sample.training[:, :3]].diff(dim=1))
        return bool((changes[:, 0] * changes[:, 1]).mean() > _MOMENTUM)

    def _kept(self, coordinates: Coordinates, repeat: Coordinates, least: int) -> list[int]:
        """Return the coordinates to keep, led by those that show most in the features."""
        unit, repeat = standard(coordinates), standard(repeat)
        repeated = (repeat @ regress(repeat, unit, 1e-4)).var(dim=0)
        kept = repeated.argsort(descending=True)[: max(least, int((repeated > _REPEATED).sum()))]

        def shown(position: int) -> float:
            curves = torch.cos(unit[:, position, None] * torch.arange(16).to(unit) / 3 + 0.8)
            return float((curves @ regress(curves, self.sample.inputs, 1e-3)).square().sum())

        return sorted(kept.tolist(), key=shown, reverse=True)


def _count(directions: Directions, gain: float) -> int:
    """Count the directions up to the last that is a quantity of its own."""
    own = (np.array(directions.gains) > gain) & (np.array(directions.novelty) > _NOVELTY)
    return int(np.flatnonzero(own).max(initial=0)) + 1
