"""The usual ways to name an action: a classifier on the pictures' features, or their change."""

import warnings
from collections.abc import Callable

import cv2
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from elsewise.deltas.classifier import in_blocks
from elsewise.observation.backbones.cache import extract
from elsewise.observation.backbones.registry import create_patches
from elsewise.recordings.pairs import PairFootage, Pairs

_PIXELS, _FLOWN, _CELLS = 28, (96, 160), (8, 5)


def pooled(pairs: Pairs, trained_on: Pairs, hasten: bool) -> np.ndarray:
    """Return (pair, 2, feature): our own backbone's class token, and the mean of its patches."""
    backbone = create_patches("dinov2", PairFootage(trained_on).size, None, "auto")
    backbone.hasten(hasten)
    parts = []
    for rows in extract(backbone, in_blocks(pairs)).chunks(128):
        tokens = rows.reshape(len(rows), 1 + np.prod(backbone.grid), -1)
        parts.append(np.hstack([tokens[:, 0], tokens[:, 1:].mean(1)]))
    return np.vstack(parts).reshape(len(pairs), 2, -1)


def inputs(kind: str, pairs: Pairs, trained_on: Pairs) -> np.ndarray:
    if kind == "pixels":
        small = np.stack([*PairFootage(pairs).frames((_PIXELS, _PIXELS))]).astype(np.float32)
        return (small[1::2] - small[::2]).reshape(len(pairs), -1)
    if kind == "flow":
        grey = [cv2.cvtColor(own, cv2.COLOR_RGB2GRAY) for own in PairFootage(pairs).frames(_FLOWN)]
        flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        fields = (flow.calc(*own, None) for own in zip(grey[::2], grey[1::2], strict=True))
        return np.array(
            [cv2.resize(x, _CELLS, interpolation=cv2.INTER_AREA).ravel() for x in fields]
        )
    both = pooled(pairs, trained_on, hasten=pairs is trained_on)
    if kind == "difference":
        return both[:, 1] - both[:, 0]
    return both[:, 0] if kind == "before" else both.reshape(len(pairs), -1)


def classifier(rows: np.ndarray, labels: np.ndarray, seed: int) -> Callable[..., np.ndarray]:
    network = MLPClassifier((256,), alpha=1e-2, max_iter=30, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return make_pipeline(StandardScaler(), network).fit(rows, labels).predict
