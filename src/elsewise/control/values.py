"""What each logged row is worth if the better of the logs' ways are taken from there on.

An episode's own return also holds all its later blunders. This value lets a stretch be judged by
where it led. It is an upper expectile of bootstrapped returns (Kostrikov et al., arXiv:2110.06169).
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.control.logs import PlannerLogs, Rows
from elsewise.training.loop import Trainer, seeded
from elsewise.training.networks import perceptron
from elsewise.training.soap import LayerSoap

_UNITS, _BATCH, _CHUNK = 128, 512, 50_000
_EXPECTILE, _SPAN, _JUDGED_SPAN = 0.8, 6, 3
# The share of the steps that learn the episodes' own returns, as a start.
_PLAIN = 0.1
# The share of a gain that must come true.
_EARNED = 0.5


class ValueStage:
    name, learning_rate = "values", 0.003

    def __init__(self, logs: PlannerLogs, inputs: Float[Tensor, "row input"], seed: int) -> None:
        self.logs, self.inputs, self.steps = logs, inputs, logs.settings.steps
        with seeded(seed):
            self.network = perceptron(inputs.shape[1], _UNITS, _UNITS, 1, last=0.3).to(inputs)
        known = logs.returns[logs.rows[0]]
        self.centre, self.scale = known.mean(), known.std().clamp(min=1e-6)
        self.bounds = logs.returns.min(), logs.steps.reward.max().maximum(logs.returns.max())
        self.done = inputs.new_zeros(())
        self.parameters = dict(self.network.named_parameters()) | {"done": self.done}

    def value(self, rows: Rows) -> Float[Tensor, " batch"]:
        return self.centre + self.scale * self.network(self.inputs[rows])[:, 0]

    @torch.no_grad()
    def outcome(self, rows: Rows, span: int) -> Float[Tensor, " batch"]:
        """Return the rewards of up to `span` rows, and then the value of where they led."""
        logs, discount = self.logs, self.logs.settings.discount
        taken = logs.ahead[rows].clip(max=span)
        later, offsets = rows + taken, np.arange(span)
        weights = (1 - discount) * discount**offsets * (offsets < taken[:, None])
        rewards = logs.steps.reward[np.minimum(rows[:, None] + offsets, later[:, None]), 0]
        rest = self.value(later).clamp(*self.bounds)
        rest = logs.returns[later].where(torch.as_tensor(logs.final[later]).to(rest.device), rest)
        return (rewards * rest.new_tensor(weights)).sum(1) + rest.new_tensor(discount**taken) * rest

    def loss(self, rng: np.random.Generator) -> Tensor:
        rows, plain = rng.choice(self.logs.rows[0], _BATCH), float(self.done) < _PLAIN * self.steps
        target = self.logs.returns[rows] if plain else self.outcome(rows, _SPAN)
        miss = (target - self.value(rows)) / self.scale
        return (torch.where(miss > 0, _EXPECTILE, 1 - _EXPECTILE) * miss.square()).mean()

    def validate(self) -> Float[Tensor, " part"]:
        """Targets move with the network, so errors do not compare: the latest is the best."""
        return -self.done[None]

    def after_step(self, done: int, rng: np.random.Generator) -> None:
        self.done.fill_(done)


def progress(logs: PlannerLogs, inputs: Tensor, trainer: Trainer) -> Float[Tensor, " row"] | None:
    """Return the value that each row's next steps gain, unless held-out returns belie it."""
    stage = ValueStage(logs, inputs, trainer.seed)
    trainer.train(stage, LayerSoap, stage.after_step)
    chunks = np.array_split(np.arange(len(inputs)), -(-len(inputs) // _CHUNK))
    with torch.no_grad():
        values = torch.cat([stage.value(rows) for rows in chunks])
        gains = torch.cat([stage.outcome(rows, _JUDGED_SPAN) for rows in chunks]) - values
    held = torch.stack([values**0, values, gains, logs.returns], dim=1)[logs.rows[1]].cpu().numpy()
    earned = np.linalg.lstsq(held[:, :-1], held[:, -1])[0][-1]
    return gains / gains[logs.rows[0]].std().clamp(min=1e-9) if earned > _EARNED else None
