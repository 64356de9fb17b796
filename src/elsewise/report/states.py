"""What a report shows of learned states: how each is identified, and how it looks."""

from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.model.folder import Arrays
from elsewise.model.identified import on_auxiliaries, origin
from elsewise.model.manifest import Manifest, Perception
from elsewise.model.parts import unpack_recordings
from elsewise.model.perceiver import Perceiver

if TYPE_CHECKING:
    from elsewise.perception.painter import Painter

_QUANTILES = np.linspace(0.02, 0.98, 7)
# A ghost's distance, in the coordinate's spread for each of the rate's, and its strength.
_TRAIL, _GHOST = 0.6, 0.35


def state_section(manifest: Manifest, perception: Perception, arrays: Arrays) -> dict[str, Any]:
    names, identification = manifest.layout.states, perception.identification
    states = unpack_recordings(manifest, arrays).values[:, : len(names)]
    states = states[np.isfinite(states).all(axis=1)]
    painter = Perceiver(perception, manifest.layout, arrays).painter
    rows = []
    for k, check in enumerate(identification.states):
        shown = painter is not None and painter.follows_states and not check.filler
        rows.append(
            {
                "name": names[k],
                "unit": check.unit,
                "rate_of": None if check.rate_of is None else names[check.rate_of],
                "kind": "a plain feature" if check.filler else "a coordinate",
                "standing": identification.standing(k),
                "block": [names[other] for other in identification.mixed_with(k)],
                "agreement": check.agreement,
                "strip": _strip(painter, states, k, check.rate_of) if painter and shown else [],
            }
        )
    return {
        "origin": origin(perception),
        "rows": rows,
        "suggested": identification.suggested,
        "auxiliaries": on_auxiliaries(perception),
        "painter": painter,
    }


def _strip(
    painter: "Painter", states: np.ndarray, varied: int, moved: int | None
) -> list[tuple[float, str]]:
    """Paint the most ordinary recorded moment, with one state set to each of several levels.

    A rate shows as a ghost of where the coordinate that it has `moved` came from.
    """
    from PIL import Image

    from elsewise.report.templates import photo

    levels, shown = np.quantile(states[:, varied], _QUANTILES), states[:, : len(painter.centre)]
    oddness = np.square((shown - np.median(shown, axis=0)) / painter.spread).sum(axis=1)
    moments = np.tile(shown[oddness.argmin()], (len(levels), 1))
    if moved is None:
        moments[:, varied] = levels
        frames = painter.paint(moments)
    else:
        now = painter.paint(moments)
        moments[:, moved] -= levels / states[:, varied].std() * states[:, moved].std() * _TRAIL
        frames = ((1 - _GHOST) * now + _GHOST * painter.paint(moments)).astype(np.uint8)
    pictures = (photo(Image.fromarray(frame), "jpeg") for frame in frames)
    return list(zip(levels.tolist(), pictures, strict=True))
