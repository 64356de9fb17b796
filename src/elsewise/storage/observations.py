"""One codec for each kind of observation model that has weights."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.storage import under
from elsewise.fitted.manifest import WorldManifest
from elsewise.observation.keypoints.network import DeRenderer
from elsewise.observation.keypoints.observation import KeypointObservation
from elsewise.observation.learned.channels import ChannelScale
from elsewise.observation.learned.decoder import FrameDecoder
from elsewise.observation.learned.encoder import StateEncoder
from elsewise.observation.learned.observation import LearnedStates
from elsewise.storage.arrays import Arrays, load_weights, optional, pack
from elsewise.training.loop import seeded


def _encode_learned(own: LearnedStates) -> Arrays:
    assert own.fitted is not None
    words = json.dumps({"ids": own.fitted.ids, "warnings": own.fitted.warnings}).encode()
    return pack(
        encoder=own.encoder,
        channels=own.channels,
        backbone=own.backbone_weights,
        decoder=own.decoder,
        states=own.fitted,
    ) | {"states.words": np.frombuffer(words, np.uint8)}


def _decode_learned(manifest: WorldManifest, arrays: Arrays) -> LearnedStates:
    assert manifest.perception is not None
    states: dict[str, Any] = under("states.", arrays)
    states |= {key: tuple(x) for key, x in json.loads(states.pop("words").tobytes()).items()}
    return LearnedStates(
        manifest.perception,
        manifest.layout,
        StateEncoder(**under("encoder.", arrays)),
        optional(ChannelScale, "channels", arrays),
        under("backbone.", arrays),
        optional(FrameDecoder, "decoder", arrays),
        Episodes(manifest.layout, **states),
    )


def _decode_keypoints(manifest: WorldManifest, arrays: Arrays) -> KeypointObservation:
    spec = manifest.keypoints
    assert spec is not None
    with seeded(0):
        network = DeRenderer(spec.size, spec.kinds, spec.recipe)
    return KeypointObservation(spec, manifest.layout, load_weights(network, "network", arrays))


CODECS: dict[str, tuple[Callable[[Any], Arrays], Callable[[WorldManifest, Arrays], Any]]] = {
    "learned": (_encode_learned, _decode_learned),
    "keypoints": (lambda own: pack(network=own.network), _decode_keypoints),
}
