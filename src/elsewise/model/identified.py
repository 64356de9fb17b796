"""In words: which learned states are pinned down, and which are not."""

from elsewise.core.errors import counted, listing
from elsewise.model.manifest import Perception


def origin(perception: Perception) -> str:
    if perception.backbone is None:
        return counted(len(perception.source.states), "channel")
    return f"video, through the backbone '{perception.backbone.name}'"


def standings(perception: Perception, names: list[str]) -> dict[str, list[str]]:
    """Return the states' names by how well they are identified."""
    found: dict[str, list[str]] = {"single": [], "block": [], "unsteady": []}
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
    return said


def on_auxiliaries(perception: Perception) -> str:
    identification = perception.identification
    have, need = identification.modulated, identification.coordinates
    text = (
        f"The size of the states' random changes depends on {listing(identification.auxiliaries)} "
        f"in {counted(have, 'independent way')}, "
    )
    if have >= need:
        return text + "which is enough to tell the states apart."
    rest = "" if perception.plain else ", so the rest depends on the dynamics and the noise's shape"
    return (
        f"{text}and contrast alone needs {need}{rest}. Recording under conditions that shake the "
        "states differently, named with --auxiliary, would help."
    )
