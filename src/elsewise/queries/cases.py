"""Cuts from each episode the history and the future that a query runs over."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.channels import Scaling
from elsewise.core.dynamics import Dynamics
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.dynamics.autoregression import Autoregression
from elsewise.dynamics.equations import Equations
from elsewise.queries.request import Request

_NOTES = {
    "short": "Episodes that end before step {start} are left out: {ids}.",
    "blank": "Episodes with a variable that is empty before step {start} are left out: {ids}.",
    "cut": "These episodes end sooner, and so do their answers: {ids}.",
    "holes": "Empty cells before step {start} are filled in from their neighbours in: {ids}.",
    "early": "The model reads further back than step 0, and takes all for steady there, in: {ids}.",
    "held": "Empty controls are held at their last value in: {ids}.",
    "paused": "A pause in the log near these steps is treated as a single step in: {ids}.",
}


@dataclass(frozen=True)
class Case:
    """One episode's part in a query."""

    id: str
    # The last row of the history, counted through all episodes.
    last: int
    # Standardised. The history and the future's controls are complete.
    history: Float[np.ndarray, "history variable"]
    future: Float[np.ndarray, "step variable"]
    # The same steps as recorded, in the user's units; NaN past the last row.
    recorded: Float[np.ndarray, "step variable"]


def cut_cases(
    request: Request,
    episodes: Episodes,
    scaling: Scaling,
    dynamics: Dynamics,
    filtered: bool,
    reacting: Collection[str] = (),
) -> tuple[list[Case], list[str]]:
    """Return the cases that can be answered, and what the user should know of the rest.

    Histories that will be `filtered` may have gaps. A forecast reads no `reacting` control.
    """
    start, n_states = request.start, scaling.n_states
    if start < dynamics.warmup:
        raise ElsewiseError(
            f"`from_={start}` leaves too little history: the model first reads "
            f"{counted(dynamics.warmup, 'row')}. The earliest is `from_={dynamics.warmup}`."
        )
    noted: dict[str, list[str]] = defaultdict(list)
    cases = []
    for index, stop in _ends(request, episodes, reacting, noted).items():
        rows, label = episodes.rows(index), episodes.ids[index]
        values, pauses = episodes.variables[rows], episodes.after_pause[rows]
        first = max(0, start - dynamics.history)
        if pauses[first + 1 : stop].any():
            noted["paused"].append(label)
            first += int(np.flatnonzero(pauses[first:start]).max(initial=0))
        if np.isnan(values[:start]).all(axis=0).any():
            noted["blank"].append(label)
            continue
        history = values[first:start]
        # Other dynamics are given more rows than they read.
        if start < dynamics.history and isinstance(dynamics, Equations | Autoregression):
            noted["early"].append(label)
        if np.isnan(history).any():
            # A first frame shows no velocity, and that is no fault of the recording.
            if np.isnan(values[max(first, 1) : start]).any() and not filtered:
                noted["holes"].append(label)
            history = _interpolated(values[:start])[first:]
        history = np.pad(history, ((dynamics.history - len(history), 0), (0, 0)), mode="edge")
        future, recorded = np.full((2, stop - start, values.shape[1]), np.nan)
        known = len(values[start:stop])
        future[:known] = values[start:stop]
        recorded[:known] = episodes.values[rows][start:stop, : values.shape[1]]
        read = ~np.isin(episodes.layout.controls, [*reacting] * request.open_ended)
        if np.isnan(future[:known, n_states:][:, read]).any() and (
            request.open_ended or not filtered
        ):
            noted["held"].append(label)
        future[:, n_states:] = _held(future[:, n_states:], history[-1, n_states:])
        history, future = scaling.standardise(history), scaling.standardise(future)
        cases.append(Case(label, rows.start + start - 1, history, future, recorded))
    if not cases:
        raise ElsewiseError(
            f"A variable has no value before step {start} in {listing(noted['blank'])}. "
            "Fill it in, or give a later `from_`."
        )
    return cases, [
        _NOTES[kind].format(start=start, ids=listing(ids)) for kind, ids in noted.items()
    ]


def batches(
    cases: Sequence[Case], size: int
) -> Iterator[tuple[list[Case], Float[Tensor, "case history variable"], Tensor]]:
    """Yield cases of like length with their histories and futures, the shorter ones padded."""
    waiting = sorted(cases, key=lambda case: -len(case.future))
    while waiting:
        steps = len(waiting[0].future)
        batch = [case for case in waiting[:size] if 2 * len(case.future) >= steps]
        waiting = waiting[len(batch) :]
        futures = [np.pad(c.future, ((0, steps - len(c.future)), (0, 0)), "edge") for c in batch]
        histories = np.stack([case.history for case in batch])
        yield batch, torch.as_tensor(histories), torch.as_tensor(np.stack(futures))


def _ends(
    request: Request, episodes: Episodes, reacting: Collection[str], noted: dict[str, list[str]]
) -> dict[int, int]:
    """Return the step at which each episode's answer stops."""
    start, lengths = request.start, dict(enumerate(np.diff(episodes.bounds).tolist()))
    if request.episode is not None:
        index = episodes.position_of(request.episode, "`episode`")
        lengths = {index: lengths[index]}
    longest = max(lengths.values())
    wanted = longest if request.steps is None else start + request.steps
    may_pass = request.open_ended and request.steps is not None
    if start >= longest + may_pass:
        remedy = "Give an earlier `from_`"
        remedy += f", or `from_={longest}` with `steps`." if request.open_ended else "."
        raise ElsewiseError(f"`from_={start}` is past the last row, step {longest - 1}. {remedy}")
    ends = {}
    for index, length in lengths.items():
        unset = _unset_controls(request, episodes, range(length, wanted)) if may_pass else []
        unset = [name for name in unset if name not in reacting]
        if unset and length == longest:
            raise ElsewiseError(
                f"The recording ends at step {longest - 1}, so later values of {listing(unset)} "
                f"are unknown. Set each with `do='{unset[0]}=VALUE'`, or ask for fewer `steps`."
            )
        stop = wanted if may_pass and not unset else min(wanted, length)
        if length < start or stop <= start:
            noted["short"].append(episodes.ids[index])
            continue
        if stop < wanted and request.steps is not None:
            noted["cut"].append(episodes.ids[index])
        ends[index] = stop
    return ends


def _unset_controls(request: Request, episodes: Episodes, steps: range) -> list[str]:
    def is_set(name: str) -> bool:
        covered = np.zeros(len(steps), dtype=bool)
        for change in request.do:
            if change.variable == name and change.operation == "=":
                covered |= change.active(np.array(steps))
        return bool(covered.all())

    return [name for name in episodes.layout.controls if not is_set(name)]


def _interpolated(values: Float[np.ndarray, "row variable"]) -> np.ndarray:
    rows = np.arange(len(values))
    known = np.isfinite(values.T)
    return np.stack(
        [np.interp(rows, rows[k], v[k]) for v, k in zip(values.T, known, strict=True)], 1
    )


def _held(values: Float[np.ndarray, "row control"], before: np.ndarray) -> np.ndarray:
    values = np.concatenate([before[None], values])
    last_known = np.maximum.accumulate(np.isfinite(values) * np.arange(len(values))[:, None])
    return np.take_along_axis(values, last_known, axis=0)[1:]
