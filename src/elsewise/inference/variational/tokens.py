"""Choosing the lags and the tokens by short trial fits."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.channels import Series
from elsewise.core.errors import ElsewiseError
from elsewise.core.graph import Graph
from elsewise.dynamics.attention.base import LinearBase, Objects, fit_base
from elsewise.dynamics.attention.objects import guess_objects
from elsewise.dynamics.attention.weights import Weights, wire
from elsewise.graph.knowledge import Knowledge
from elsewise.inference.variational.prefilter import is_noisy, prefiltered
from elsewise.inference.variational.stages import DenseStage
from elsewise.inference.variational.transitions import Explained, Prior, TransitionBlocks, some
from elsewise.training.loop import Trainer

# Older rows can stand in for any hidden cause, and would hide it. So lags earn nothing for taking
# a state's error below this share of its change.
_CLOSE_ENOUGH = 0.2
# Nats per row that some state must gain from a control's older rows, or from a state's. A brief fit
# of a hard law gains a little from the latter even where the law needs none.
_DELAY_GAIN, _LAG_GAIN = 0.1, 0.6
# Nats per state and row.
_OBJECT_GAIN = 0.05
_ORDERS = (2, 4)
_ROWS = 20_000


@dataclass(frozen=True)
class LatentProblem:
    """Recordings, and how to read them."""

    series: Series
    bounds: Int[np.ndarray, " episode_and_one"]
    held: Bool[np.ndarray, " row"]
    knowledge: Knowledge
    objects: Objects
    # Each (variable, lag) that heads may read.
    lags: frozenset[tuple[int, int]] = frozenset()
    prefiltered: bool = False

    def data(self, base: LinearBase | None = None) -> TransitionBlocks:
        base = base or fit_base(
            self.series,
            np.flatnonzero(~self.held),
            list(self.lags),
            self.objects,
            self.knowledge.forbidden,
        )
        return TransitionBlocks.of(base, self.series, self.bounds, self.held)

    def denoised(self) -> "LatentProblem":
        """Filter the recordings, if their sensors' noise rules their changes."""
        data = self.data()
        rows = np.flatnonzero(data.transitions.usable)[:_ROWS]
        return self.filtering() if is_noisy(_linear_errors(data, rows).numpy()) else self

    def filtering(self) -> "LatentProblem":
        return replace(self, series=prefiltered(self.series), prefiltered=True)

    def weights(self, base: LinearBase, n_parameters: int, n_context: int, seed: int) -> Weights:
        rng = np.random.default_rng(seed)
        return Weights.fresh(
            wire(base, self.objects), base, self.knowledge.forbidden, n_parameters, n_context, rng
        )

    def reading(self, lags: set[tuple[int, int]]) -> "LatentProblem":
        """Add lags. What one object reads, all do."""
        alike = {own: slot for slot in zip(*self.objects, strict=True) for own in slot}
        more = {(other, lag) for variable, lag in lags for other in alike.get(variable, [variable])}
        return replace(self, lags=self.lags | more)


