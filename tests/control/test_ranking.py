"""Plans are ranked by the world model's own forecast."""

from dataclasses import replace
from itertools import repeat
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

import elsewise
from elsewise.control.ranking import Ranker
from elsewise.model.asking import read_states
from tests.billiards import draw, roll
from tests.model.copies import STORED
from tests.systems import drives

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("stored", ["format-3", "format-4"])
def test_every_kind_of_dynamics_gives_a_ranker_its_own_forecast(stored):
    world = elsewise.load(STORED / stored)
    data = STORED / "drives.csv" if stored == "format-3" else draw(roll(10, 40, 8, 1.2, True))
    rows, split = read_states(world.fitted, data).variables[:14], len(world.states)
    units = SimpleNamespace(turning=np.zeros(split, bool), states=torch.tensor)
    ranker = Ranker(SimpleNamespace(networks=SimpleNamespace(units=units)), world.fitted.system())
    for row in rows[:12]:
        ranker.see(row[None, :split])
        ranker.do(row[None, split:])
    miss = ranker._outcomes(rows[None, 11:13, split:])[0, 0].numpy() - rows[12, :split]
    assert np.median(np.abs(miss) / world.fitted.manifest.scaling.scale[:split]) < 0.5


def test_a_ranker_reads_the_hidden_causes_of_each_episode(kicked):
    system, log = kicked.fitted.system(), drives(seed=3, episodes=20).frame
    rows = np.stack(np.split(read_states(kicked.fitted, log).variables, 20))
    split = len(kicked.states)

    def error(system):
        units = SimpleNamespace(turning=np.zeros(split, bool), states=torch.tensor)
        ranker = Ranker(SimpleNamespace(networks=SimpleNamespace(units=units)), system)
        for row in rows.swapaxes(0, 1)[:30]:
            ranker.see(row[:, :split])
            ranker.do(row[:, split:])
        return (ranker._outcomes(rows[:, 29:35, split:]).numpy() - rows[:, 30:36, :split]).std()

    assert error(system) < 0.6 * error(replace(system, estimator=AtTheirMean(system.hidden)))


class AtTheirMean(NamedTuple):
    hidden: Any

    def infer(self, series, bounds):
        still = torch.zeros(len(bounds) - 1, 1, len(self.hidden.causes), dtype=torch.float64)
        return SimpleNamespace(predicted=lambda last, runs: repeat(still))
