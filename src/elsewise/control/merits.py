"""What plans are asked to do well by. Held-out episodes choose among the candidates.

The more an outcome tells of the action before it, the less of it is luck. One that misleads on
held-out episodes was learned by heart, and cloning is then the better plan.
"""

from collections.abc import Mapping

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.control.logs import PlannerLogs, Rows
from elsewise.control.settings import DISCOUNT, Merit
from elsewise.training.loop import Trainer, seeded
from elsewise.training.networks import perceptron
from elsewise.training.soap import LayerSoap

_UNITS, _BATCH, _JUDGED, _SHARE = 96, 512, 20_000, 0.5
# The shares of cloning's error that the discounted return may add, and that another outcome must
# save beyond it. A return that only tells how steady a hand was saves nothing, and still helps.
_HARMLESS, _BETTER = 0.02, 0.05
# Where rewards come soon, values are learned well and hold less luck, so they win what is as close.
_TIE = 0.005


class _Probe:
    """Predicts an action from its situation and one of the outcomes, or none."""

    name, learning_rate = "choosing a merit", 0.005

    def __init__(
        self,
        logs: PlannerLogs,
        inputs: Float[Tensor, "row input"],
        outcomes: Float[Tensor, "row merit"],
        seed: int,
    ) -> None:
        self.logs, self.inputs, self.steps = logs, inputs, int(_SHARE * logs.settings.steps)
        spread, centre = torch.std_mean(outcomes[logs.rows[0]], dim=0)
        self.outcomes = ((outcomes - centre) / spread.clamp(min=1e-6)).clamp(-4, 4)
        self.shown = torch.eye(outcomes.shape[1] + 1)[:, 1:].to(inputs)
        sizes = inputs.shape[1] + 2 * outcomes.shape[1], _UNITS, _UNITS, logs.steps.action.shape[1]
        with seeded(seed):
            self.network = perceptron(*sizes).to(inputs)
        self.parameters: dict[str, Tensor] = dict(self.network.named_parameters())

    def error(self, rows: Rows, merit: np.ndarray) -> Tensor:
        shown = self.shown[merit]
        given = torch.cat([self.inputs[rows], shown, shown * self.outcomes[rows]], dim=1)
        return (self.network(given) - self.logs.steps.action[rows]).square().mean()

    def loss(self, rng: np.random.Generator) -> Tensor:
        rows = rng.choice(self.logs.rows[0], _BATCH)
        return self.error(rows, rng.integers(len(self.shown), size=_BATCH))

    @torch.no_grad()
    def errors(self, count: int) -> Float[Tensor, " one_and_merit"]:
        rows = self.logs.rows[1][:: -(-len(self.logs.rows[1]) // count)]
        return torch.stack([self.error(rows, 0 * rows + k) for k in range(len(self.shown))])

    def validate(self) -> Float[Tensor, " part"]:
        return self.errors(_BATCH).mean()[None]


def choose_merit(
    logs: PlannerLogs, inputs: Tensor, outcomes: Mapping[Merit, Tensor], trainer: Trainer
) -> Merit:
    """The discounted return is the first of the `outcomes`, and any progress the second."""
    probe = _Probe(logs, inputs, torch.stack([*outcomes.values()], dim=1), trainer.seed)
    trainer.train(probe, LayerSoap)
    cloned, *errors = probe.errors(_JUDGED).tolist()
    saved = 1 - np.array(errors) / max(cloned, 1e-12)
    lead = -_TIE if logs.settings.discount <= DISCOUNT else _BETTER
    if len(saved) > 1 and saved[1] > max(saved[0], 0) + lead:
        return [*outcomes][1]
    return "return" if saved[0] > -_HARMLESS or trainer.cut_short else "none"
