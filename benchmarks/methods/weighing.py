"""A graph network and a GRU that tell each object's mass from the true states of the observed run.

It is supervised by ground truth, and measures the data, not a method: how much of the masses the
observed runs give away (Filtered-CoPhy, appendix A.1). Importing this file imports torch.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from elsewise.sim.worlds import Experiment

# An object's position, upright axis, velocity, spin and change of velocity.
Vectors = Float[Tensor, "run time object 5 3"]
Objects = Bool[Tensor, "run object"]

_WIDTH, _BATCH, _LEARNING_RATE, _FRAMES = 32, 32, 6e-3, 16


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.own, self.other = nn.Linear(15, _WIDTH), nn.Linear(15, _WIDTH)
        self.message = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU())
        self.node = nn.Sequential(nn.Linear(15 + _WIDTH, _WIDTH), nn.ReLU())
        self.memory = nn.GRU(_WIDTH, _WIDTH)
        self.verdict = nn.Sequential(nn.Linear(2 * _WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    def forward(self, vectors: Vectors, present: Objects) -> Float[Tensor, "run object"]:
        """Return the log odds that each object is heavy."""
        states = vectors.flatten(-2).transpose(0, 1)
        others = (present[:, None] & ~torch.eye(present.shape[1], dtype=torch.bool)).float()
        messages = self.message(self.own(states)[:, :, :, None] + self.other(states)[:, :, None])
        nodes = self.node(torch.cat([states, (messages * others[..., None]).sum(dim=3)], dim=-1))
        summary = self.memory(nodes.flatten(1, 2))[0].mean(dim=0).unflatten(0, present.shape)
        return self.verdict(torch.cat([summary, others @ summary / 2], dim=-1))[..., 0]


def accuracy(
    training: Sequence[Experiment], test: Sequence[Experiment], seed: int, steps: int = 1200
) -> float:
    """Return the share of the test's objects that are rightly called light or heavy."""
    torch.manual_seed(seed)
    vectors, masses = _arrays([*training, *test])
    known, present = len(training), masses > 0
    heavy = masses > masses[:known][present[:known]].mean()
    vectors /= vectors[:known].square().mean(dim=(0, 1, 2, 4)).sqrt().clamp(min=1e-6)[:, None]
    network = Network()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, steps)
    for _ in range(steps):
        rows = torch.randint(known, (_BATCH,))
        odds, counted = network(_turned(vectors[rows]), present[rows]), present[rows]
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(odds[counted], heavy[rows][counted].float()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        right = (network(vectors[known:], present[known:]) > 0) == heavy[known:]
    return float(right[present[known:]].float().mean())


def _arrays(experiments: Sequence[Experiment]) -> tuple[Vectors, Float[Tensor, "run object"]]:
    """Lay the runs out alike, with zeros for the objects that one lacks."""
    objects, length = max(len(own.masses) for own in experiments), len(experiments[0].states["ab"])
    stride = max(1, length // _FRAMES)
    vectors = np.zeros((len(experiments), len(range(0, length, stride)), objects, 5, 3))
    masses = np.zeros((len(experiments), objects))
    for row, own in enumerate(experiments):
        position, turn, velocity, spin = np.split(own.states["ab"][::stride], [3, 7, 10], axis=-1)
        upright = Rotation.from_quat(turn.reshape(-1, 4)).apply([0, 0, 1]).reshape(position.shape)
        change = np.diff(velocity, axis=0, prepend=velocity[:1])
        count = len(own.masses)
        vectors[row, :, :count] = np.stack([position, upright, velocity, spin, change], axis=2)
        masses[row, :count] = own.masses
    return torch.tensor(vectors).float(), torch.tensor(masses)


def _turned(vectors: Vectors) -> Vectors:
    """Turn each run about the vertical, which changes nothing of its physics."""
    angles = np.outer(2 * np.pi * torch.rand(len(vectors)).numpy(), [0, 0, 1])
    turns = torch.tensor(Rotation.from_rotvec(angles).as_matrix()).float()
    return (vectors.flatten(1, 3) @ turns).view_as(vectors)
