"""Which few columns foretell a column's next value, its own row included."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from elsewise.feedback.sample import Sample
from elsewise.statespace.filters import leaky_sums

# A PID law with a filter and a delay reads this many rows of each column. Under dither, an
# integral shows in a leaky sum of the earlier ones.
_ROWS, _WIDTH, _KEEP, _MOST_INPUTS = 4, 5, 0.97, 16
_SIGNIFICANT, _WORTH, _RIDGE, _ROUNDING = 35.0, 0.003, 1e-11, 1e-7


class Lead(NamedTuple):
    inputs: list[int]
    # A share of what the column's own past leaves.
    explained: float
    # The deviance of the states' past, beyond that of the column and of the controls.
    answering: float
    # The inputs whose own row says nothing more.
    late: Sequence[int] = ()
    # The deviance that each input saves.
    worth: Sequence[float] = ()


@dataclass(frozen=True, eq=False)
class Screen:
    sample: Sample
    n_states: int

    @cached_property
    def _rows(self) -> Bool[np.ndarray, " row"]:
        later, whole = self.sample.age >= _ROWS - 1, self.sample.complete(slice(None), _ROWS)
        return whole if whole.sum() > 0.1 * later.sum() else later

    @cached_property
    def _columns(self) -> Float[np.ndarray, "variable_and_lag row"]:
        sample = self.sample
        rows = [sample.values[:, sample.back(lag)] for lag in range(_ROWS)]
        lagged = np.stack([*rows, (1 - _KEEP) * leaky_sums(rows[-1], _KEEP, sample.age)], axis=1)
        return np.vstack([lagged.reshape(-1, len(sample.age)), np.ones(len(sample.age))])

    @cached_property
    def _gram(self) -> np.ndarray:
        columns = self._columns[:, self._rows]
        return columns @ columns.T

    def lead(
        self, output: int, allowed: Bool[np.ndarray, " variable"], least: float = _WORTH
    ) -> Lead:
        """An input must save the share `least` of what is left."""
        free = self.sample.free(output)
        free = np.all([free[self.sample.back(lag)] for lag in range(_ROWS)], axis=0)
        left_out = self._columns[:, self._rows & ~free]
        gram, rows = self._gram - left_out @ left_out.T, int(np.sum(self._rows & free))
        if rows < 12 * _WIDTH:
            return Lead([], 0.0, 0.0)
        gram = gram + _RIDGE * rows * np.eye(len(gram))
        target = output * _WIDTH
        gram = _given(gram, [*_places(output)[1:], len(gram) - 1])
        surprise, others = gram[target, target], np.flatnonzero(allowed).tolist()
        floor = _ROUNDING * surprise + 100 * _RIDGE * rows

        def left(inputs: list[int], first: int = 0, besides: list[int] | None = None) -> float:
            places = [k for own in inputs for k in _places(own)[first:]]
            places += [k for own in besides or () for k in _places(own)]
            own = gram[np.ix_(kept := [target, *places], kept)]
            return float(max(_given(own, list(range(1, len(kept))))[0, 0], floor))

        def worth(without: float, with_it: float) -> bool:
            return rows * np.log(without / with_it) > max(_SIGNIFICANT, least * rows)

        inputs, rest = list[int](), gram
        while others and len(inputs) < min(_MOST_INPUTS, rows // (10 * _WIDTH)):
            places = np.array([*map(_places, others)])
            shared = rest[target, places]
            weights = np.linalg.solve(rest[places[..., None], places[:, None]], shared[..., None])
            remains = (rest[target, target] - np.sum(shared * weights[..., 0], axis=1)).clip(floor)
            # Of two columns that say the same, a state is the likelier input.
            best = int(np.argmin(remains * (1 + 1e-3 * (np.array(others) >= self.n_states))))
            if not worth(max(rest[target, target], floor), remains[best]):
                break
            inputs.append(others.pop(best))
            rest = _given(rest, _places(inputs[-1]))
        for own in inputs.copy():
            if not worth(left(fewer := [k for k in inputs if k != own]), left(inputs)):
                inputs = fewer
        states = [own for own in inputs if own < self.n_states]
        controls = [own for own in inputs if own >= self.n_states]
        answering = rows * np.log(left(controls) / left(states, 1, controls))
        late = [k for k in inputs if not worth(left([k], 1, [*{*inputs} - {k}]), left(inputs))]
        saved = [rows * np.log(left([*{*inputs} - {k}]) / left(inputs)) for k in inputs]
        return Lead(inputs, 1 - left(inputs) / left([]), answering, late, saved)


def _places(variable: int) -> list[int]:
    return list(range(variable * _WIDTH, (variable + 1) * _WIDTH))


def _given(gram: np.ndarray, places: list[int]) -> np.ndarray:
    """Return the products of what regressions on some columns leave of all."""
    return gram - gram[:, places] @ np.linalg.solve(gram[np.ix_(places, places)], gram[places])
