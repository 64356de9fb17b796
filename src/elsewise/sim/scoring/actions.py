"""Scoring a model of actions on pairs whose actions are known."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.actions import NONE, label_key
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.inputs import Inputs, inputs_of
from elsewise.core.storage import PathLike
from elsewise.deltas.scores import calibration_error
from elsewise.model.actions import ActionModel, classify, name_actions
from elsewise.sim.worlds.manifest import reading


def score_actions(
    model: ActionModel, folder: PathLike
) -> tuple[list[tuple[str, Any, float | None]], tuple[str, ...], Inputs]:
    """Return the scores, notes on them, and what was read for them."""
    from elsewise.deltas.classifier import peaks
    from elsewise.recordings.pairs import read_pairs
    from elsewise.sim.worlds.ownership import EDGES, PLACES, UNCHANGED

    pairs, found = read_pairs(folder, labelled=True), model.fitted.manifest.training
    truth = np.array([label_key(action) for action in pairs.table["action"]])
    if not set(truth) & set(map(label_key, model.actions)):
        raise ElsewiseError(
            f"{pairs.name} shows none of the model's actions: {listing(model.actions)}."
        )
    folder = Path(folder).parent if Path(folder).is_file() else folder
    _, seen = classify(model.fitted, pairs)
    named = name_actions(model.fitted.manifest, seen.logits)
    right = truth == [label_key(action) for action in named["action"]]
    rows = [
        ("accuracy", right.mean(), (truth == label_key(found.commonest)).mean()),
        ("calibration error", calibration_error(named["confidence"].to_numpy(), right), None),
    ]
    notes = ["Baselines: always naming the commonest action, and pointing anywhere."]
    if (unchanged := Path(folder, UNCHANGED)).is_file():
        still = (model.predict(unchanged)["action"] == NONE).mean()
        rows.append(("unchanged pairs called none", still, float(found.commonest == NONE)))
    if (places := Path(folder, PLACES)).is_file():
        with reading(places):
            boxes = pl.read_csv(places, glob=False).select(EDGES).to_numpy()
        points = peaks(seen.evidence)
        if len(boxes) != len(pairs):
            notes.append(f"{places} is of other pairs, so places are not scored.")
        else:
            inside = ((boxes[:, :2] <= points) & (points <= boxes[:, 2:])).all(1)
            area = (boxes[:, 2:] - boxes[:, :2]).prod(1)
            rows.append(("change placed on its object", inside.mean(), area.mean()))
    return rows, tuple(notes), inputs_of(pairs.files, unchanged, places)
