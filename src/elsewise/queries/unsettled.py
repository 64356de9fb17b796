"""Takes the point value from effects that closed-loop logs cannot settle."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Bool, Float

from elsewise.core.errors import listing
from elsewise.core.graph import controllers_of
from elsewise.core.system import System
from elsewise.queries.caveats import random_steps

# A band may reach this share of the effect to each side, or this share of a variable's spread.
_WIDEST, _HARMLESS = 0.5, 0.1

Marks = Bool[np.ndarray, " variable"]


def reached(system: System, causes: np.ndarray, reacting: Collection[str]) -> Marks:
    """Return the variables that `causes` lead to, through the plant and the `reacting` loops."""
    names, found = system.layout.variables, system.graph.downstream(causes)
    more = [
        names.index(own.output)
        for own in controllers_of(system.controls)
        if own.output in reacting and any(found[names.index(one.name)] for one in own.inputs)
    ]
    if found[more].all():
        return found[: len(names)]
    found[more] = True
    return reached(system, found, reacting)


def unexcited(
    system: System, changed: np.ndarray, reacting: Collection[str]
) -> tuple[Marks, list[str]]:
    """Return the variables whose answer rests on a loop without excitation, and its outputs.

    The graph within such a loop is as unknown as its effects, so all of it counts as reached.
    """
    laws = controllers_of(system.controls)
    weak = [own for own in laws if not (own.excitation.enough or own.policy)]
    # A policy that reacts changes its output.
    moving = reached(system, changed, reacting)
    unknown, outputs = np.zeros(len(system.causes), bool), list[str]()
    for index, control in enumerate(system.controls, system.scaling.n_states):
        # Nothing says which states such a control answered, or moved.
        fast = control.fast_loop
        asked = moving[index] or (fast and changed[system.causes.index(fast.setpoint)])
        if asked and control.excited is False and not control.regulated:
            unknown[: system.scaling.n_states] = True
            outputs.append(control.name)
    for _ in weak:
        touched = reached(system, changed | unknown, reacting)
        for own in weak:
            loop = np.isin(system.causes, [own.output, *own.measured])
            if own.output not in outputs and (touched & loop[: len(touched)]).any():
                unknown |= loop
                outputs.append(own.output)
    return reached(system, unknown, reacting), outputs


def too_wide(effect: Float[np.ndarray, "3 step shown"]) -> Bool[np.ndarray, "step shown"]:
    """Mark where a standardised effect's band is wide beside the most that the effect surely is."""
    reach, allowed = (effect[2] - effect[1]) / 2, _WIDEST * abs(effect[0])
    return reach > np.maximum((allowed * (reach <= allowed)).max(axis=0), _HARMLESS)


def wide_caveat(system: System, names: Collection[str]) -> str:
    laws = [own for own in controllers_of(system.controls) if not own.policy]
    laws.sort(key=lambda own: own.excitation.evidence)
    reacting = [own for own in system.controls if own.reacts]
    experiment = laws[0].experiment if laws else random_steps(reacting)
    return (
        f"These closed-loop logs leave the effect on {listing(names)} too open for a value, so "
        f"some rows have only their bounds. To narrow them, {experiment}."
    )
