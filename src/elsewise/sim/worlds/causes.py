"""The truth about a run's hidden causes, and what borrowing them would have done."""

from dataclasses import replace

import numpy as np

from elsewise.sim.worlds.particles import ParticleWorld
from elsewise.sim.worlds.truth import BORROWS, Counterfactual, HiddenCauses, answer
from elsewise.sim.worlds.world import Simulation


def hidden_causes(run: Simulation) -> HiddenCauses | None:
    """Return what the recording leaves out, if its world has hidden causes."""
    world = run.world
    if not isinstance(world, ParticleWorld):
        return None
    states = run.values[..., : len(world.states)]
    parameters, context = np.dsplit(run.noise[:, 1:, len(world.states) :], [len(world.parameters)])
    # The context is identified only as a block, so it is borrowed as one.
    groups = [(name,) for name in world.parameters] + [world.context] * bool(world.context)
    long_enough = world.questions[0].rows.stop <= states.shape[1]
    return HiddenCauses(
        world.parameters,
        parameters[:, 0],
        world.context,
        context,
        world.contacts,
        np.stack([world.touching(row) for row in states.swapaxes(0, 1)], axis=1),
        world.hidden_edges,
        world.objects,
        tuple(_borrow(world, run, names) for names in groups if long_enough),
    )


def _borrow(world: ParticleWorld, run: Simulation, names: tuple[str, ...]) -> Counterfactual:
    unrecorded = world.states + world.parameters + world.context
    columns = [unrecorded.index(name) for name in names]
    lender = _lender(run, columns)
    do = tuple(f"{name}{BORROWS}{lender}" for name in names)
    question = world.questions[0].model_copy(update={"do": do})
    noise, later = run.noise.copy(), slice(question.start + 1, None)
    noise[:, later, columns] = run.noise[lender, later][:, columns]
    return answer(replace(run, noise=noise), question)


def _lender(run: Simulation, columns: list[int]) -> int:
    """Pick the median episode by how plainly it shows these causes, of those where they act.

    An arbitrary one might never show them, and then no method could know what it lends.
    """
    world = run.world
    rows = run.values[: world.answered, :-1]
    past, noise = np.concatenate(rows)[:, None], np.concatenate(run.noise[: len(rows), 1:-1])
    nudged = noise.copy()
    nudged[:, columns] += 1e-3
    effect = world.advance(past, nudged) - world.advance(past, noise)
    plainness = np.linalg.norm(effect.reshape(len(rows), -1), axis=1)
    acting = int(np.count_nonzero(plainness))
    return int(np.argsort(-plainness, kind="stable")[acting // 2])