@dataclass(frozen=True)
class Trials:
    prior: Prior
    n_context: int
    steps: int
    trainer: Trainer

    def choose(self, task: LatentProblem, graph: Graph, max_lag: int) -> LatentProblem:
        """Return `task` with the shortest history and the plainest tokens that will do."""
        scaling = task.series.scaling
        varying = np.unique(scaling.owner).tolist()
        pairs = np.argwhere(graph.selected & graph.across).tolist()
        found = {(v, int(graph.lag[v, state])) for v, state in pairs if v in varying}
        # Of the predicted row, only the controls are known.
        found -= {(state, 0) for state in range(scaling.n_states)}
        task = task.reading({(v, 1) for v in varying} | {(v, lag) for v, lag in found if not lag})
        if not len(task.data().base.free):
            raise ElsewiseError(
                "Every state follows a linear law exactly, so no hidden cause shows in these "
                "recordings. Fit them without `parameters` and `context`."
            )
        if not task.objects and not self.trainer.out_of_time():
            task = self._grouped(task)
        delays = {(v, lag) for v, lag in found if v >= scaling.n_states}
        orders = [
            {(v, lag + 1) for v in varying for lag in range(min(n, max_lag))} for n in _ORDERS
        ]
        options = [(delays, _DELAY_GAIN), *((lags, _LAG_GAIN) for lags in (found, *orders))]
        shortfall = None
        for number, (option, gain) in enumerate(options):
            longer = task.reading(option)
            if self.trainer.out_of_time():
                break
            # A long lag leaves out each episode's first rows, which may be the hard ones.
            rows = np.flatnonzero((data := longer.data()).transitions.usable)
            lower = _linear(data, task.series, rows)
            if (_linear(task.data(), task.series, rows) - lower).max() < gain:
                continue
            if shortfall is None:
                # Going on as before is easy to learn, so the law itself gets more time.
                shortfall = _shortfall(task, *self._run("one lag", task, 3))
            if shortfall.max() < gain:
                continue
            if (shortfall - lower).max() < gain:
                lower = _shortfall(longer, *self._run(f"lags {number}", longer, 1))
            if (shortfall - lower).max() > gain:
                task, shortfall = longer, lower
        return task

    def _grouped(self, task: LatentProblem) -> LatentProblem:
        guesses = [
            replace(task, objects=objects).reading(set(task.lags))
            for objects in guess_objects(task.series)
        ]
        if not guesses:
            return task
        costs = []
        for number, guess in enumerate([task, *guesses]):
            base, parts = self._run(f"tokens {number}", guess, 2)
            rows = sum(part.residuals.counts.sum() for part in parts)
            cost = sum(part.cost.sum() for part in parts) / rows + base.unit.log().sum()
            costs.append(float(cost) + _OBJECT_GAIN * len(base.free) * bool(number))
        return [task, *guesses][np.argmin(costs)]

    def _run(
        self, name: str, task: LatentProblem, length: int
    ) -> tuple[LinearBase, list[Explained]]:
        """Fit briefly, and explain held-out rows."""
        data = task.data()
        base, seed = data.base, self.trainer.seed
        if not len(base.free):
            return base, []
        weights = task.weights(base, self.prior.n_parameters, self.n_context, seed)
        stage = DenseStage(f"trial of {name}", length * self.steps, weights, data, self.prior)
        prior, blocks = stage.run(self.trainer), some(data.held_out, _ROWS // 2)
        return base, data.explain(weights.heads().detached(), prior, blocks)


def _shortfall(
    task: LatentProblem, base: LinearBase, parts: list[Explained]
) -> Float[Tensor, " variable"]:
    """Return the nats per row that each state's error costs, with its share of the hidden causes'.

    That share is by how much of the state they explain.
    """
    rows, divergence, (squares, explained) = 1e-9, 0.0, torch.zeros(2, len(base.free))
    for _, residuals, posterior, cost in parts:
        misses, jacobian, extra_variance = residuals.linearised(posterior.belief())
        rows += float(residuals.counts.sum())
        squares += (misses.square() + extra_variance) @ residuals.counts
        explained += jacobian.square().sum(dim=1) @ residuals.counts
        divergence += float(cost.sum() - residuals.nll(misses.square() + extra_variance).sum())
    shares = torch.nn.functional.normalize((explained / squares.clamp(min=1e-30)).log1p(), 1, 0)
    errors = (squares / rows).sqrt() * (shares * divergence / rows).exp()
    return _above_floor(errors, base, task.series)


def _linear(data: TransitionBlocks, series: Series, rows: np.ndarray) -> Float[Tensor, " variable"]:
    """Return the like of `_shortfall` for least squares, to spare trials that cannot pay."""
    rows = rows[:: int(np.ceil(len(rows) / _ROWS))]
    left = _linear_errors(data, rows)
    error = left.norm(dim=0) / max(1, len(rows) - len(data.base.taps) - 1) ** 0.5
    return _above_floor(error, data.base, series)


def _linear_errors(data: TransitionBlocks, rows: np.ndarray) -> Float[Tensor, "row free"]:
    inputs = data.transitions.inputs[:, rows].double()
    inputs = torch.cat([inputs, torch.ones_like(inputs[:1])]).T
    responses = data.transitions.responses[:, rows].double().T
    return responses - inputs @ (torch.linalg.pinv(inputs.T @ inputs) @ (inputs.T @ responses))


def _above_floor(errors: Float[Tensor, " free"], base: LinearBase, series: Series) -> Tensor:
    rows = series.rows_after(1)
    changes = torch.as_tensor((series.values[rows] - series.values[rows - 1]).std(axis=0))
    shares = errors * base.unit / changes[base.free] / _CLOSE_ENOUGH
    return changes.new_zeros(len(changes)).index_add(0, base.free, shares.clamp(min=1).log())
