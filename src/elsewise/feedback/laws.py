"""Fits a proportional, integral and derivative law to a column, given the columns that it reads."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.feedback.sample import Sample
from elsewise.feedback.screening import Lead
from elsewise.statespace.filters import leaky_sums

P, I, D = range(3)  # noqa: E741
_FILTERS, _MEMORIES = (0.0, 0.5, 0.8, 0.93), (1.0, 0.0, 0.8)
# A term must gain this deviance, this share of what is left, and this of all the output's moves.
_SIGNIFICANT, _WORTH, _NEGLIGIBLE = 25.0, 0.005, 5e-4**2
_OUTLYING, _ALIKE, _LEAST_ROWS, _OWN_PAST = 5.0, 0.25, 30, 12
_FAR_BEHIND, _FEW, _TOGETHER = 10.0, 3, 0.3
# A law that explains this share of its output's surprises leaves next to nothing.
FLAWLESS = 0.999
# Of states, and of controls.
_DELAYS = ((0, 0), (1, 0), (1, 1))


@dataclass(frozen=True, eq=False)
class Law:
    """In standardised units."""

    output: int
    inputs: Sequence[int]
    delays: Sequence[int]
    gains: Float[np.ndarray, "input 3"]
    # The deviance that each input saves.
    worth: Float[np.ndarray, " input"]
    offset: float = 0.0
    filter: float = 0.0
    memory: float = 0.0
    noise: float = 0.0
    explained: float = 1.0
    # Inputs whose difference is what it drives to zero.
    pairs: Sequence[tuple[int, int]] = ()
    hysteresis: float | None = None
    cost: float = 0.0
    # Of a curved policy: each unit's weights, bias and size.
    units: Float[np.ndarray, "unit input_and_two"] | None = None

    @property
    def integrates(self) -> bool:
        return bool(self.gains[:, I].any())

    def parts(self, sample: Sample) -> Float[np.ndarray, "input row"]:
        """Return what each input adds to the output."""
        each = zip(self.inputs, self.delays, self.gains, strict=True)
        return np.array([own @ responses(sample, k, delay, self.filter) for k, delay, own in each])

    def agreed(self, settings: Collection[int]) -> bool:
        """Say whether each measurement has a proportional term, and others that pull that way."""
        gains = self.gains[[k not in settings for k in self.inputs]]
        return bool((gains[:, P] != 0).all() and (gains * gains[:, P, None] >= 0).all())


def responses(sample: Sample, variable: int, delay: int, keep: float) -> Float[np.ndarray, "3 row"]:
    """Return what each of the three terms makes of an input."""
    back = sample.back(delay)
    values, changes = sample.values[variable, back], sample.changes[variable, back]
    rate = (1 - keep) * leaky_sums(changes[None], keep, sample.age)[0] if keep else changes
    return np.stack([values, np.cumsum(values), rate])


class _Solution(NamedTuple):
    weights: np.ndarray
    # The squares that each term saves.
    savings: np.ndarray
    residual: np.ndarray
    squares: float


@dataclass(frozen=True, eq=False)
class _Form:
    sample: Sample
    output: int
    inputs: Sequence[int]
    delays: Sequence[int]
    # The rows that count, and each one's stretch of rows in which the controller ran.
    rows: np.ndarray
    stretch: np.ndarray
    terms: Sequence[tuple[int, int]]
    filter: float = 0.0
    memory: float = 1.0
    # What the law leaves may be smooth, as a path that is not logged is.
    smooth: bool = False
    # By places among the inputs: the second of each stands for its distance from the first.
    pairs: Sequence[tuple[int, int]] = ()
    cache: dict[tuple[int, float], np.ndarray] = field(default_factory=dict)

    def response(self, place: int) -> np.ndarray:
        if (key := (place, self.filter)) not in self.cache:
            self.cache[key] = responses(self.sample, self.inputs[place], self.delays[place], key[1])
        return self.cache[key]

    def ratio(self, one: int, other: int) -> float:
        return float(self.sample.scale[self.inputs[one]] / self.sample.scale[self.inputs[other]])

    @property
    def integrates(self) -> bool:
        return any(kind == I for _, kind in self.terms)

    @cached_property
    def solution(self) -> _Solution:
        """What the law leaves may have a memory, so all is differenced by that first."""
        against, count = {other: one for one, other in self.pairs}, len(self.sample.age)
        series = [self.sample.values[self.output]]
        for place, kind in self.terms:
            own = self.response(place)[kind]
            if (one := against.get(place)) is not None:
                own = own - self.ratio(one, place) * self.response(one)[kind]
            series.append(own)
        series.append(np.arange(count, dtype=float) if self.integrates else np.ones(count))
        table = np.array(series)
        table = np.diff(table, prepend=0) if self.smooth else table
        table = table[:, self.rows] - self.memory * table[:, self.rows - 1]
        if self.integrates and self.memory < 1:
            # Each stretch finds its integral wherever the last one left it.
            _, first, sizes = np.unique(self.stretch, return_index=True, return_counts=True)
            table -= (np.add.reduceat(table, first, axis=1) / sizes).repeat(sizes, axis=1)
            table *= (len(self.rows) / max(len(self.rows) - len(sizes), 1)) ** 0.5
        gram = table @ table.T
        size = gram.diagonal()[1:] ** 0.5 + 1e-150
        inverse = np.linalg.inv(gram[1:, 1:] / np.outer(size, size) + 1e-12 * np.eye(len(size)))
        weights = inverse @ (gram[0, 1:] / size)
        residual = table[0] - (weights / size) @ table[1:]
        savings = (weights**2 / inverse.diagonal())[:-1]
        return _Solution(weights / size, savings, residual, float(residual @ residual))

    @property
    def negligible(self) -> float:
        return (
            _NEGLIGIBLE * float(np.sum(self.sample.changes[self.output, self.rows] ** 2)) + 1e-300
        )

    def pruned(self) -> "_Form":
        form = self
        while form.terms:
            found = form.solution
            needed = max(_SIGNIFICANT / len(form.rows), _WORTH) * found.squares + form.negligible
            if found.savings.min() > needed:
                break
            weakest = form.terms[int(found.savings.argmin())]
            form = replace(form, terms=[own for own in form.terms if own != weakest])
        return form

    def best(self, name: str, values: Sequence[float]) -> "_Form":
        changes: list[dict[str, Any]] = [
            {name: own} for own in values if own != getattr(self, name)
        ]
        forms = [self, *(replace(self, **own) for own in changes)]
        return min(forms, key=lambda form: form.solution.squares)

    def sharpened(self) -> "_Form":
        """Place the derivative's filter, by halving steps."""
        form, step = self, 0.25 * (1 - self.filter)
        for _ in range(12 * any(kind == D for _, kind in self.terms)):
            beside = np.clip(form.filter + step * np.array([0, -1, 1]), 0, 0.99)
            form, step = form.best("filter", [*dict.fromkeys(beside.tolist())]), 0.6 * step
        return form

    def trimmed(self) -> "_Form":
        """Leave out the rows of bad readings, and of steps that someone added."""
        sizes = np.abs(self.solution.residual)
        usual = np.quantile(sizes, 0.8) + 10 * (self.negligible / len(sizes)) ** 0.5
        kept = sizes <= _OUTLYING * usual
        stretch = self.stretch + np.cumsum(~kept)
        return replace(self, rows=self.rows[kept], stretch=stretch[kept])

    def gains(self) -> Float[np.ndarray, "input 3"]:
        gains = np.zeros((len(self.inputs), 3))
        for term, weight in zip(self.terms, self.solution.weights, strict=False):
            gains[term] = weight
        for one, other in self.pairs:
            gains[one] -= self.ratio(one, other) * gains[other]
        return gains

    def paired(self) -> "_Form":
        """Tie two inputs whose lasting gains are equal and opposite, as far as the data show."""
        form, gains, values = self, self.gains(), self.sample.values[self.inputs]
        lasting = np.where(gains[:, I] != 0, I, P)
        sizes = gains[np.arange(len(gains)), lasting] / self.sample.scale[self.inputs]
        misfits = {
            (one, other): abs(sizes[one] / sizes[other] + 1)
            for one, other in permutations(np.flatnonzero(sizes).tolist(), 2)
            if self.inputs[one] > self.inputs[other] and lasting[one] == lasting[other]
        }
        # Of gains that are alike, a setpoint's is that of the measurement which goes with it.
        apart = values @ values.T < _TOGETHER * values.shape[1]
        for pair in sorted(misfits, key=lambda own: (apart[own], misfits[own])):
            if misfits[pair] < _ALIKE and not any({*pair} & {*own} for own in form.pairs):
                terms = {*form.terms, *product(pair, {kind for k, kind in form.terms if k in pair})}
                tied = replace(form, pairs=[*form.pairs, pair], terms=sorted(terms)).pruned()
                form = form if (pair[0], lasting[pair[0]]) in tied.terms else tied
        return form


