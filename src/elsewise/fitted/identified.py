"""In words: which learned states are pinned down, and which are not."""

import numpy as np
from jaxtyping import Float

from elsewise.core.errors import counted, listing
from elsewise.fitted.manifest import WorldManifest
from elsewise.observation.learned.identification import Perception

# Recordings are unfamiliar if this share of their rows pass a state's range by this share of it.
_MANY, _SLACK = 0.05, 0.25


def origin(perception: Perception) -> str:
    if perception.backbone is None:
        return counted(len(perception.source.states), "channel")
    return f"video, through the backbone '{perception.backbone.name}'"


def standings(perception: Perception, names: list[str]) -> dict[str, list[str]]:
    """Return the states' names by how well they are identified."""
    found: dict[str, list[str]] = {"single": [], "block": [], "unsteady": [], "filler": []}
    for position, name in enumerate(names):
        found[perception.identification.standing(position)].append(name)
    return found


def doubts(perception: Perception, names: list[str], among: list[str]) -> list[str]:
    """Say which of the states `among` should not be taken for one physical quantity each."""
    found = {
        standing: [name for name in group if name in among]
        for standing, group in standings(perception, names).items()
    }
    said = []
    if found["block"]:
        said.append(
            f"Identified only as a block, so each may be a mixture: {listing(found['block'])}."
        )
    if found["unsteady"]:
        said.append(f"Another seed does not find these again: {listing(found['unsteady'])}.")
    if found["filler"]:
        said.append(
            f"Fewer states were found than asked for, so these are only plain features: "
            f"{listing(found['filler'])}."
        )
    return said


def unfamiliar(states: Float[np.ndarray, "row state"], manifest: WorldManifest) -> tuple[str, ...]:
    """Warn of recordings that the states were not learned for, such as those of another scene."""
    if manifest.observation.kind == "columns":
        return ()
    low, high = np.array([(v.low, v.high) for v in manifest.scaling.variables[: states.shape[1]]]).T
    share = (np.maximum(low - states, states - high) > _SLACK * (high - low)).any(axis=1).mean()
    if share <= _MANY:
        return ()
    return (
        f"In {share:.0%} of these rows, a state lies far outside the range that it was learned in. "
        "If the scene, the camera or the sensors differ, the states mean little: fit on these too.",
    )


def on_auxiliaries(perception: Perception) -> str:
    identification = perception.identification
    have, need = identification.modulated, identification.coordinates
    text = (
        f"The conditions ({listing(identification.auxiliaries)}) change how much the states are "
        f"shaken in {counted(have, 'independent way')}, "
    )
    if have >= need:
        return text + "which is enough to tell the states apart."
    rest = "" if perception.plain else ", so the rest depends on the dynamics and the noise's shape"
    return (
        f"{text}and contrast alone needs {need}{rest}. Recording under conditions that shake the "
        "states differently, named with `auxiliary`, would help."
    )
