"""The codec of a world model's parts. Those of columns and of a graph alone need no torch."""

from collections.abc import Callable
from typing import Any

from elsewise.core.observation import Columns, Observation
from elsewise.core.storage import under
from elsewise.fitted.manifest import WorldManifest
from elsewise.fitted.models import WorldParts
from elsewise.storage.arrays import Arrays, pack

_LATENT = {
    "variational": "attention",
    "coefficients": "coefficients",
    "autoregression": "varying_autoregression",
    "confounders": "objects",
}


def encode(manifest: WorldManifest, parts: WorldParts) -> Arrays:
    arrays: Arrays = {}
    if not isinstance(parts.observation, Columns):
        arrays |= pack(observation=_codec(manifest.observation.kind)[0](parts.observation))
    for family, system in zip(_families(manifest), parts[1:], strict=True):
        if family and system:
            from elsewise.storage.systems import CODECS

            arrays |= pack(
                **{
                    family: CODECS[family][0](system)
                    | pack(noise=system.calibration, norm=system.norm)
                }
            )
    return arrays


def decode(manifest: WorldManifest, arrays: Arrays) -> WorldParts:
    observation: Observation = Columns(manifest.layout)
    if (kind := manifest.observation.kind) != "columns":
        observation = _codec(kind)[1](manifest, under("observation.", arrays))
    if not any(families := _families(manifest)):
        return WorldParts(observation, None, None)
    from elsewise.storage.systems import decode_system

    systems = (
        decode_system(family, manifest, arrays, observation) if family else None
        for family in families
    )
    return WorldParts(observation, *systems)


def _codec(kind: str) -> tuple[Callable[[Any], Arrays], Callable[[WorldManifest, Arrays], Any]]:
    if kind == "tracks":
        from elsewise.storage.tracks import decode_tracks, encode_tracks

        return encode_tracks, decode_tracks
    from elsewise.storage.observations import CODECS

    return CODECS[kind]


def _families(manifest: WorldManifest) -> tuple[str | None, str | None]:
    """Return the family of the plain system and of the latent one, where the model has them."""
    dynamics, hidden = manifest.dynamics, manifest.hidden
    plain = dynamics.kind if dynamics and not dynamics.reads_hidden else None
    return plain, _LATENT[hidden.estimator] if hidden else None
