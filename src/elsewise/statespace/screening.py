"""Roughly what each of thousands of regressors would add to an equation.

Sensor noise colours the force on an equation. Once both are whitened, a regressor's gain is that
of ordinary least squares.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import networkx as nx
import numpy as np
from jaxtyping import Float
from scipy import fft

from elsewise.statespace.filters import ar_weights, filtered, leaky_sums
from elsewise.statespace.model import Catch
from elsewise.statespace.smoother import Evaluated, Signals, Smoothing
from elsewise.statespace.terms import Basis, Regressor, Shape
from elsewise.statespace.vocabulary import Vocabulary

_MEMORIES = (0.85, 0.95, 0.98, 0.993, 0.998)
_BLOCKS = (16, 64, 256, 4096)
_FAR_PER_SOURCE = 2


class SlowMode(NamedTuple):
    """A new drive of `state`, which reads `basis` and keeps this share of itself."""

    state: int
    basis: Basis
    keep: float


class Offer(NamedTuple):
    gain: float
    parameter: Hashable
    column: Evaluated


class Screen:
    """What all equations share."""

    def __init__(self, smoothing: Smoothing, vocabulary: Vocabulary) -> None:
        self.smoothing, self.vocabulary, self.log = smoothing, vocabulary, smoothing.log
        # An estimate of a state knows later readings. Further back than the covariances reach,
        # that would pass for an effect, so there the readings themselves are tried.
        values = smoothing.around.values.copy()
        values[list(smoothing.model.states)] = self.log.latest[:, smoothing.model.states].T
        self.earlier = Signals(self.log, values)
        model = smoothing.model
        ties = nx.empty_graph(model.latent)
        ties.add_edges_from(model.links)
        ties.add_edges_from(
            (own.effect, b.signal)
            for own in model.weights
            for b in own.bases
            if b.signal in model.place and b.lag <= model.warmup
        )
        self.group = {
            signal: k for k, own in enumerate(nx.connected_components(ties)) for signal in own
        }
        self.length = fft.next_fast_len(len(self.log) + vocabulary.max_lag + 1, real=True)

    @cached_property
    def chance(self) -> Float[np.ndarray, "row latent"]:
        """A force as it would be if the model were right."""
        smoothing, rng = self.smoothing, np.random.default_rng(0)
        noise, misread = rng.standard_normal((2, len(self.log), smoothing.size, 1))
        return smoothing.weigh(noise - smoothing.push(smoothing.scatter(noise, misread)))[..., 0]

    def leaks(self, basis: Basis, effect: int) -> bool:
        """Whether the estimate of a signal draws on the readings of `effect`."""
        return self.group.get(basis.signal) == self.group[effect]

    def values(self, bases: Sequence[Basis], effect: int) -> Float[np.ndarray, "basis row"]:
        sources = (self.earlier if self.leaks(b, effect) else self.smoothing.around for b in bases)
        return np.array([own.basis(b)[0] for own, b in zip(sources, bases, strict=True)])

    def column(self, own: Regressor) -> Evaluated:
        if any(
            self.leaks(basis, own.effect) and basis.reach > self.smoothing.span
            for basis in own.bases
        ):
            return self.smoothing.gated(Evaluated(own.effect, self.earlier.evaluate(own).value))
        return self.smoothing.gated(self.smoothing.around.evaluate(own))


class EquationScreen:
    def __init__(self, screen: Screen, effect: int) -> None:
        self.screen, self.effect, self.smoothing = screen, effect, screen.smoothing
        self.model, self.log, self.vocabulary = self.smoothing.model, screen.log, screen.vocabulary
        self.state, place = self.model.owner(effect), self.model.place[effect]
        self.force, self.on = self.smoothing.force[place], self.smoothing.on[:, place]
        self.poles, size = ar_weights(screen.chance[:, place])
        self.weights = self.on * size
        self.white = np.convolve(self.force[::-1], self.poles)[: len(self.log)][::-1] / size
        # The rise in the log likelihood with a lasting push, per row.
        self.stiffness = (size / self.poles.sum()) ** 2
        self.own = [own for own in self.model.weights if own.effect == effect]
        free = [
            self.smoothing.evaluated[own].value for own in self.own if own not in self.model.fixed
        ]
        columns = self.whitened(np.array(free))
        sizes, axes = np.linalg.eigh(columns @ columns.T)
        real = sizes > 1e-13 * sizes[-1]
        self.axes = (axes[:, real] / sizes[real] ** 0.5).T @ columns

    def whitened(self, columns: Float[np.ndarray, "column row"]) -> np.ndarray:
        return filtered(self.poles, columns * self.weights)

    def gains(self, columns: Sequence[Evaluated]) -> Float[np.ndarray, " column"]:
        if not columns:
            return np.zeros(0)
        white = self.whitened(np.array([own.value for own in columns]))
        total = np.einsum("cr,cr->c", white, white)
        left = total - np.sum((white @ self.axes.T) ** 2, axis=1)
        scores = np.array([self.smoothing.score(own) for own in columns])
        return np.where(left > 1e-10 * total, scores**2 / left.clip(1e-100), 0)

    def offers(self, regressors: Sequence[Regressor]) -> list[Offer]:
        new = [own for own in dict.fromkeys(regressors) if own not in self.model.weights]
        columns = [self.screen.column(own) for own in new]
        return [Offer(*own) for own in zip(self.gains(columns).tolist(), new, columns, strict=True)]

    @cached_property
    def inputs(self) -> list[Basis]:
        """What the equation reads, as linear channels: each variable once, before any again."""
        read = [b for own in self.own for b in own.bases if b.signal < self.model.clock]
        places = sorted({(b.signal, b.lag): None for b in read}, key=lambda own: own[1])
        again = [own[0] in [other[0] for other in places[:k]] for k, own in enumerate(places)]
        ranked = [own for _, own in sorted(zip(again, places, strict=True), key=lambda own: own[0])]
        return [
            basis
            for signal, lag in ranked
            if lag or signal >= self.vocabulary.scaling.n_states
            for basis in self.vocabulary.channels(signal, lag)
        ]

    def _first_lag(self, cause: int) -> int:
        """A drive is stepped before any state, so it reads none in its own row."""
        late = self.effect != self.state and cause < self.vocabulary.scaling.n_states
        return int(late or not self.vocabulary.at_once[cause])

    def near(self) -> list[Regressor]:
        vocabulary, span = self.vocabulary, min(self.smoothing.span, self.vocabulary.max_lag)
        return [
            Regressor(self.effect, (basis,))
            for cause in vocabulary.sources(self.state)
            for lag in range(self._first_lag(cause), span + 1)
            for basis in vocabulary.channels(cause, lag)
        ]

    def shifted(self) -> Iterator[Regressor]:
        """Yield the equation's regressors a row earlier and later."""
        for own in self.own:
            if (
                len({(b.signal, b.lag) for b in own.bases}) == 1
                and own.bases[0].signal < self.model.clock
            ):
                signal, lag = own.bases[0][:2]
                for other in lag - 1, lag + 1:
                    curved_state = (
                        own.bases[0].shape != Shape.LINE
                        and signal < self.vocabulary.scaling.n_states
                    )
                    if (
                        max(self._first_lag(signal), curved_state)
                        <= other
                        <= self.vocabulary.max_lag
                    ):
                        yield own._replace(bases=tuple(b._replace(lag=other) for b in own.bases))

    def far(self, rough: bool) -> list[Regressor]:
        """Return each source at its likeliest dead times, from all lags at once."""
        screen, vocabulary, first = self.screen, self.vocabulary, self.smoothing.span + 1
        # Behind a noisy sensor, a state's own distant past would only stand in for a slow mode.
        place = self.model.place[self.state]
        blurred = rough or self.model.sensor[place] > 0.5 * self.model.process[place]
        causes = [
            own for own in vocabulary.sources(self.state) if not (blurred and own == self.state)
        ]
        late = [basis for cause in causes for basis in vocabulary.channels(cause, 1)]
        bases = [basis._replace(lag=0) for basis in late]
        if first > vocabulary.max_lag or not bases:
            return []
        values = screen.values(bases, self.effect)
        white = (
            filtered(self.poles, values - values.mean(axis=1, keepdims=True)) * self.weights.max()
        )
        # Rows whose cause lies before their stretch would only add noise.
        surprise = self.white - (self.axes @ self.white) @ self.axes
        targets = fft.rfft(np.vstack([surprise, self.axes]).astype(np.float32), screen.length)
        found = []
        for basis, own in zip(bases, white, strict=True):
            spectrum = fft.rfft(own.astype(np.float32), screen.length).conj()
            sums = fft.irfft(targets * spectrum, screen.length)[:, first : vocabulary.max_lag + 1]
            total = own @ own + 1e-300
            gains = sums[0].astype(float) ** 2 / (
                total - np.sum(sums[1:] ** 2, axis=0, dtype=float)
            ).clip(1e-4 * total)
            gains -= 3 * np.log(np.arange(len(gains)) + first)
            best = np.argsort(-gains)[:_FAR_PER_SOURCE]
            found += [basis._replace(lag=int(k) + first) for k in best if gains[k] > 3]
        return [Regressor(self.effect, (basis,)) for basis in found]

    def slow_modes(self) -> list[Offer]:
        """Offer leaky sums of the inputs and of the controls."""
        known = [c for c in self.vocabulary.sources(self.state) if c not in self.model.place]
        bases = [basis for cause in known for basis in self.vocabulary.channels(cause, 1)]
        bases = list(dict.fromkeys([*self.inputs, *bases]))
        if not bases:
            return []
        values = self.screen.values(bases, self.effect)
        modes, columns = [], []
        for keep in _MEMORIES:
            if 3 / (1 - keep) < self.log.age.max():
                modes += [SlowMode(self.state, basis, keep) for basis in bases]
                columns += [
                    Evaluated(self.effect, own) for own in leaky_sums(values, keep, self.log.age)
                ]
        return [
            Offer(*own) for own in zip(self.gains(columns).tolist(), modes, columns, strict=True)
        ]

    def drift(self) -> tuple[float, float, float]:
        """Return the gain of a drive that only noise moves, what it keeps, and its variance."""
        white, found = self.white / (self.white[self.on].std() + 1e-300), [(0.0, 0.0, 0.0)]
        for length in _BLOCKS:
            block = np.cumsum(self.log.age % length == 0)
            sums, counts = np.bincount(block, white * self.on), np.bincount(block, self.on)
            full = counts > max(counts.max() / 3, 3)
            if (
                full.sum() > 2
                and (ratio := np.sum(sums[full] ** 2 / counts[full]) / (full.sum() - 1)) > 1
            ):
                rows = counts[full].mean()
                gain = (full.sum() - 1) * (ratio - 1 - np.log(ratio))
                found.append((gain, 1 - 0.5 / rows, (ratio - 1) / rows / self.stiffness))
        return max(found)

    def catches(self) -> list[tuple[float, Catch]]:
        """Return the gain of stops and of dry friction, with first guesses of them."""
        place = self.model.place[self.effect]
        sums, rest = self.smoothing.sums[place], self.vocabulary.zero(self.state)
        ends = np.quantile(sums[self.on], [0.02, 0.06, 0.15, 0.85, 0.94, 0.98]).tolist()
        found = [Catch(False, end, np.inf) for end in ends[:3]] + [
            Catch(False, -np.inf, end) for end in ends[3:]
        ]
        found += [Catch(True, rest - width, rest + width, rest) for width in (0.02, 0.07, 0.2)]
        columns = [Evaluated(self.effect, catch.apply(sums) - sums) for catch in found]
        helps = [self.force @ own.value > 0 for own in columns]
        return list(zip((self.gains(columns) * helps).tolist(), found, strict=True))
