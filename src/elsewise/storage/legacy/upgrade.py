"""Formats 1 to 6 as format 7. Nothing here reads a file, or changes what it is given.

Each of those formats only added fields and arrays to the one before, so one upgrade serves all.
"""

from copy import deepcopy
from typing import Any

import numpy as np

from elsewise.core.storage import under
from elsewise.storage.arrays import Arrays, pack

Json = dict[str, Any]

_FREE_RUNS = "training on free runs"
_WORLD_PARTS = {
    "graph": "graph",
    "encoder": "observation.encoder",
    "channels": "observation.channels",
    "backbone": "observation.backbone",
    "painter": "observation.decoder",
    "recordings": "observation.states",
    "derenderer": "observation.network",
    "dynamics": "mechanisms.dynamics",
    "earlier": "mechanisms.rival",
    "single_step": "mechanisms.single_step",
    "frame": "attention.base",
    "heads": "attention.heads",
    "drift": "attention.drift",
    "earlier_heads": "attention.rival",
    "attention_graph": "attention.graph",
    "attention_noise": "attention.noise",
    "cody": "objects.network",
    "earlier_cody": "objects.rival",
    "rest": "objects.static",
    "parameters": "objects.scaling",
}
_FIELDS = {"frame.law": "frame.coefficients", "frame.law_bias": "frame.intercept"}


def upgrade(manifest: Json, arrays: Arrays) -> tuple[Json, Arrays]:
    manifest = deepcopy(manifest)
    if manifest.get("kind") == "actions":
        return manifest, dict(arrays)
    if manifest.get("kind") != "planner":
        return _world(manifest, arrays)
    _rename(manifest["settings"], ambition="target_quantile")
    _rename(manifest["training"], aim="target_value")
    own = {name: x for name, x in arrays.items() if not name.startswith(("world.", "response."))}
    own |= pack(likelihood=under("response.", arrays))
    if world := manifest.get("world"):
        del world["format_version"], world["weights_sha256"]
        manifest["world"], borrowed = _world(world, under("world.", arrays))
        own |= pack(world=borrowed)
    return manifest, own


def _world(manifest: Json, arrays: Arrays) -> tuple[Json, Arrays]:
    perception, keypoints = manifest.pop("perception", None), manifest.pop("keypoints", None)
    dynamics, hidden = manifest.setdefault("dynamics", None), manifest.get("hidden")
    observation, estimator, outcomes = {"kind": "columns"}, "variational", None
    if perception:
        observation = {"kind": "learned"} | perception
    if keypoints:
        # Whether the runs were paired shows in the arrays.
        keypoints.pop("paired", None)
        hidden, outcomes = keypoints.pop("hidden", None), keypoints.pop("outcomes", None)
        observation, estimator = {"kind": "keypoints"} | keypoints, "confounders"
    if hidden:
        hidden["estimator"] = estimator
        for cause in hidden["causes"]:
            _rename(cause, doubt="std")
    if dynamics:
        dynamics.setdefault("kind", "mechanisms")
        dynamics |= {"outcomes": outcomes, "on_free_runs": _FREE_RUNS in dynamics["parts"]}
        dynamics["parts"] = [part for part in dynamics["parts"] if part != _FREE_RUNS]
        for state in dynamics["held_out"]["states"]:
            _rename(state, noise_doubt="noise_error")
    manifest |= {"kind": "world-model", "observation": observation, "hidden": hidden}

    parts = _WORLD_PARTS | {"noise": "objects.noise" if keypoints else "mechanisms.noise"}
    renamed = {"seen.keys": np.zeros(0, np.uint64), "seen.held": np.zeros((0, 3), np.int64)}
    for name, array in arrays.items():
        part, _, field = _FIELDS.get(name, name).partition(".")
        renamed[f"{parts.get(part, part)}.{field}"] = array
    return manifest, renamed


def _rename(record: Json, **names: str) -> None:
    for old, new in names.items():
        if old in record:
            record[new] = record.pop(old)
