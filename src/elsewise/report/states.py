"""What a report shows of learned states: how each is identified, and how it looks."""

from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.fitted.identified import on_auxiliaries, origin
from elsewise.fitted.manifest import Perception, WorldManifest
from elsewise.model.perceiver import Perceiver
from elsewise.storage.codecs import unpack_recordings
from elsewise.storage.folder import Arrays

if TYPE_CHECKING:
    from elsewise.observation.learned.decoder import FrameDecoder

_QUANTILES = np.linspace(0.02, 0.98, 7)
# A ghost's distance, in the coordinate's spread for each of the rate's, and its strength.
_TRAIL, _GHOST = 0.6, 0.35


def state_section(
    manifest: WorldManifest, perception: Perception, arrays: Arrays
) -> dict[str, Any]:
    names, identification = manifest.layout.states, perception.identification
    states = unpack_recordings(manifest, arrays).values[:, : len(names)]
    states = states[np.isfinite(states).all(axis=1)]
    decoder = Perceiver(perception, manifest.layout, arrays).decoder
    rows = []
    for k, check in enumerate(identification.states):
        shown = decoder is not None and decoder.follows_states and not check.filler
        rows.append(
            {
                "name": names[k],
                "unit": check.unit,
                "rate_of": None if check.rate_of is None else names[check.rate_of],
                "kind": "a plain feature" if check.filler else "a coordinate",
                "standing": identification.standing(k),
                "block": [names[other] for other in identification.mixed_with(k)],
                "agreement": check.agreement,
                "strip": _strip(decoder, states, k, check.rate_of) if decoder and shown else [],
            }
        )
    return {
        "origin": origin(perception),
        "rows": rows,
        "suggested": identification.suggested,
        "auxiliaries": on_auxiliaries(perception),
        "decoder": decoder,
    }


def _strip(
    decoder: "FrameDecoder", states: np.ndarray, varied: int, moved: int | None
) -> list[tuple[float, str]]:
    """Paint the most ordinary recorded moment, with one state set to each of several levels.

    A rate shows as a ghost of where the coordinate that it has `moved` came from.
    """
    from PIL import Image

    from elsewise.report.templates import photo

    levels, shown = np.quantile(states[:, varied], _QUANTILES), states[:, : len(decoder.centre)]
    oddness = np.square((shown - np.median(shown, axis=0)) / decoder.spread).sum(axis=1)
    moments = np.tile(shown[oddness.argmin()], (len(levels), 1))
    if moved is None:
        moments[:, varied] = levels
        frames = decoder.decode(moments)
    else:
        now = decoder.decode(moments)
        moments[:, moved] -= levels / states[:, varied].std() * states[:, moved].std() * _TRAIL
        frames = ((1 - _GHOST) * now + _GHOST * decoder.decode(moments)).astype(np.uint8)
    pictures = (photo(Image.fromarray(frame), "jpeg") for frame in frames)
    return list(zip(levels.tolist(), pictures, strict=True))