def plainest_law(
    sample: Sample, output: int, lead: Lead, n_states: int, least: float, settings: Collection[int]
) -> Law | None:
    """Return the best law, unless it is clear early that it explains under the share `least`.

    What an exact law leaves, as of the time between rows, draws in other columns by odd terms.
    """
    law = _fit_law(sample, output, lead, n_states, least)
    if law is None or law.explained < FLAWLESS or law.agreed(settings):
        return law
    moving = [k for k in lead.inputs if not sample.stepped(k)]
    for count in range(1, min(_FEW, len(moving))):
        inputs = [k for k in lead.inputs if k not in moving[count:]]
        fewer = _fit_law(sample, output, lead._replace(inputs=inputs), n_states, FLAWLESS)
        if fewer and fewer.explained > FLAWLESS:
            return fewer
    return law


def _fit_law(sample: Sample, output: int, lead: Lead, n_states: int, least: float) -> Law | None:
    inputs = lead.inputs
    ran = sample.free(output) & sample.complete(inputs, 3)
    if len(rows := np.flatnonzero(ran[1:] & ran[:-1]) + 1) < _LEAST_ROWS:
        return None
    terms, forms = [*product(range(len(inputs)), (P, I, D))], []
    ways = ([late if own < n_states else both for own in inputs] for late, both in _DELAYS)
    for delays in dict.fromkeys([*map(tuple, ways), tuple(int(k in lead.late) for k in inputs)]):
        form = _Form(sample, output, inputs, delays, rows, np.cumsum(~ran)[rows], terms)
        form = form.best("filter", _FILTERS).trimmed().best("memory", _MEMORIES)
        if _explained(form) > 0.8 * least:
            forms.append(form)
            # With all three terms, an integral and a slow derivative can pass for a gain.
            if len(inputs) > _FEW:
                plain = replace(form, terms=[own for own in terms if own[1] == P])
                forms.append(plain.best("smooth", [True]).best("memory", _MEMORIES))
    laws, best = [], min((np.mean(form.solution.residual**2) for form in forms), default=0)
    for form in forms:
        if np.mean(form.solution.residual**2) <= _FAR_BEHIND * best:
            form = form.trimmed().sharpened().pruned().best("memory", _MEMORIES)
            laws.append(_law(form.sharpened().trimmed().pruned().paired()))
    return min(laws, key=lambda law: law.cost, default=None)


