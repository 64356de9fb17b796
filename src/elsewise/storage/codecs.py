"""A model's fitted parts as named arrays, and back."""

import json
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.graph import Graph
from elsewise.core.storage import under
from elsewise.fitted.manifest import WorldManifest
from elsewise.storage.folder import Arrays

if TYPE_CHECKING:
    from elsewise.dynamics.mechanisms.model import Mechanisms
    from elsewise.inference.variational.estimator import VariationalEstimator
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


def unpack_recordings(manifest: WorldManifest, arrays: Arrays) -> Episodes:
    stored = under("recordings.", arrays)
    words = json.loads(stored.pop("words").tobytes())
    parts: dict[str, Any] = stored | {key: tuple(texts) for key, texts in words.items()}
    return Episodes(manifest.layout, **parts)


def has_part(arrays: Arrays, part: str) -> bool:
    return bool(under(f"{part}.", arrays))


def unpack_graph(arrays: Arrays, part: str = "graph") -> Graph:
    return Graph(**under(f"{part}.", arrays))


def unpack_mechanisms(
    manifest: WorldManifest, arrays: Arrays, part: str = "dynamics"
) -> "Mechanisms":
    from elsewise.dynamics.mechanisms.model import Mechanisms

    assert manifest.dynamics is not None
    tensors = _tensors(arrays, part)
    return Mechanisms(
        manifest.scaling, manifest.dynamics.slots, manifest.dynamics.warmup, **tensors
    )


def pack_encoder(encoder: "VariationalEstimator") -> Arrays:
    from elsewise.training.networks import pack_network

    drift = pack_network("drift", encoder.drift) if encoder.drift else {}
    return pack(frame=encoder.base, heads=encoder.heads) | drift


def unpack_encoder(manifest: WorldManifest, arrays: Arrays) -> "VariationalEstimator":
    from elsewise.dynamics.attention.base import LinearBase
    from elsewise.dynamics.attention.heads import Heads
    from elsewise.inference.variational.drift import new_drift
    from elsewise.inference.variational.estimator import VariationalEstimator
    from elsewise.inference.variational.transitions import Prior
    from elsewise.training.networks import load_weights

    hidden, drift = manifest.hidden, None
    assert hidden is not None
    if hidden.context:
        drift = new_drift(len(hidden.context), hidden.persistence, hidden.stride)
        load_weights(drift, "drift", arrays)
    frame, heads = (
        LinearBase(manifest.scaling, **_tensors(arrays, "frame")),
        Heads(**_tensors(arrays, "heads")),
    )
    return VariationalEstimator(frame, heads, Prior(hidden.n_parameters, hidden.persistence), drift)


def unpack_answerer(manifest: WorldManifest, arrays: Arrays, attending: bool = False) -> "Answerer":
    """Return the model's own answerer, or with `attending` the one that reads hidden causes."""
    from elsewise.dynamics.attention.heads import Heads
    from elsewise.dynamics.attention.model import SparseAttention
    from elsewise.queries.answering import Answerer
    from elsewise.queries.forecast import NoiseModel

    assert manifest.dynamics is not None
    if attending or manifest.dynamics.kind == "attention":
        encoder = unpack_encoder(manifest, arrays)
        return Answerer(
            manifest.layout,
            manifest.scaling,
            unpack_graph(arrays, "attention_graph"),
            manifest.controls,
            SparseAttention(encoder.base, encoder.heads),
            NoiseModel(**under("attention_noise.", arrays)),
            SparseAttention(encoder.base, Heads(**_tensors(arrays, "earlier_heads")), variants=1),
            hidden=manifest.hidden,
            encoder=encoder,
        )
    return Answerer(
        manifest.layout,
        manifest.scaling,
        unpack_graph(arrays).with_causes(len(manifest.layout.variables)),
        manifest.controls,
        unpack_mechanisms(manifest, arrays),
        NoiseModel(**under("noise.", arrays)),
        unpack_mechanisms(manifest, arrays, "earlier"),
        unpack_mechanisms(manifest, arrays, "single_step")
        if has_part(arrays, "single_step")
        else None,
    )


def _tensors(arrays: Arrays, part: str) -> dict[str, Any]:
    import torch

    return {name: torch.tensor(array) for name, array in under(f"{part}.", arrays).items()}
