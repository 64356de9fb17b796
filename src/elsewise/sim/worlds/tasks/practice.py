"""A teacher for a legged task, by proximal policy optimisation (Schulman et al., 2017).

It is told the true context, and serves only to record logs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from elsewise.sim.worlds.tasks.task import Bodies, Contexts, Observations, Rewards, Task, Teacher
from elsewise.training.devices import one_thread
from elsewise.training.loop import Trainer, seeded
from elsewise.training.networks import perceptron
from elsewise.training.soap import LayerSoap

# A round moves this many bodies by this many steps, and is followed by this many updates.
_BODIES, _STEPS, _UPDATES, _BATCH = 64, 32, 12, 512
_DISCOUNT, _TRACE, _CLIP = 0.96, 0.9, 0.2
_RESTARTED = 0.2


class _Experience(NamedTuple):
    inputs: Float[Tensor, "sample input"]
    actions: Float[Tensor, "sample control"]
    likelihood: Float[Tensor, " sample"]
    advantage: Float[Tensor, " sample"]
    value: Float[Tensor, " sample"]


class _Practice:
    name, learning_rate = "teacher", 0.0015

    def __init__(self, task: Task, tilt: Callable[[Bodies], Rewards], rounds: int) -> None:
        self.task, self.tilt, self.steps = task, tilt, rounds * _UPDATES
        rng = np.random.default_rng(0)
        bodies, contexts = self._starts(rng, _BODIES), self._contexts(rng, _BODIES, _STEPS)
        self.bodies, self.updates, seen = torch.tensor(bodies), torch.zeros(()), []
        for context in contexts[:-1]:
            flailing = rng.uniform(-1, 1, (_BODIES, len(task.controls)))
            bodies = task.advance(bodies, flailing, context)[0]
            seen.append(np.hstack([task.observe(bodies), context]))
        self.centre, self.scale = np.mean(seen, axis=(0, 1)), np.std(seen, axis=(0, 1))
        self.actor = perceptron(len(self.centre), 96, 96, len(task.controls), last=0.05)
        self.critic = perceptron(len(self.centre), 96, 96, 1)
        self.log_spread = nn.Parameter(torch.full((len(task.controls),), -0.7))
        networks = nn.ModuleDict({"actor": self.actor, "critic": self.critic})
        self.parameters: dict[str, Tensor] = dict(networks.named_parameters())
        self.parameters |= {"spread": self.log_spread, "bodies": self.bodies, "done": self.updates}

    def act(self, seen: Observations, contexts: Contexts) -> np.ndarray:
        with torch.no_grad():
            return self.actor(self._inputs(seen, contexts)).numpy()

    def loss(self, rng: np.random.Generator) -> Tensor:
        # Checkpoints fall between rounds, so a resumed run needs only the bodies.
        if int(self.updates) % _UPDATES == 0:
            self.round = self._play(rng)
        self.updates += 1
        rows = rng.choice(_BODIES * _STEPS, _BATCH, replace=False)
        inputs, actions, before, advantage, value = (part[rows] for part in self.round)
        ratio = (self._likelihood(inputs, actions) - before).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantage)
        return (self.critic(inputs)[:, 0] - value).square().mean() - gain.mean()

    def validate(self) -> Float[Tensor, " part"]:
        rng, cost = np.random.default_rng(0), 0.0
        bodies = self._starts(rng, 12)
        for context in self._contexts(rng, 12, 80):
            actions = self.act(self.task.observe(bodies), context).clip(-1, 1)
            bodies, rewards = self.task.advance(bodies, actions, context)
            cost -= float(np.mean(rewards - self.tilt(bodies)))
        return torch.tensor([cost])

    @torch.no_grad()
    def _play(self, rng: np.random.Generator) -> _Experience:
        restarted = (rng.random(_BODIES) < _RESTARTED) | (self.tilt(self.bodies.numpy()) > 1)
        bodies = np.where(restarted[:, None], self._starts(rng, _BODIES), self.bodies.numpy())
        contexts = self._contexts(rng, _BODIES, _STEPS)
        inputs, actions, rewards = [self._inputs(self.task.observe(bodies), contexts[0])], [], []
        for step in range(_STEPS):
            white = torch.tensor(rng.standard_normal((_BODIES, len(self.log_spread)))).float()
            actions.append(self.actor(inputs[-1]) + self.log_spread.exp() * white)
            applied = actions[-1].clamp(-1, 1).numpy()
            bodies, reward = self.task.advance(bodies, applied, contexts[step])
            # Without this it may learn to slide along on its back.
            rewards.append(torch.tensor(reward - self.tilt(bodies)).float())
            inputs.append(self._inputs(self.task.observe(bodies), contexts[step + 1]))
        self.bodies.copy_(torch.tensor(bodies))
        values = self.critic(torch.stack(inputs))[..., 0]
        advantage = (1 - _DISCOUNT) * torch.stack(rewards) + _DISCOUNT * values[1:] - values[:-1]
        for step in range(_STEPS - 2, -1, -1):
            advantage[step] += _DISCOUNT * _TRACE * advantage[step + 1]
        seen, taken, gained = torch.cat(inputs[:-1]), torch.cat(actions), advantage.ravel()
        standard = (gained - gained.mean()) / gained.std()
        return _Experience(
            seen, taken, self._likelihood(seen, taken), standard, gained + values[:-1].ravel()
        )

    def _likelihood(self, inputs: Tensor, actions: Tensor) -> Tensor:
        white = (actions - self.actor(inputs)) / self.log_spread.exp()
        return -white.square().sum(dim=1) / 2 - self.log_spread.sum()

    def _inputs(self, seen: Observations, contexts: Contexts) -> Tensor:
        standard = (np.hstack([seen, contexts]) - self.centre) / self.scale
        return torch.tensor(standard.clip(-6, 6)).float()

    def _starts(self, rng: np.random.Generator, count: int) -> Bodies:
        return np.stack([self.task.start(rng) for _ in range(count)])

    def _contexts(self, rng: np.random.Generator, count: int, steps: int) -> np.ndarray:
        return np.stack([self.task.draw_context(rng, steps + 1) for _ in range(count)], axis=1)


def practise(
    task: Task, tilt: Callable[[Bodies], Rewards], rounds: int, trainer: Trainer
) -> Teacher:
    with seeded(trainer.seed), one_thread():
        stage = _Practice(task, tilt, rounds)
        trainer.train(stage, LayerSoap)
    return stage.act
