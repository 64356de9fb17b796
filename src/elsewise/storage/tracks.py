"""The codec of a tracker and of what it found."""

import json

import numpy as np

from elsewise.core.storage import under
from elsewise.fitted.manifest import WorldManifest
from elsewise.observation.tracks.coordinates import Reduction
from elsewise.observation.tracks.following import Thing
from elsewise.observation.tracks.labels import Usual
from elsewise.observation.tracks.leftovers import Components
from elsewise.observation.tracks.observation import TrackedThings
from elsewise.observation.tracks.scene import Scene
from elsewise.observation.tracks.sprites import Sprite
from elsewise.observation.tracks.tracker import Tracker
from elsewise.storage.arrays import Arrays, pack


def encode_tracks(own: TrackedThings) -> Arrays:
    tracker = own.tracker
    assert tracker.usual is not None
    known = {
        "clips": np.frombuffer(json.dumps([*own.known]).encode(), np.uint8),
        "bounds": np.cumsum([*map(len, own.known.values())]),
        "coordinates": np.vstack([*own.known.values()]),
        "leftover": own.leftover,
    }
    return pack(
        tracker=tracker,
        scene=tracker.scene,
        usual=tracker.usual._asdict() | {"scores": np.array([one.usual for one in tracker.things])},
        reduction=own.reduction._asdict(),
        rest=own.rest._asdict(),
        known=known,
        **{f"sprite{k}": sprite for k, sprite in enumerate(tracker.sprites)},
    )


def decode_tracks(manifest: WorldManifest, arrays: Arrays) -> TrackedThings:
    spec, usual, known = manifest.tracks, under("usual.", arrays), under("known.", arrays)
    assert spec is not None
    scores = enumerate(usual.pop("scores").tolist())
    tracker = Tracker(
        [Thing(Sprite(**under(f"sprite{k}.", arrays)), score) for k, score in scores],
        scene=Scene(**under("scene.", arrays)),
        stabilize=spec.stabilize,
        usual=Usual(**usual),
        **under("tracker.", arrays),
    )
    clips = zip(
        json.loads(known["clips"].tobytes()),
        np.split(known["coordinates"], known["bounds"][:-1]),
        strict=True,
    )
    reduction = Reduction(**under("reduction.", arrays))
    return TrackedThings(
        spec,
        manifest.layout,
        tracker,
        reduction,
        Components(**under("rest.", arrays)),
        known["leftover"],
        dict(clips),
    )
