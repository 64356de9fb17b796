"""What the one training loop needs to fit the critic and the diffusion model."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import softplus

from elsewise.control.context.filter import ContextBelief, ContextFilter
from elsewise.control.diffusion.network import PlanNetworks, Situation
from elsewise.control.diffusion.noise import Levels, Plans, draw_levels, noised
from elsewise.control.logs import PlannerLogs, Rows, rows_to_goal
from elsewise.training.process_group import process_group

_JUDGED, _JUDGED_ROWS = 2000, 25
# Plans are drawn from this many times as many stretches, the better ones more often.
_SIFTED = 3
# The share of a batch that is refined, and the weight and margin of the improvement loss.
_REFINED, _IMPROVEMENT, _MARGIN = 0.25, 0.1, 0.05


@dataclass(frozen=True, eq=False)
class PlannerBatches:
    """The logs, and the context of each row as the rows before it show it."""

    logs: PlannerLogs
    prior: ContextBelief
    context_filter: ContextFilter | None

    def draw(
        self, held_out: bool, count: int, rng: np.random.Generator
    ) -> tuple[Rows, Situation, Float[Tensor, " batch"]]:
        """Return rows, their situations, and their outcomes."""
        logs, rows = self.logs, rng.choice(self.logs.rows[held_out], count)
        goal, outcome = logs.hindsight(rows, rng)
        situation = Situation(logs.states[rows], self.prior.take(rows), logs.history(rows), goal)
        return rows, situation, outcome


class _Stage:
    def __init__(
        self, networks: PlanNetworks, batches: PlannerBatches, steps: int, critic: bool
    ) -> None:
        self.networks, self.batches, self.steps = networks, batches, steps
        self.settings = networks.settings
        self.parameters: dict[str, Tensor] = {
            name: weights
            for name, weights in networks.named_parameters()
            if name.startswith("critic.") == critic
        }


class CriticStage(_Stage):
    name, learning_rate = "critic", 0.004

    def __init__(self, networks: PlanNetworks, batches: PlannerBatches) -> None:
        # Distances to goals have walls in them, and take longer to learn than returns.
        steps = networks.settings.steps // (1 if networks.settings.goal else 3)
        super().__init__(networks, batches, steps, critic=True)

    def loss(self, rng: np.random.Generator) -> Tensor:
        return self._nll(False, 2 * self.settings.batch, rng)

    def validate(self) -> Float[Tensor, " part"]:
        return self._nll(True, 2 * _JUDGED, np.random.default_rng(0))[None]

    def _nll(self, held_out: bool, count: int, rng: np.random.Generator) -> Tensor:
        _, situation, outcome = self.batches.draw(held_out, count, rng)
        return -self.networks.expect(situation).log_prob(outcome).mean()


class PlanStage(_Stage):
    name, learning_rate = "plans", 0.003

    def __init__(self, networks: PlanNetworks, batches: PlannerBatches) -> None:
        super().__init__(networks, batches, networks.settings.steps, critic=False)
        settings, parts = self.settings, networks.parts
        # The steps that will be taken count most, and their actions more than their outcomes.
        by_step = 0.4 ** np.maximum(np.arange(settings.horizon) + 1 - settings.chunk, 0) + 0.03
        outcomes = sum(parts[1:])
        by_number = np.repeat([1, 0.3], [parts[0], outcomes]) / np.repeat(
            [parts[0], outcomes], [parts[0], outcomes]
        )
        weights = np.outer(by_step, by_number)
        weights[1:, parts[0] :] *= settings.mode != "policy"
        self.weights = torch.tensor(weights / weights.sum()).to(networks.place)

    def loss(self, rng: np.random.Generator) -> Tensor:
        rows, situation, return_quantile = self._draw(False, self.settings.batch, rng)
        own = process_group().of_batch(np.arange(len(rows)), 16)
        return self._loss(
            rows[own], situation.take(torch.as_tensor(own)), return_quantile[own], rng
        )

    def validate(self) -> Float[Tensor, " part"]:
        rng = np.random.default_rng(0)
        return self._loss(*self._draw(True, _JUDGED, rng), rng, refine=False)[None]

    @torch.no_grad()
    def return_quantiles(
        self, rows: Rows, situation: Situation, outcome: Tensor
    ) -> Float[Tensor, " batch"]:
        """Return how well each stretch did, from 0 to 1, beside others that began alike."""
        usual, logs = self.networks.expect(situation), self.batches.logs
        if not self.settings.goal:
            return usual.cdf(outcome)
        # When a far goal was reached says little of the first steps, so they are judged themselves.
        span = rows_to_goal(outcome).round().clamp(1, _JUDGED_ROWS)
        later = situation._replace(states=logs.states[rows + span.long().cpu().numpy()])
        gained = rows_to_goal(usual.mean) - rows_to_goal(self.networks.expect(later).mean)
        return (gained / span - 1 + (outcome - usual.mean) / usual.scale / 2).sigmoid()

    @torch.no_grad()
    def action_error(self) -> float:
        """Return the held-out squared error of the mean plan's action, over the mean action's."""
        rows, situation, return_quantile = self._draw(True, _JUDGED, np.random.default_rng(0))
        planned = self.networks.action(
            situation, self.networks.sketch(situation, return_quantile)[1][:, 0]
        )
        taken = self.batches.logs.steps.action[rows]
        return float((planned - taken).square().mean() / taken.square().mean().clamp(min=1e-12))

    def _draw(
        self, held_out: bool, count: int, rng: np.random.Generator
    ) -> tuple[Rows, Situation, Tensor]:
        if not self.settings.target_quantile:
            return self.batches.draw(held_out, count, rng)
        rows, situation, outcome = self.batches.draw(held_out, _SIFTED * count, rng)
        return_quantile = self.return_quantiles(rows, situation, outcome)
        chances = return_quantile.cpu().double().numpy() ** 2 + 0.03
        kept = rng.choice(len(rows), count, replace=False, p=chances / chances.sum())
        return rows[kept], situation.take(torch.as_tensor(kept)), return_quantile[kept]

    def _loss(
        self,
        rows: Rows,
        situation: Situation,
        return_quantile: Tensor,
        rng: np.random.Generator,
        refine: bool = True,
    ) -> Tensor:
        networks, context_filter = self.networks, self.batches.context_filter
        steps, known = self.batches.logs.following(rows)
        clean = networks.plans_of(steps)
        levels = draw_levels(rng, len(rows), self.settings).to(clean).where(known, 1)
        white = torch.as_tensor(rng.standard_normal(clean.shape, np.float32)).to(clean)
        noisy, sketch = noised(clean, white, levels), networks.sketch(situation, return_quantile)

        def errors(plans: Plans) -> Float[Tensor, " batch"]:
            squares = (plans - clean[: len(plans)]).square() * known[: len(plans), :, None]
            return (squares * self.weights).sum(dim=(1, 2))

        first = networks.denoise(sketch, noisy, levels)
        with_prior = errors(first)
        loss = with_prior.mean() + errors(sketch[1]).mean() / 2
        if not networks.acts:
            loss = (
                loss
                + (networks.action(situation, clean[:, 0]) - steps.action[:, 0]).square().mean()
            )
        if (
            refine
            and self.settings.refine
            and networks.foresees
            and context_filter
            and context_filter.drift
        ):
            some = slice(int(_REFINED * len(rows)))
            refined = self._refined(rows[some], situation.take(some), first[some], levels[some])
            again = networks.denoise(
                networks.sketch(refined, return_quantile[some]), noisy[some], levels[some]
            )
            with_posterior = errors(again).mean()
            lead = with_posterior.log() - with_prior[some].mean().detach().log()
            improvement = softplus(lead + _MARGIN) * with_posterior.detach()
            loss = loss + _REFINED * with_posterior + _IMPROVEMENT * improvement
        return loss

    def _refined(self, rows: Rows, situation: Situation, plans: Plans, levels: Levels) -> Situation:
        """Half the posteriors read the real next step, and half the estimate, as when acting."""
        context_filter, half = self.batches.context_filter, len(rows) // 2
        assert context_filter is not None
        seen = context_filter.factors(self.batches.logs.steps.take(rows[:half]))
        real = situation.belief.take(slice(half)).given(seen)
        rest = slice(half, None)
        imagined = self.networks.imagined(
            situation.take(rest), plans[rest], levels[rest, 0], context_filter
        )
        return situation._replace(
            belief=ContextBelief(*map(torch.cat, zip(real, imagined, strict=True)))
        )
