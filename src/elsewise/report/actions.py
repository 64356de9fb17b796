"""The report on a model of actions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from elsewise.core.actions import ActionScores
from elsewise.core.footage import Frame
from elsewise.fitted.manifest import ActionManifest
from elsewise.report.templates import fill, photo

_SHOWN_SIDE = 224
_MOST_IN_MATRIX, _MOST_LISTED = 30, 10
_OPPOSED = -0.7


class Example(NamedTuple):
    name: str
    before: Frame
    after: Frame
    action: str
    named: str
    confidence: float
    evidence: Float[np.ndarray, "row column"]


def render_actions(manifest: ActionManifest, examples: Sequence[Example]) -> str:
    found, names = manifest.training, manifest.actions
    trials = {"familiar": found.familiar, "unfamiliar": found.unfamiliar}
    sections = {key: _section(trial, names) for key, trial in trials.items() if trial}
    content = {
        "model": manifest,
        "sections": sections,
        "matrices": len(names) <= _MOST_IN_MATRIX,
        "examples": [(example, _pictures(example)) for example in examples],
    }
    return fill("actions.html", content)


def _section(trial: ActionScores, names: Sequence[str]) -> dict[str, Any]:
    counts, cosines = np.array(trial.confusion), np.array(trial.cosines, float)
    mistakes = sorted(
        ((counts[a, b], names[a], names[b]) for a, b in np.argwhere(counts) if a != b), reverse=True
    )
    # Two standard errors.
    reach = 2 * (max(trial.accuracy * (1 - trial.accuracy), 0.05) / trial.pairs) ** 0.5
    better = trial.accuracy - reach > trial.baseline
    return {
        "trial": trial,
        "tone": "doubt" if not better else "trust" if trial.accuracy - reach >= 0.8 else "care",
        "shares": counts / counts.sum(1, keepdims=True).clip(1),
        "mistakes": mistakes[:_MOST_LISTED],
        "opposites": [
            (names[a], names[b], cosines[a, b]) for a, b in np.argwhere(cosines < _OPPOSED) if a < b
        ],
    }


def _pictures(example: Example) -> list[str]:
    """Return before, after, and after with all but the evidence dimmed."""
    height, width, _ = example.before.shape
    size = tuple(max(1, _SHOWN_SIDE * side // max(height, width)) for side in (width, height))
    before, after = (Image.fromarray(x).resize((size[0], size[1])) for x in example[1:3])
    weight = example.evidence.clip(0) / max(example.evidence.max(), 1e-9)
    mask = Image.fromarray((40 + 215 * weight).astype(np.uint8)).resize(after.size)
    where = Image.composite(after, Image.new("RGB", after.size), mask)
    return [photo(picture, "jpeg") for picture in (before, after, where)]
