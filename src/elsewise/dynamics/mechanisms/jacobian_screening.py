"""Looks for edges that only a learned mechanism can see, such as three causes acting together.

A network per state reads every variable and learns what the graph's regressions left over. Its
Jacobian, taken at each recorded state and control, names suspects. A suspect counts as far as a
network without it does worse on held-out rows than one with it.
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from elsewise.graph.discovery import EdgeTests
from elsewise.graph.evidence import deviate, p_value
from elsewise.graph.selection import Selection
from elsewise.training.loop import Trainer
from elsewise.training.process_group import process_group
from elsewise.training.windows import Split

_LAGS, _UNITS, _SUSPECTS = 3, 32, 3
_MOST_CHANNELS, _LEAST_ROWS, _MOST_JUDGED = 64, 1000, 4000
# The share of the held-out leftover that a network must explain to be worth questioning.
_PROMISING = 0.03
_SPARSITY = 2e-3
_BLOCKS = 30


class ScreeningNetworks:
    """One small network per row of `visible`, each fitting its own row of `leftovers`."""

    steps, learning_rate = 600, 0.02

    def __init__(
        self,
        name: str,
        inputs: Float[Tensor, "sample input"],
        leftovers: Float[Tensor, "network sample"],
        visible: Bool[np.ndarray, "network input"],
        held_out: Bool[np.ndarray, " sample"],
        seed: int,
    ) -> None:
        self.name, self.inputs, self.leftovers = name, inputs, leftovers
        self.visible = torch.as_tensor(visible)[:, None]
        self.training, self.judged = (
            np.flatnonzero(~held_out),
            np.flatnonzero(held_out)[:_MOST_JUDGED],
        )
        generator, count = torch.Generator().manual_seed(seed), len(visible)
        fan_in = self.visible.sum(dim=2, keepdim=True).clamp(min=1)
        start = {
            "first": torch.randn(count, _UNITS, inputs.shape[1], generator=generator)
            / fan_in.sqrt(),
            "bias": 0.5 * torch.randn(count, _UNITS, 1, generator=generator),
            "last": torch.zeros(count, 1, _UNITS),
        }
        self.parameters = {name: value.requires_grad_() for name, value in start.items()}

    def predict(
        self, inputs: Float[Tensor, "*network input sample"]
    ) -> Float[Tensor, "network sample"]:
        first, bias, last = self.parameters.values()
        return (last @ torch.nn.functional.gelu((first * self.visible) @ inputs + bias))[:, 0]

    def errors(self, rows: np.ndarray) -> Float[Tensor, "network sample"]:
        return (self.predict(self.inputs[rows].T) - self.leftovers[:, rows]).square()

    def loss(self, rng: np.random.Generator) -> Tensor:
        # Inputs that do not earn their weights lose them, which sharpens the Jacobian.
        weights = self.parameters["first"].norm(dim=1).sum(dim=1)
        return (
            self.errors(process_group().of_batch(rng.choice(self.training, 256))).mean(dim=1)
            + _SPARSITY * weights
        ).mean()

    def validate(self) -> Float[Tensor, " network"]:
        return self.errors(self.judged).mean(dim=1)

    def jacobian_size(self) -> Float[np.ndarray, "network input"]:
        inputs = (
            self.inputs[self.training[:1000]].T.repeat(len(self.visible), 1, 1).requires_grad_()
        )
        (jacobian,) = torch.autograd.grad(self.predict(inputs).sum(), inputs)
        return jacobian.square().mean(dim=2).sqrt().numpy()


def screen_edges(
    evidence: EdgeTests, selection: Selection, split: Split, trainer: Trainer
) -> EdgeTests:
    """Return `evidence` with what the networks add to it."""
    series, rows = split.everything.series, evidence.rows
    if len(rows) < _LEAST_ROWS or series.channels.shape[1] > _MOST_CHANNELS:
        return evidence
    lags = np.arange(1, min(_LAGS, evidence.max_lag) + 1)
    inputs = torch.as_tensor(series.channels[rows[:, None] - lags].reshape(len(rows), -1))
    inputs = inputs.float().clamp(-4, 4)
    owner, lag = np.tile(series.scaling.owner, len(lags)), np.repeat(lags, series.channels.shape[1])
    leftovers = evidence.innovations / evidence.innovation_size[:, None]
    leftovers = (
        torch.as_tensor(leftovers * (evidence.noise_level > 1)[:, None]).float().clamp(-5, 5)
    )
    held_out, known = np.isin(rows, split.held_out.rows), selection.lagged

    visible = (known | selection.optional)[owner].T
    scouts = ScreeningNetworks("scouting", inputs, leftovers, visible, held_out, trainer.seed)
    unexplained = leftovers[:, scouts.judged].square().mean(dim=1)
    promising = np.flatnonzero(trainer.train(scouts) < (1 - _PROMISING) * unexplained)
    size = scouts.jacobian_size()
    trials = []
    for state in promising.tolist():
        by_size = np.argsort(-size[state])
        notable = by_size[size[state, by_size] > 0.25 * size[state].max()]
        suspects = [*dict.fromkeys(owner[k] for k in notable if not known[owner[k], state])]
        inputs_seen = known[owner, state] | np.isin(owner, suspects[:_SUSPECTS])
        trials += [(state, cause, inputs_seen) for cause in suspects[:_SUSPECTS]]
    if not trials:
        return evidence

    states = [state for state, _, _ in trials]
    visible = np.array(
        [seen & ((owner != cause) | keep) for keep in (True, False) for _, cause, seen in trials]
    )
    judges = ScreeningNetworks(
        "testing suspects", inputs, leftovers[states * 2], visible, held_out, trainer.seed
    )
    trainer.train(judges)
    with torch.no_grad():
        with_cause, without = judges.errors(judges.judged).view(2, len(trials), -1).numpy()
    tests = [deepcopy(evidence.lagged), deepcopy(evidence.given_present)]
    curved = [list(hints) for hints in evidence.curved]
    for (state, cause, _), kept, lost in zip(trials, with_cause, without, strict=True):
        # Neighbouring rows err alike, so the gain is judged by blocks.
        gains = np.array([block.mean() for block in np.array_split(lost - kept, _BLOCKS)])
        found = max(0.0, gains.mean() / (gains.std(ddof=1) + 1e-12) * np.sqrt(_BLOCKS))
        found = float(deviate(np.log(p_value(min(found, 30))), len(known)))
        share = float(gains.mean() / lost.mean())
        if share < _PROMISING or found <= min(test.deviate[cause, state] for test in tests):
            continue
        strongest = int(lag[np.argmax(size[state] * (owner == cause))])
        curved[state].insert(0, (int(cause), strongest))
        for test in tests:
            test.deviate[cause, state], test.share[cause, state] = found, share
            test.lag[cause, state] = strongest
    return replace(evidence, lagged=tests[0], given_present=tests[1], curved=curved)
