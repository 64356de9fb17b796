"""The equations of a state-space model as dynamics, with its switches, drives and clock."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.core.channels import Scaling
from elsewise.core.dynamics import FAR, needless
from elsewise.statespace.polishing import Variants
from elsewise.statespace.sensors import Sensors
from elsewise.statespace.terms import Basis, Shape, shaped

_GOLDEN = (5**0.5 - 1) / 2


class EquationCarry(NamedTuple):
    # Rows of all signals, less their baseline, the latest first.
    past: tuple[Float[Tensor, "batch signal"], ...]
    weights: Float[Tensor, "batch term"]
    # Where in the range that explains a switch's level its noise is taken to lie.
    luck: Float[Tensor, "batch 1"]
    # The part of the baseline that the clock does not move.
    rest: Float[Tensor, "batch variable"]


class EquationPrediction(NamedTuple):
    # Each state's sum without same-step edges, then the drives' and the switches' log odds.
    sums: Float[Tensor, "batch output"]
    same_step: Float[Tensor, "batch edge"]
    baseline: Float[Tensor, "batch state"]
    luck: Float[Tensor, "batch 1"]


class _Plan(NamedTuple):
    """How to evaluate all terms with a few gathers."""

    lags: list[int]
    # For each shape: places among the lagged rows, those of the row before, and the numbers.
    shapes: list[tuple[Shape, Tensor, Tensor, Tensor, Tensor]]
    factors: Int[Tensor, "degree term"]
    outputs: Float[Tensor, "term output"]
    # The terms that read a state in its own row, with their causes and effects.
    within: Int[Tensor, "3 edge"]
    depth: int
    # Each switch's state, levels, and the outputs of its log odds.
    switches: list[tuple[int, Tensor, slice]]


@dataclass(frozen=True, eq=False)
class Equations:
    """`start` reads the clock, the drives and the baseline from any further columns of its rows.

    The hidden causes of a step are any parameters and context, then the drives' own noise.
    """

    sensors: Sensors
    terms: Variants

    @property
    def scaling(self) -> Scaling:
        return self.sensors.scaling

    @cached_property
    def _bases(self) -> list[Basis]:
        return sorted(
            {b for own in self.terms.regressors for b in own.bases}, key=lambda b: (b.shape, b)
        )

    @property
    def feedthrough(self) -> bool:
        controls = range(self.scaling.n_states, self.sensors.model.clock)
        return any(basis.signal in controls and not basis.lag for basis in self._bases)

    @property
    def history(self) -> int:
        return max([1, *(basis.reach for basis in self._bases)])

    @property
    def warmup(self) -> int:
        """Further back than a recording goes, its signals are taken to have been steady."""
        return min(self.history, self.sensors.model.warmup)

    @property
    def variants(self) -> int:
        return len(self.terms.weights)

    def parts(self) -> list[str]:
        """Name what the equations have besides linear terms."""
        model = self.sensors.model
        found = {
            "sensor noise": model.noisy.any(),
            "curved terms": model.bent,
            "stops": any(not own.friction for own in model.catches.values()),
            "dry friction": any(own.friction for own in model.catches.values()),
            "slow modes": model.owners,
            "the clock": self.sensors.timed,
            "each run's rest": self.sensors.baseline.rest,
            "switches": any(self.terms.levels),
        }
        return [name for name, there in found.items() if there]

    def start(
        self,
        rows: Float[Tensor, "batch history variable"],
        variant: Int[Tensor, " batch"] | None = None,
    ) -> EquationCarry:
        model, usual = self.sensors.model, self.sensors.baseline.rest
        rows, under = rows[..., : model.drives.stop], rows[..., model.drives.stop :]
        rows = torch.nn.functional.pad(rows, (0, model.drives.stop - rows.shape[2]))
        rest = rows.new_zeros(len(rows), model.clock) + torch.as_tensor(
            usual.centre if usual else 0
        )
        if under.shape[2]:
            rest = under[:, -1] - self._baseline(0 * rest, rows[:, -1, model.clock])
        if self.sensors.baseline:
            under = (
                under if under.shape[2] else self._baseline(rest, rows[:, -1, model.clock])[:, None]
            )
            rows = rows - torch.nn.functional.pad(under, (0, rows.shape[2] - model.clock))
        past = tuple(rows[:, max(rows.shape[1] - 1 - age, 0)] for age in range(self.history))
        weights = torch.as_tensor(self.terms.weights).to(rows)
        if variant is None:
            luck = torch.arange(len(rows))[:, None].to(rows) * 2**0.5 + 0.5
            return EquationCarry(past, weights[:1], luck, rest)
        luck = torch.where(variant > 0, variant.to(rows) * 2**0.5, torch.nan)
        return EquationCarry(past, weights[variant], luck[:, None], rest)

    def _baseline(self, rest: Tensor, clock: Float[Tensor, " batch"]) -> Tensor:
        baseline = self.sensors.baseline
        return rest + baseline.of_clock(clock, rest.shape[1], torch) if baseline.weights else rest

    def step(
        self,
        carry: EquationCarry,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> tuple[EquationCarry, EquationPrediction]:
        model, n, plan = self.sensors.model, self.scaling.n_states, self._plan
        before = carry.past[0][:, model.clock]
        clock = before + self.sensors.clock.tick
        earlier, under = (self._baseline(carry.rest, own) for own in (before, clock))
        latest = torch.cat([state - earlier[:, :n], carry.past[0][:, n:]], dim=1)
        known = torch.cat([torch.zeros_like(state), control - under[:, n:], clock[:, None]], dim=1)
        blank = torch.nn.functional.pad(known, (0, len(model.owners)))
        parameters, context, noise = self._causes(state[:, :0] if hidden is None else hidden)
        weights, terms = carry.weights, self.sensors.hidden
        if terms and parameters.shape[1]:
            added = parameters @ torch.as_tensor(terms.loadings).to(state)
            weights = weights + torch.nn.functional.pad(
                added, (0, weights.shape[1] - added.shape[1])
            )
        sums = self._sums((blank, latest, *carry.past[1:]), weights)
        # A constant keeps whatever value it is given.
        sums = sums + torch.nn.functional.pad(state * self._constant, (0, sums.shape[1] - n))
        if model.owners:
            drives = sums[:, n : n + len(model.owners)]
            drives = drives + noise if noise.shape[1] else drives
            if terms and context.shape[1]:
                values = torch.as_tensor(terms.centre) + context * torch.as_tensor(terms.scale)
                places = torch.as_tensor(terms.drives - model.drives.start)
                drives = drives.index_copy(1, places, values.to(drives))
            sums, known = (
                sums.index_add(1, torch.tensor(model.owners), drives),
                torch.cat([known, drives], dim=1),
            )
        past = (known, latest, *carry.past[1:])[: len(carry.past)]
        prediction = EquationPrediction(sums, weights[:, plan.within[0]], under[:, :n], carry.luck)
        return carry._replace(past=past, luck=carry.luck + _GOLDEN), prediction

    def _causes(self, hidden: Float[Tensor, "batch cause"]) -> tuple[Tensor, ...]:
        terms = self.sensors.hidden
        sizes = (len(terms.loadings), len(terms.drives)) if terms else (0, 0)
        return hidden.tensor_split([sizes[0], sum(sizes)], dim=1)

    def _sums(self, rows: tuple[Tensor, ...], weights: Tensor) -> Float[Tensor, "batch output"]:
        plan = self._plan
        table = torch.cat([rows[lag] for lag in plan.lags], dim=1)
        values = [torch.ones_like(table[:, :1])]
        for shape, places, before, a, b in plan.shapes:
            x = table[:, places] - table[:, before] if shape == Shape.TURN else table[:, places]
            values.append(shaped(shape, x, a.to(x), b.to(x), torch))
        bases = torch.cat(values, dim=1)
        terms = weights
        for factor in plan.factors:
            terms = terms * bases.index_select(1, factor)
        return terms @ plan.outputs.to(terms)

    def with_control(
        self, carry: EquationCarry, control: Float[Tensor, "batch control"]
    ) -> EquationCarry:
        row, n = carry.past[0], self.scaling.n_states
        row = torch.cat(
            [row[:, :n], control - carry.rest[:, n:], row[:, n + control.shape[1] :]], dim=1
        )
        return carry._replace(past=(row, *carry.past[1:]))

    def flatten(self, carry: EquationCarry) -> Float[Tensor, "batch carry"]:
        return torch.cat(carry.past, dim=1)

    def unflatten(self, vector: Float[Tensor, "batch carry"], like: EquationCarry) -> EquationCarry:
        return like._replace(past=vector.chunk(len(like.past), dim=1))

    def settle(
        self,
        prediction: EquationPrediction,
        noise: Float[Tensor, "batch state"] | None = None,
        forced: Float[Tensor, "batch state"] | None = None,
    ) -> Float[Tensor, "batch state"]:
        state = torch.zeros_like(prediction.sums[:, : self.scaling.n_states])
        noise = state if noise is None else noise
        drawn = {}
        for switch, levels, odds in self._plan.switches:
            passed = _cuts(prediction.sums[:, odds])[:, 1:-1] < torch.special.ndtr(
                noise[:, switch, None]
            )
            drawn[switch] = levels.to(state)[passed.sum(dim=1)]
        for _ in range(self._plan.depth + 1):
            state = (self._expected(prediction, state) + noise).clamp(*self._limits.to(state))
            for switch, level in drawn.items():
                state = state.index_copy(1, torch.tensor([switch]), level[:, None])
            if forced is not None:
                state = torch.where(forced.isnan(), state, forced)
        return state

    def abduct(
        self, prediction: EquationPrediction, observed: Float[Tensor, "batch state"]
    ) -> Float[Tensor, "batch state"]:
        noise = observed - self._expected(prediction, observed)
        noise = noise.masked_fill(needless(noise, observed, self._limits), 0)
        for switch, levels, odds in self._plan.switches:
            level = (observed[:, switch, None] - levels.to(noise)).abs().argmin(dim=1, keepdim=True)
            low, high = (_cuts(prediction.sums[:, odds]).gather(1, level + k) for k in (0, 1))
            luck = ((prediction.luck + switch * 3**0.5) % 1).nan_to_num(0.5).clamp(1e-3, 1 - 1e-3)
            noise = noise.index_copy(
                1, torch.tensor([switch]), torch.special.ndtri(torch.lerp(low, high, luck))
            )
        return noise

    def _expected(
        self, prediction: EquationPrediction, state: Tensor
    ) -> Float[Tensor, "batch state"]:
        sums, (_, causes, effects) = prediction.sums[:, : state.shape[1]], self._plan.within
        if len(causes):
            sums = sums.index_add(
                1, effects, prediction.same_step * (state - prediction.baseline)[:, causes]
            )
        for caught, catch in self.sensors.model.catches.items():
            sums = sums.index_copy(
                1, torch.tensor([caught]), catch.apply(sums[:, caught, None], torch)
            )
        return sums + prediction.baseline

    def influence(
        self,
        carry: EquationCarry,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> Float[Tensor, "batch variable_and_cause state"]:
        n, count = self.scaling.n_states, self.sensors.model.clock
        # One factor on each variable, at all its lags, has just the derivative that is wanted.
        hidden, width = state[:, :0] if hidden is None else hidden, carry.past[0].shape[1]
        gains = state.new_ones(len(state), width + hidden.shape[1]).requires_grad_()
        with torch.enable_grad():
            scaled = carry._replace(
                past=tuple(row.detach() * gains[:, :width] for row in carry.past)
            )
            under = self._baseline(carry.rest, carry.past[0][:, count])
            now = under + (torch.cat([state, control], dim=1) - under) * gains[:, :count]
            sums = self.step(scaled, now[:, :n], now[:, n:], hidden * gains[:, width:])[1].sums
            effects = list(sums[:, :n].unbind(1))
            for switch, levels, odds in self._plan.switches:
                effects[switch] = _cuts(sums[:, odds]).diff(dim=1) @ levels.to(sums)
            slopes = [
                torch.autograd.grad(own.sum(), gains, retain_graph=True)[0] for own in effects
            ]
        return torch.stack(slopes, dim=2)[:, [*range(count), *range(width, gains.shape[1])]]

    @cached_property
    def _constant(self) -> Float[Tensor, " state"]:
        return torch.tensor(
            [own.constant for own in self.scaling.variables[: self.scaling.n_states]]
        )

    @cached_property
    def _limits(self) -> Float[Tensor, "2 state"]:
        far = np.where(self.scaling.carried, 1e30, FAR)
        stops = self.scaling.standardise(self.sensors.habits.stops)[:, : self.scaling.n_states]
        return torch.as_tensor(stops.clip(-far, far))

    @cached_property
    def _plan(self) -> _Plan:
        model, n, regressors = self.sensors.model, self.scaling.n_states, self.terms.regressors
        lags = sorted({0, *(lag for basis in self._bases for lag in (basis.lag, basis.reach))})
        shapes: list[Any] = []
        for shape in sorted({basis.shape for basis in self._bases}):
            alike = [basis for basis in self._bases if basis.shape == shape]
            places = [
                [lags.index(lag) * model.drives.stop + b.signal for lag in (b.lag, b.reach)]
                for b in alike
            ]
            numbers = torch.tensor([(b.a, b.b) for b in alike], dtype=torch.float64)
            shapes.append((shape, *torch.tensor(places).T, *numbers.T))
        place = {basis: k for k, basis in enumerate(self._bases, 1)}
        degree = max([1, *(len(own.bases) for own in regressors)])
        factors = [
            [place[b] for b in own.bases] + [0] * (degree - len(own.bases)) for own in regressors
        ]

        switches, first = [], {}
        width = n + len(model.owners)
        for state, scale in enumerate(self.scaling.variables[:n]):
            if scale.levels:
                levels = (
                    torch.tensor(scale.levels, dtype=torch.float64) - scale.centre
                ) / scale.scale
                switches.append((state, levels, slice(width, width + len(levels) - 1)))
                first[state], width = width - 1, width + len(levels) - 1
        outputs, within = torch.zeros(len(regressors), width, dtype=torch.float64), []
        for term, (own, level) in enumerate(zip(regressors, self.terms.levels, strict=True)):
            if own.bases and own.bases[0].signal < n and not own.bases[0].lag:
                within.append((term, own.bases[0].signal, own.effect))
            elif own.effect > model.clock:
                outputs[term, n + own.effect - model.drives.start] = 1
            else:
                outputs[term, first[own.effect] + level if level else own.effect] = 1
        reached, depth = {effect for _, _, effect in within}, 0
        while reached and depth < n:
            reached, depth = {effect for _, cause, effect in within if cause in reached}, depth + 1
        edges = torch.tensor(within, dtype=torch.int64).reshape(-1, 3).T
        return _Plan(
            lags, shapes, torch.tensor(factors).T.contiguous(), outputs, edges, depth, switches
        )


def _cuts(odds: Float[Tensor, "batch level"]) -> Float[Tensor, "batch cut"]:
    """Return the cumulative chances of a switch's levels, from 0 to 1. None is quite impossible."""
    chances = torch.nn.functional.pad(odds, (1, 0)).softmax(dim=1) + 1e-6
    return torch.nn.functional.pad(
        (chances / chances.sum(dim=1, keepdim=True)).cumsum(dim=1), (1, 0)
    )
