"""The one set of rows that no part of a fit trains on."""

from dataclasses import replace

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.keypoints import LEAST_ROWS
from elsewise.core.settings import Settings
from elsewise.core.split import FittedRows, Mask, hold_out
from elsewise.fitted.models import FittedWorld
from elsewise.graph.past import DEFAULT_MAX_LAG

# With a smaller share of new rows, a fine-tuned model has too few to be tested on them alone.
_LEAST_NEW = 0.2


def held_rows(recordings: Episodes, settings: Settings, keypoints: bool = False) -> Mask:
    """It is chosen before the lags are, so it spreads over the rows that any likely lag leaves."""
    lengths = recordings.run_lengths
    usual = np.median(lengths[lengths > 0]) - 1 if lengths.any() else 0
    usable = lengths > (0 if keypoints else settings.lags or min(DEFAULT_MAX_LAG, usual))
    return hold_out(recordings, usable, LEAST_ROWS if keypoints else 1)


def split_rows(
    recordings: Episodes,
    settings: Settings,
    keypoints: bool,
    init: FittedWorld | None,
    smoothed: bool,
) -> tuple[Episodes, Mask, FittedRows]:
    """Return the recordings, the rows to hold out, and the model's note of both.

    The model `init` has trained on its own episodes, so only others can be held out.
    """
    # Where gaps are smoothed over, every row counts as complete.
    filled = (
        replace(recordings, values=np.nan_to_num(recordings.values)) if smoothed else recordings
    )
    held = held_rows(filled, settings, keypoints)
    if init is None:
        return recordings, held, FittedRows.of(recordings, held)
    new = init.seen.known(recordings) < 0
    rows = np.repeat(new, np.diff(recordings.bounds))
    if rows.mean() >= _LEAST_NEW:
        held = np.zeros_like(rows)
        held[rows] = held_rows(filled.select(np.flatnonzero(new).tolist()), settings, keypoints)
    else:
        warning = (
            "The earlier model was fitted on nearly all of these rows, so none is truly held out "
            "and the errors are too small. Check the model on new recordings."
        )
        recordings = replace(recordings, warnings=(*recordings.warnings, warning))
    return recordings, held, FittedRows.of(recordings, held).after(init.seen)
