"""A fitted model of actions. It names them, and never trains."""

import math
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from elsewise.core.actions import NONE
from elsewise.core.errors import ElsewiseError, counted, listing, warn
from elsewise.core.inputs import Inputs
from elsewise.core.storage import PathLike
from elsewise.fitted.manifest import ActionManifest
from elsewise.fitted.models import FittedActions
from elsewise.model.stored import StoredModel, inputs_for
from elsewise.results.results import Result, Scan, check_out, deliver
from elsewise.training.progress import progress_bar

if TYPE_CHECKING:
    from elsewise.deltas.classifier import Classification
    from elsewise.recordings.pairs import Pairs

_EVENT = {"episode": pl.String, "start": pl.Float64, "end": pl.Float64}
_NAMED = {"action": pl.String, "confidence": pl.Float64}


class ActionModel(StoredModel[FittedActions]):
    """What `elsewise.actions.fit` returns, and `elsewise.load` of its folder.

    `pairs` may also be a data frame.
    """

    def __repr__(self) -> str:
        manifest, found = self.fitted.manifest, self.fitted.manifest.training
        backbone = manifest.backbone.source or "pixels"
        lines = [
            f"data       {counted(found.pairs, 'pair')}, read by {backbone}",
            f"actions    {listing(manifest.actions, 12)}",
        ]
        for title, trial in ("held out", found.familiar), ("unseen", found.unfamiliar):
            if trial is not None:
                lines.append(
                    f"{title:<10} {trial.accuracy:.0%} of {counted(trial.pairs, 'pair')} right"
                    + f", on {listing(trial.held_out, 3)}" * bool(trial.held_out)
                    + f"; the commonest action gives {trial.baseline:.0%}"
                )
        return "\n".join(lines)

    @property
    def actions(self) -> list[str]:
        """What the model can answer. The last is 'none'."""
        return list(self.fitted.manifest.actions)

    def predict(self, pairs: Any, *, where: bool = False, out: PathLike | None = None) -> Result:
        """Name each pair's action, with the chance that this is right.

        Args:
            pairs: A table with the columns before and after, or its folder.
            where: Add x and y, the place of the change, as shares of the width and height.
            out: Write csv, tsv, parquet or json.
        """
        from elsewise.deltas.classifier import peaks

        known, inputs = self._open(pairs, out)
        table, reading = classify(self.fitted, known)
        table = table.hstack(name_actions(self.fitted.manifest, reading.logits))
        if where:
            places = pl.DataFrame(peaks(reading.evidence), ["x", "y"], orient="row")
            table = table.hstack(places).with_columns(
                pl.when(pl.col("action") != NONE).then(pl.col("x", "y"))
            )
        return deliver(Result(table), inputs, out)

    def embed(self, pairs: Any, *, out: PathLike | None = None) -> Result:
        """Give each pair's delta embedding. Swapping its pictures changes the sign.

        Args:
            pairs: A table with the columns before and after, or its folder.
            out: Write csv, tsv, parquet or json.
        """
        known, inputs = self._open(pairs, out)
        table, reading = classify(self.fitted, known)
        columns = {f"delta_{k}": own.astype(float) for k, own in enumerate(reading.embeddings.T)}
        return deliver(Result(table.with_columns(**columns)), inputs, out)

    def similar(
        self,
        pairs: Any,
        *,
        before: PathLike,
        after: PathLike,
        top: int = 10,
        out: PathLike | None = None,
    ) -> Result:
        """List the pairs whose change is most like that between two pictures.

        Args:
            pairs: A table with the columns before and after, or its folder.
            before: The picture before the change to look for.
            after: The picture after it.
            top: How many pairs to list.
            out: Write csv, tsv, parquet or json.
        """
        from elsewise.deltas.scores import directions
        from elsewise.recordings.pairs import lone_pair

        if not isinstance(top, Integral) or top < 1:
            raise ElsewiseError(f"`top` should be a whole number from 1 on, not {top!r}.")
        known, inputs = self._open(pairs, out, before, after)
        _, wanted = classify(self.fitted, lone_pair(before, after))
        if name_actions(self.fitted.manifest, wanted.logits)["action"][0] == NONE:
            warn([f"Nothing seems to change from {before} to {after}, so the order means little."])
        table, reading = classify(self.fitted, known)
        cosines = directions(reading.embeddings) @ directions(wanted.embeddings)[0]
        table = table.hstack(name_actions(self.fitted.manifest, reading.logits)).with_columns(
            similarity=cosines.astype(float).clip(-1, 1)
        )
        ranked = table.sort("similarity", descending=True, maintain_order=True)
        return deliver(Result(ranked.head(top)), inputs, out)

    def scan(
        self,
        video: Any,
        *,
        window: float = 1.0,
        fps: float | None = None,
        camera: str | None = None,
        events: bool = False,
        out: PathLike | None = None,
    ) -> Scan:
        """Find when which action happened. A fit takes the table, with action as a control.

        Args:
            video: A video, or a folder of videos or of pictures. In Python, also an array.
            window: About how many seconds an action takes; frames, where there is no rate.
            fps: The true number of frames per second.
            camera: The camera to use, where there are several.
            events: Make the table one row for each action, not for each frame.
            out: Write csv, tsv, parquet or json.
        """
        from elsewise.recordings import read

        if not isinstance(window, Real) or not 0 < float(window) < math.inf:
            raise ElsewiseError(f"`window` should be a number above 0, not {window!r}.")
        check_out(Scan, out, inputs := inputs_for(self, video))
        episodes = read(video, fps=fps, camera=camera or ())
        if len(cameras := episodes.layout.cameras) != 1:
            raise ElsewiseError(
                f"There are several cameras: {listing(cameras)}. Choose one with `camera`."
                if cameras
                else "These recordings have no frames to scan. Give a video."
            )
        period, frames, found = episodes.layout.period or 1.0, [], []
        for label, footage in zip(episodes.ids, episodes.footage, strict=True):
            actions = np.full(len(footage), NONE, object)
            for start, end, action, confidence in self._events(footage, window / period):
                # The control of a row moves the next one.
                actions[start:end] = action
                found.append((label, start * period, end * period, action, confidence))
            times = np.arange(len(footage)) * period
            frames.append(pl.DataFrame({"episode": label, "time": times, "action": list(actions)}))
        listed = pl.DataFrame(found, _EVENT | _NAMED, orient="row")
        notes = () if episodes.layout.period else ("Without `fps`, times count frames.",)
        table = listed if events else pl.concat(frames)
        return deliver(Scan(table, episodes.warnings, notes, listed), inputs, out)

    def _events(self, footage: Any, window: float) -> list[tuple[int, int, str, float]]:
        from scipy.special import softmax

        from elsewise.deltas.scanning import LOOKS, find_events, find_motions

        stride = max(1, round(min(window / LOOKS, len(footage))))
        looks = np.unique([*range(0, len(footage), stride), len(footage) - 1])
        with progress_bar() as progress:
            compare = self.fitted.parts.comparing(footage.pick(looks), progress)
        found = self.fitted.manifest.training
        if found.shares.get("motion", 0) > 0.5:
            span = max(1, round(min(window / stride, len(looks))))
            events = find_motions(compare, len(looks), span, found.temperature)
        else:
            events = find_events(compare, len(looks))
        return [
            (
                looks[start],
                looks[end],
                self.actions[action],
                float(softmax(logits.astype(float) / found.temperature)[action]),
            )
            for start, end, action, logits in events
        ]

    def _open(
        self, source: Any, out: PathLike | None, *pictures: PathLike
    ) -> tuple["Pairs", Inputs]:
        """Return the pairs, and all that a question about them reads, which `out` must spare."""
        from elsewise.recordings.pairs import read_pairs

        check_out(Result, out, inputs_for(self, source, *pictures))
        pairs = read_pairs(source, labelled=False)
        check_out(Result, out, inputs := inputs_for(self, source, *pictures, pairs.files))
        return pairs, inputs


def classify(fitted: FittedActions, source: Any) -> tuple[pl.DataFrame, "Classification"]:
    """Return the names of each pair's pictures, and what the classifier makes of them."""
    from elsewise.recordings.pairs import SIDES, read_pairs

    pairs = read_pairs(source, labelled=False)
    warn(pairs.notes)
    with progress_bar() as progress:
        return pairs.table.select(SIDES), fitted.parts.read_pairs(pairs, progress)


def name_actions(manifest: ActionManifest, logits: np.ndarray) -> pl.DataFrame:
    from scipy.special import softmax

    chances = softmax(logits.astype(float) / manifest.training.temperature, axis=1)
    actions = [manifest.actions[k] for k in chances.argmax(1)]
    return pl.DataFrame({"action": actions, "confidence": chances.max(1)}, _NAMED)