def _explained(form: _Form) -> float:
    """Compare with what the output's own past leaves in the same rows."""
    own, rows = form.sample.values[form.output], form.rows
    lags = range(1, 1 + min(_OWN_PAST, len(rows) // 10))
    past = np.array([np.ones(len(rows)), *(own[form.sample.back(lag)[rows]] for lag in lags)])
    surprise = own[rows] - np.linalg.lstsq(past @ past.T, past @ own[rows], rcond=1e-15)[0] @ past
    return float(1 - form.solution.squares / (surprise @ surprise + 1e-300))


def _law(form: _Form) -> Law:
    found, gains, rows = form.solution, form.gains(), len(form.rows)
    squares, worth = found.squares + form.negligible, np.zeros(len(form.inputs))
    np.maximum.at(worth, [k for k, _ in form.terms], rows * np.log1p(found.savings / squares))
    for one, other in form.pairs:
        worth[one] = worth[other]
    offset = found.weights[-1]
    if not form.integrates:
        rates = np.array([form.response(k)[:, form.rows].mean(axis=1) for k in range(len(gains))])
        offset = form.sample.values[form.output, form.rows].mean() - np.sum(gains * rates)
    kept = np.flatnonzero(gains.any(axis=1)).tolist()
    # Forms have trimmed other rows, so their costs are for the rows of the whole sample.
    cost = len(form.sample.age) * np.log(squares / rows) + 10 * _SIGNIFICANT * len(form.terms)
    return Law(
        form.output,
        [form.inputs[k] for k in kept],
        [form.delays[k] for k in kept],
        gains[kept],
        worth[kept],
        float(offset),
        form.filter * bool(gains[:, D].any()),
        max(form.memory, form.smooth),
        (found.squares / rows) ** 0.5,
        _explained(form),
        [(form.inputs[one], form.inputs[other]) for one, other in form.pairs],
        cost=float(cost),
    )
