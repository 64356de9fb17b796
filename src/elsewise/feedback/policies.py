"""Describes feedback that has no controller's usual form, as that of a network or a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from elsewise.core.controllers import EXACT, Controller
from elsewise.feedback.describing import controller_of, is_followed
from elsewise.feedback.laws import Law, plainest_law
from elsewise.feedback.sample import Sample
from elsewise.feedback.screening import Screen

_UNITS, _ROWS_PER_WEIGHT, _MOST_ROWS, _ROUNDS, _PATIENCE = 16, 8, 3000, 40, 5
# Curves must leave at most this share of the law's noise in rows that they were not fitted on.
_BETTER = 0.8
# An input must save this deviance there, and this share of what is left.
_SIGNIFICANT, _WORTH = 25.0, 0.05
_RIDGE, _MOST_READ = 0.01, 24
# A law must explain this share of what its inputs can.
_ADEQUATE = 0.8


def find_policy(
    screen: Screen, output: int, allowed: np.ndarray, least: float, names: Sequence[str]
) -> list[Controller]:
    """Describe a control, if its answer to the states' past is worth the deviance `least`.

    Where no law does that justice, only the inputs are given.
    """
    sample, n_states = screen.sample, screen.n_states
    if least == np.inf or (faint := screen.lead(output, allowed)).answering < least:
        return []
    # A law that misses much gains a little from any column.
    if not (lead := screen.lead(output, allowed, _WORTH)).inputs:
        lead = faint
    controls = range(n_states, len(names))
    if not (law := lead.inputs and plainest_law(sample, output, lead, n_states, -np.inf, controls)):
        return []
    law = with_curves(sample, law, allowed)
    if law.explained < _ADEQUATE * lead.explained:
        worth = dict(zip(lead.inputs, lead.worth, strict=True))
        for own, saved in zip(faint.inputs, faint.worth, strict=True):
            if own >= n_states and is_followed(sample, own, n_states):
                worth.setdefault(own, saved)
        delays, gains = [int(k in faint.late) for k in worth], np.zeros((len(worth), 3))
        law = Law(output, [*worth], delays, gains, np.array([*worth.values()]), explained=0)
    found = controller_of(sample, law, controls, names, n_states)
    if found is None:
        return []
    # A controller that runs between the rows adds up noise that no row shows.
    noisy = faint.explained < EXACT and (law.integrates or not law.explained)
    free = found.excitation.model_copy(update={"instruments": ("its own noise",) * noisy})
    return [found.model_copy(update={"policy": True, "excitation": free})]


def with_curves(sample: Sample, law: Law, allowed: np.ndarray) -> Law:
    """A curve may read an input that no line does."""
    inputs = np.flatnonzero(allowed).tolist() if allowed.sum() <= _MOST_READ else law.inputs
    if law.explained > EXACT or law.hysteresis is not None or not inputs:
        return law
    return _curved(sample, law, inputs, min(law.delays, default=0))


def _curved(sample: Sample, law: Law, inputs: Sequence[int], delay: int) -> Law:
    """Return a static function of some of the `inputs` if that is clearly better, else the law."""
    rows = np.flatnonzero(sample.free(law.output) & sample.complete(inputs, 1 + delay))
    rows = rows[:: max(1, -(-len(rows) // _MOST_ROWS))]
    count = min(_UNITS, len(rows) // (_ROWS_PER_WEIGHT * (len(inputs) + 2)))
    if count < 2:
        return law
    x = np.c_[sample.values[inputs][:, rows - delay].T, np.ones(len(rows))]
    y, judged = sample.values[law.output, rows], np.arange(len(rows)) // 25 % 4 == 0
    numbers = _fitted(x, y, judged, count)
    left = np.mean((y - _run(numbers, x)[0])[judged] ** 2)
    if left > _BETTER * law.noise**2:
        return law
    worth, shuffled = np.zeros(len(inputs)), np.random.default_rng(0).permutation(x[judged])
    for k in range(len(inputs)):
        without = np.where(np.arange(x.shape[1]) == k, shuffled, x[judged])
        worth[k] = np.log(np.mean((y[judged] - _run(numbers, without)[0]) ** 2) / left)
    kept = np.flatnonzero(worth > max(_WORTH, _SIGNIFICANT / judged.sum()))
    if 0 < len(kept) < len(inputs):
        return _curved(sample, law, [inputs[k] for k in kept.tolist()], delay)
    line, hidden, sizes = _parts(numbers, x.shape[1])
    return replace(
        law,
        inputs=inputs,
        delays=[delay] * len(inputs),
        gains=np.outer(line[:-1], [1, 0, 0]),
        worth=worth.clip(0) * judged.sum(),
        offset=float(line[-1]),
        filter=0.0,
        memory=0.0,
        noise=float(left**0.5),
        explained=float(1 - (1 - law.explained) * left / law.noise**2),
        pairs=(),
        units=np.c_[hidden, sizes],
    )


def _parts(numbers: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    units = numbers[width:].reshape(-1, width + 1)
    return numbers[:width], units[:, :-1], units[:, -1]


def _run(numbers: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, Float[np.ndarray, "row unit"]]:
    line, hidden, sizes = _parts(numbers, x.shape[1])
    return x @ line + (units := np.tanh(x @ hidden.T)) @ sizes, units


def _fitted(x: np.ndarray, y: np.ndarray, judged: np.ndarray, count: int) -> np.ndarray:
    """Levenberg and Marquardt's method, until the `judged` rows gain nothing more."""
    width, inputs, target = x.shape[1], x[~judged], y[~judged]
    units = np.random.default_rng(0).standard_normal((count, width + 1)) / width**0.5
    numbers, damping = np.r_[np.zeros(width), (units * np.r_[np.ones(width), 0.1]).ravel()], 10.0
    tried = []
    for _ in range(_ROUNDS):
        (value, active), sizes = _run(numbers, inputs), _parts(numbers, width)[2]
        inner = ((1 - active**2) * sizes)[..., None] * inputs[:, None]
        slopes = np.c_[
            inputs, np.concatenate([inner, active[..., None]], axis=2).reshape(len(inputs), -1)
        ]
        gram, score = slopes.T @ slopes, slopes.T @ (target - value) - _RIDGE * numbers
        before = np.sum((target - value) ** 2) + _RIDGE * numbers @ numbers
        for _ in range(6):
            trial = numbers + np.linalg.solve(gram + (_RIDGE + damping) * np.eye(len(gram)), score)
            if np.sum((target - _run(trial, inputs)[0]) ** 2) + _RIDGE * trial @ trial < before:
                numbers, damping = trial, damping / 4
                break
            damping *= 5
        tried.append((np.sum((y[judged] - _run(numbers, x[judged])[0]) ** 2), numbers))
        if len(tried) > _PATIENCE and tried[-1][0] > 0.98 * tried[-1 - _PATIENCE][0]:
            break
    return min(tried, key=lambda own: own[0])[1]
