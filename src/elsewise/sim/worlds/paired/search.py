"""Looks for experiments that pass the two filters of Janny et al. (2022), equations 7 and 8."""

from typing import NamedTuple

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.sim.worlds.paired.physics import Outcomes
from elsewise.sim.worlds.paired.world import (
    Masses,
    Motion,
    PairedWorld,
    every_mass,
    with_one_swapped,
)

# Two runs differ if some object is this far from itself on average. The paper's threshold is 100
# over 150 frames, and its objects and scenes are the size of ours.
APART = 100 / 150
_MOST_STARTS = 5000


class Trial(NamedTuple):
    """An experiment before it is filmed."""

    masses: Masses
    told: str
    observed: Motion
    changed: Motion


def differ(one: Motion, other: Motion) -> bool:
    distances = np.linalg.norm(one[..., :3] - other[..., :3], axis=-1)
    return bool(distances.mean(axis=0).max() > APART)


def is_counterfactual(changed: Outcomes, masses: Masses) -> bool:
    """Say whether the outcome hangs on some one object's mass."""
    others = with_one_swapped(masses, changed.start.present)
    return any(differ(changed.under(masses), changed.under(other)) for other in others)


def is_identifiable(observed: Outcomes, changed: Outcomes, masses: Masses) -> bool:
    """Say whether all masses that explain the observed run agree on the changed one."""
    # The nearest masses are the likeliest to be mistaken, and one mistake settles it.
    others = sorted(every_mass(len(masses)), key=lambda other: np.not_equal(other, masses).sum())
    return not any(
        not differ(observed.under(masses), observed.under(other))
        and differ(changed.under(masses), changed.under(other))
        for other in others
    )


def find_trial(world: PairedWorld, seed: int, number: int, steps: int, filtered: bool) -> Trial:
    """Return experiment `number`, which depends on no other."""
    wish, rng = world.wish(seed, number), np.random.default_rng([seed, 0, number])
    masses = wish.masses
    for _ in range(_MOST_STARTS):
        start, changes = world.propose(rng, wish)
        observed = Outcomes(world, start, steps)
        for change in changes:
            changed = Outcomes(world, change.start, steps)
            if (
                world.grants(wish, observed.under(masses), changed.under(masses))
                and is_counterfactual(changed, masses)
                and (not filtered or is_identifiable(observed, changed, masses))
            ):
                return Trial(masses, change.told, observed.under(masses), changed.under(masses))
    raise ElsewiseError(
        f"None of {_MOST_STARTS:,} scenes of {world.name} passed the filters for experiment "
        f"{number}. Try another `seed` or `steps`."
    )
