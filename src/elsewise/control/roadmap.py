"""Ways to far goals, joined from the logs' own moves.

Logs seldom go straight to a far place, so plans are only good at near ones. They are given the
next few places of the shortest way, as in Eysenbach et al. (arXiv:1906.05253).
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from elsewise.control.diffusion.network import PlanNetworks, Situation
from elsewise.control.logs import PlannerLogs, rows_to_goal
from elsewise.control.scaling import States

_PLACES, _ROWS_EACH, _SAMPLE = 300, 100, 20_000
# The other states count this much beside the goal's, in telling places apart.
_OTHERS = 0.2
# A move that was never made counts as made this often.
_GUESSED = 0.2
# A waypoint skips between these many places, and is at most this many rows away by the critic.
_LEAST, _AHEAD, _NEAR = 3, 12, 70


@dataclass(frozen=True, eq=False)
class Roadmap:
    # Logged states, and the place after each on the way to each. Without a way, it is the latter.
    places: States
    onward: Int[Tensor, "place place"]

    def waypoints(self, networks: PlanNetworks, situation: Situation) -> States:
        """Return the farthest place of each way that is near, or the goal if that is."""
        here = _nearest(networks, situation.states, self.places, _OTHERS)
        there, way = _nearest(networks, situation.goal, self.places, 0), []
        for _ in range(_AHEAD):
            here = self.onward[here, there]
            way.append(situation.goal.where((here == there)[:, None], self.places[here]))
        goals, cases = torch.stack(way, dim=1), torch.arange(len(here))
        asked = situation.take(cases.repeat_interleave(_AHEAD))._replace(goal=goals.flatten(0, 1))
        near = rows_to_goal(networks.expect(asked).mean).view(-1, _AHEAD) < _NEAR
        return goals[cases, (near * torch.arange(_AHEAD)).amax(dim=1).clamp(min=_LEAST)]


def learn_roadmap(networks: PlanNetworks, logs: PlannerLogs) -> Roadmap:
    rng, states, rows = np.random.default_rng(0), logs.states.cpu(), np.flatnonzero(logs.ahead > 0)
    sample = states[rng.permutation(rows)[:_SAMPLE]]
    # Each place is the farthest from those before, so that rare stretches have theirs too.
    chosen, apart = [0], torch.full((len(sample),), torch.inf)
    for _ in range(min(_PLACES, len(rows) // _ROWS_EACH)):
        apart = apart.minimum(_apart(networks, sample, sample[chosen[-1:]], _OTHERS)[:, 0])
        chosen.append(int(apart.argmax()))
    places = sample[chosen]
    owner = torch.cat([_nearest(networks, own, places, _OTHERS) for own in states.split(_SAMPLE)])
    moves = np.zeros((len(places),) * 2)
    np.add.at(moves, (owner[rows], owner[rows + 1]), 1)
    lengths = _apart(networks, places, places, _OTHERS).numpy()
    # A place may never have been left, or entered. Its nearest is then the best guess.
    beside = np.eye(len(places))[np.argsort(lengths, axis=1)[:, :2]].sum(axis=1)
    moves = np.maximum(moves, _GUESSED * (beside + beside.T))
    # A move that was made once may have been luck.
    lengths = lengths * (1 + 1 / moves.clip(_GUESSED))
    # Backwards, a place's predecessor is its successor.
    _, before = dijkstra((lengths * (moves > 0)).T, return_predecessors=True)
    onward = np.where(before.T < 0, np.arange(len(places)), before.T)
    return Roadmap(places, torch.tensor(onward).contiguous())


def _apart(
    networks: PlanNetworks, states: States, places: States, others: float
) -> Float[Tensor, "row place"]:
    weights = torch.full((states.shape[1],), others).index_fill(0, torch.tensor(networks.goal), 1)
    turning = torch.as_tensor(networks.units.turning)
    one, other = (
        torch.cat([own.where(~turning, own.sin()), own.cos() * turning], dim=1) * weights.repeat(2)
        for own in (states, places)
    )
    return torch.cdist(one, other)


def _nearest(
    networks: PlanNetworks, states: States, places: States, others: float
) -> Int[Tensor, " row"]:
    return _apart(networks, states, places, others).argmin(dim=1)
