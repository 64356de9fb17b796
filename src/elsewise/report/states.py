"""What a report shows of learned states: how each is identified, and how it looks."""

from typing import Any

import numpy as np
from PIL import Image

from elsewise.core.episodes import Episodes
from elsewise.core.observation import Observation
from elsewise.fitted.identified import on_auxiliaries, origin
from elsewise.observation.learned.decoder import FrameDecoder
from elsewise.observation.learned.observation import LearnedStates
from elsewise.report.templates import photo, tinted

_QUANTILES = np.linspace(0.02, 0.98, 7)
# A ghost's distance, in the coordinate's spread for each of the rate's, and its strength.
_TRAIL, _GHOST = 0.6, 0.35


def state_section(observation: Observation, episodes: Episodes) -> dict[str, Any]:
    assert isinstance(observation, LearnedStates)
    perception, names, decoder = observation.spec, observation.layout.states, observation.decoder
    states, identification = episodes.values[:, : len(names)], perception.identification
    states = states[np.isfinite(states).all(axis=1)]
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
        "left": _left(decoder) if decoder and perception.explained is not None else None,
    }


def _left(decoder: FrameDecoder) -> str:
    assert decoder.motion is not None
    opacity = (2 * decoder.motion[1] / (decoder.motion[0].max() + 1e-9)).clip(max=1)
    return photo(Image.fromarray(tinted(255 * decoder.background, opacity)))


def _strip(
    decoder: FrameDecoder, states: np.ndarray, varied: int, moved: int | None
) -> list[tuple[float, str]]:
    """Draw the most ordinary recorded moment, with one state set to each of several levels.

    A rate shows as a ghost of where the coordinate that it has `moved` came from.
    """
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
