"""A model's fitted parts as named arrays, and back."""

import json
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.graph import Graph
from elsewise.core.storage import under
from elsewise.model.folder import Arrays
from elsewise.model.manifest import Manifest

if TYPE_CHECKING:
    from elsewise.dynamics.mechanisms import Mechanisms
    from elsewise.queries.answering import Answerer


def pack(**parts: Any) -> Arrays:
    """Name each array of the given dataclasses `part.field`. A part may be None."""
    return {
        f"{name}.{field.name}": np.asarray(value)
        for name, part in parts.items()
        if part is not None
        for field in fields(part)
        if hasattr(value := getattr(part, field.name), "shape")
    }


def pack_recordings(episodes: Episodes) -> Arrays:
    """Keep the learned states, so that they can be named without the videos."""
    words = json.dumps({"ids": episodes.ids, "warnings": episodes.warnings}).encode()
    return pack(recordings=episodes) | {"recordings.words": np.frombuffer(words, np.uint8)}


def unpack_recordings(manifest: Manifest, arrays: Arrays) -> Episodes:
    stored = under("recordings.", arrays)
    words = json.loads(stored.pop("words").tobytes())
    parts: dict[str, Any] = stored | {key: tuple(texts) for key, texts in words.items()}
    return Episodes(manifest.layout, **parts)


def has_part(arrays: Arrays, part: str) -> bool:
    return bool(under(f"{part}.", arrays))


def unpack_graph(arrays: Arrays) -> Graph:
    return Graph(**under("graph.", arrays))


def unpack_mechanisms(manifest: Manifest, arrays: Arrays, part: str = "dynamics") -> "Mechanisms":
    import torch

    from elsewise.dynamics.mechanisms import Mechanisms

    assert manifest.dynamics is not None
    tensors = {name: torch.tensor(array) for name, array in under(f"{part}.", arrays).items()}
    return Mechanisms(
        manifest.scaling, manifest.dynamics.slots, manifest.dynamics.warmup, **tensors
    )


def unpack_answerer(manifest: Manifest, arrays: Arrays) -> "Answerer":
    from elsewise.queries.answering import Answerer
    from elsewise.queries.forecast import NoiseModel

    return Answerer(
        manifest.layout,
        manifest.scaling,
        unpack_graph(arrays),
        manifest.controls,
        unpack_mechanisms(manifest, arrays),
        NoiseModel(**under("noise.", arrays)),
        unpack_mechanisms(manifest, arrays, "earlier"),
        unpack_mechanisms(manifest, arrays, "single_step")
        if has_part(arrays, "single_step")
        else None,
    )
