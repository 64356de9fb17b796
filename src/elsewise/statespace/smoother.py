"""The posterior of all latent signals in all rows of a log, and the likelihood of its readings.

Equations are linearised about a guess. The whole trajectory is then Gaussian, with a precision
that is block-tridiagonal; a missing reading only leaves a term out of it.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.statespace.log import Log
from elsewise.statespace.model import StateSpace
from elsewise.statespace.terms import Basis, Regressor, Shape, shaped, slopes
from elsewise.statespace.tridiagonal import Cholesky

# The variance of a state in a row where it follows no equation, and where it has no reading either.
_UNKNOWN, _UNSEEN = 1e2, 1.0
_RIDGE = 1e-10

ByLatent = Float[np.ndarray, "row latent ..."]


class Slope(NamedTuple):
    signal: int
    lag: int
    size: Any


class Evaluated(NamedTuple):
    """A regressor in every row, with its derivatives."""

    effect: int
    value: Float[np.ndarray, " row"]
    slopes: Sequence[Slope] = ()


class Signals:
    """Evaluates regressors on one guess of the signals."""

    def __init__(self, log: Log, values: Float[np.ndarray, "signal row"]) -> None:
        self.log, self.values = log, values
        self._bases: dict[Basis, tuple[np.ndarray, list[Slope]]] = {}

    @classmethod
    def guessed(cls, log: Log) -> "Signals":
        return cls(log, np.vstack([log.filled[0].T, log.clock]))

    def with_latent(self, model: StateSpace, other: "Signals") -> "Signals":
        """Take the latent signals from another guess."""
        values = np.zeros((model.drives.stop, len(self.log)))
        values[: model.clock + 1] = self.values[: model.clock + 1]
        values[model.latent] = [other.at(signal, 0) for signal in model.latent]
        return Signals(self.log, values)

    def at(self, signal: int, lag: int) -> Float[np.ndarray, " row"]:
        if signal >= len(self.values):
            return np.zeros(len(self.log))
        return self.values[signal][self.log.back(lag)] if lag else self.values[signal]

    def basis(self, basis: Basis) -> tuple[np.ndarray, list[Slope]]:
        if basis not in self._bases:
            x = self.at(basis.signal, basis.lag)
            if basis.shape == Shape.TURN:
                x = x - self.at(basis.signal, basis.lag + 1)
            value = shaped(basis.shape, x, basis.a, basis.b)
            self._bases[basis] = value, [Slope(basis.signal, *s) for s in slopes(basis, x, value)]
        return self._bases[basis]

    def evaluate(self, own: Regressor) -> Evaluated:
        parts = [self.basis(basis) for basis in own.bases]
        if len(parts) < 2:
            return Evaluated(own.effect, *(parts[0] if parts else (np.ones(len(self.log)), [])))
        derivatives = []
        for k, (_, its) in enumerate(parts):
            others = reduce(np.multiply, [part[0] for part in parts[:k] + parts[k + 1 :]])
            derivatives += [slope._replace(size=slope.size * others) for slope in its]
        return Evaluated(own.effect, parts[-1][0] * others, derivatives)


class Smoothing:
    """`shocks` add to the process variance of single rows, which gives it heavy tails.

    A block holds `span` rows, and covariances are known up to that lag.
    """

    def __init__(
        self,
        model: StateSpace,
        around: Signals,
        shocks: ByLatent | None = None,
        span: int = 1,
        doubt: ByLatent | None = None,
    ) -> None:
        self.model, self.around, self.log = model, around, around.log
        self.span, self.size = max(span, model.order), len(model.latent)
        rows, n = len(self.log), len(model.states)
        self.shocks = np.zeros((rows, n)) if shocks is None else shocks
        self.on = np.ones((rows, self.size), bool)
        self.on[:, :n] = (self.log.age >= model.warmup)[:, None] & ~self.log.stopped[
            :, model.states
        ]
        self.on[self.log.age == 0, n:] = False
        plain = {own: around.evaluate(own) for own in model.weights}
        # Each equation's sum, before any catch.
        self.sums = np.zeros((self.size, rows))
        for own, weight in model.weights.items():
            self.sums[model.place[own.effect]] += weight * plain[own].value
        self.gates = {k: c.slopes(self.sums[model.place[k]])[0] for k, c in model.catches.items()}
        self.evaluated = {own: self.gated(found) for own, found in plain.items()}
        self.doubt = self._doubt() if doubt is None else doubt
        variance = model.process + self.doubt
        variance[:, :n] += self.shocks
        unknown = np.where(self.log.seen[:, model.states], _UNKNOWN, _UNSEEN)
        self.variance = np.where(
            self.on, variance, np.c_[unknown, np.tile(model.initial, (rows, 1))]
        )
        self.mixing = np.zeros((self.size, self.size))
        for link, weight in model.links.items():
            self.mixing[model.place[link.effect], model.place[link.other]] = weight
        self.sensed = np.zeros((rows, self.size))
        self.sensed[:, :n] = self.log.seen[:, model.states] / model.sensor
        self._solve()

    def _guess_and_prediction(self) -> tuple[ByLatent, ByLatent]:
        model, predicted = self.model, self.sums.copy()
        for state, catch in model.catches.items():
            predicted[model.place[state]] = catch.apply(predicted[model.place[state]])
        return np.stack([self.around.at(signal, 0) for signal in model.latent], axis=1), predicted.T

    def _solve(self) -> None:
        model, rows, n = self.model, len(self.log), len(self.model.states)
        guess, predicted = self._guess_and_prediction()
        jacobian = np.zeros((self.size, self.span + 1, self.size, rows))
        for own, weight in model.weights.items():
            for place, lag, size in self.exact(self.evaluated[own].slopes):
                jacobian[model.place[own.effect], lag, place] -= weight * size
        jacobian *= self.on.T[:, None, None]
        jacobian[np.arange(self.size), 0, np.arange(self.size)] += 1
        self.equations = self._banded(self.whiten(jacobian.transpose(3, 0, 1, 2)))
        earlier, own_block = np.split(self.equations, 2, axis=2)
        diagonal = own_block.mT @ own_block
        diagonal[:-1] += earlier[1:].mT @ earlier[1:]
        np.einsum("kii->ki", diagonal)[...] += self.blocks(self.sensed[..., None], 1.0)[..., 0]
        try:
            self.root = Cholesky(diagonal, below := own_block.mT @ earlier)
        except np.linalg.LinAlgError:
            # Rounding can swamp a nearly exact equation. The ridge only raises the deviance.
            np.einsum("kii->ki", diagonal)[...] *= 1 + _RIDGE
            self.root = Cholesky(diagonal, below)

        # An unknown first state is taken to lie near its readings, which an angle's turns need.
        # Tied to its guess instead, an unseen one would wander off from pass to pass.
        first = np.zeros_like(guess)
        seen, filled = (own[:, model.states] for own in (self.log.seen, self.log.filled[0]))
        first[:, :n] = np.where(seen, guess[:, :n], filled)
        residual = self.whiten(guess - np.where(self.on, predicted, first))[..., None]
        misread = np.zeros((rows, self.size))
        misread[:, :n] = np.nan_to_num(self.log.readings[:, model.states] - guess[:, :n])
        change = self.solve((self.sensed * misread)[..., None] - self.pull(residual))
        self.change, self.mean = change[..., 0], guess + change[..., 0]
        # Both are in standard deviations.
        self.noise = (residual + self.push(change))[..., 0]
        self.misread = (misread - self.change) * self.sensed**0.5
        self.deviance = float(
            np.sum(self.noise**2 + self.misread**2 + np.log(self.variance))
            + self.log.seen[:, model.states].sum(axis=0) @ np.log(model.sensor)
            + self.root.log_determinant
        )

    def gated(self, own: Evaluated) -> Evaluated:
        """Where a state is caught, nothing moves it."""
        if (gate := self.gates.get(own.effect)) is None:
            return own
        return Evaluated(
            own.effect, own.value * gate, [s._replace(size=s.size * gate) for s in own.slopes]
        )

    def exact(self, derivatives: Sequence[Slope]) -> list[Slope]:
        """Keep the slopes along latent signals that are read exactly, now by their places."""
        place, most = self.model.place, min(self.span, self.model.warmup)
        return [
            slope._replace(signal=place[slope.signal])
            for slope in derivatives
            if slope.signal in place and slope.lag <= most
        ]

    def _doubt(self) -> ByLatent:
        """What an equation reads from a gap, or from before the log, adds to its noise."""
        log, doubt = self.log, np.zeros((self.size, len(self.log)))
        complete = np.asarray(log.seen.all(axis=0))
        sums: dict[tuple[int, int, int], Any] = {}
        for own, weight in self.model.weights.items():
            levels = [Slope(b.signal, b.lag, 1.0) for b in own.bases if b.shape == Shape.LEVEL]
            for signal, lag, size in (*self.evaluated[own].slopes, *levels):
                known = signal < self.model.clock and signal not in self.model.place
                if lag > self.model.warmup or (known and not complete[signal]):
                    key = self.model.place[own.effect], signal, lag
                    sums[key] = sums.get(key, 0) + weight * size
        for (effect, signal, lag), size in sums.items():
            own_doubt = 0 if signal in self.model.place else log.filled[1][log.back(lag), signal]
            doubt[effect] += size**2 * np.where(log.age < lag, 1.0, own_doubt)
        return doubt.T

    def whiten(self, residuals: ByLatent) -> ByLatent:
        """Turn the equations' residuals into independent noise of variance 1."""
        flat = residuals.reshape(len(residuals), self.size, -1)
        if self.model.links:
            flat = self._whitening @ flat
        else:
            flat = flat * self.variance[..., None] ** -0.5
        return flat.reshape(residuals.shape)

    def weigh(self, noise: ByLatent) -> ByLatent:
        """The transpose of `whiten`, where the equations hold."""
        flat = noise.reshape(len(noise), self.size, -1)
        if self.model.links:
            flat = (self._whitening.mT * self.on[..., None]) @ flat
        else:
            flat = flat * (self.on * self.variance**-0.5)[..., None]
        return flat.reshape(noise.shape)

    def unwhiten(self, noise: Float[np.ndarray, "row latent"]) -> ByLatent:
        return (noise * self.variance**0.5 * self.on) @ self.unmixing.T

    @cached_property
    def unmixing(self) -> Float[np.ndarray, "latent latent"]:
        return np.linalg.inv(np.eye(self.size) - self.mixing)

    @cached_property
    def _whitening(self) -> Float[np.ndarray, "row latent latent"]:
        mixing = self.mixing * (self.on[:, :, None] & self.on[:, None])
        return (np.eye(self.size) - mixing) * self.variance[..., None] ** -0.5

    def blocks(self, rows: np.ndarray, padding: float = 0.0) -> np.ndarray:
        if spare := -len(rows) % self.span:
            rows = np.concatenate([rows, np.full((spare, *rows.shape[1:]), padding)])
        return rows.reshape(-1, self.span * self.size, rows.shape[2])

    def rows(self, blocks: np.ndarray) -> np.ndarray:
        return blocks.reshape(-1, self.size, blocks.shape[2])[: len(self.log)]

    def _banded(self, by_lag: Float[np.ndarray, "row latent lag latent"]) -> np.ndarray:
        """Lay each row's equations over the rows of the block before, and of its own."""
        span, size = self.span, self.size
        banded = np.zeros((-(-len(by_lag) // span), span, size, 2 * span, size))
        for row in range(span):
            own = by_lag[row::span]
            banded[: len(own), row, :, row : row + span + 1] = own[:, :, ::-1]
        return banded.reshape(len(banded), span * size, -1)

    def push(self, signals: ByLatent) -> ByLatent:
        """Return the noise that goes with changes of the latent signals."""
        blocks, (earlier, own) = self.blocks(signals), np.split(self.equations, 2, axis=2)
        noise = own @ blocks
        noise[1:] += earlier[1:] @ blocks[:-1]
        return self.rows(noise)

    def pull(self, noise: ByLatent) -> ByLatent:
        """The transpose of `push`."""
        blocks, (earlier, own) = self.blocks(noise), np.split(self.equations, 2, axis=2)
        signals = own.mT @ blocks
        signals[:-1] += earlier[1:].mT @ blocks[1:]
        return self.rows(signals)

    def solve(self, pulls: ByLatent) -> ByLatent:
        return self.rows(self.root.solve(self.blocks(pulls)))

    def scatter(self, noise: ByLatent, misread: ByLatent) -> ByLatent:
        """Turn two white noises into a draw of the whole trajectory's deviation from its mean."""
        return self.solve(self.pull(noise) + self.sensed[..., None] ** 0.5 * misread)

    @cached_property
    def _covariances(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        span, size, (diagonal, below) = self.span, self.size, self.root.inverse()
        both = np.empty((len(diagonal), 2 * span * size, 2 * span * size))
        width = span * size
        both[:, :width, :width], both[:, width:, width:] = np.roll(diagonal, 1, axis=0), diagonal
        both[:, width:, :width], both[:, :width, width:] = below, below.mT
        banded = (self.equations @ both).reshape(-1, span, size, 2 * span, size)
        equations = self.equations.reshape(-1, span, size, 2 * width)
        among = banded.reshape(equations.shape) @ equations.mT
        by_lag = np.stack([banded[:, k, :, k : k + span + 1][:, :, ::-1] for k in range(span)], 1)
        rows = len(self.log)
        return (
            diagonal.diagonal(axis1=1, axis2=2).reshape(-1, size)[:rows],
            among.reshape(-1, size, size)[:rows],
            by_lag.reshape(-1, size, span + 1, size)[:rows],
        )

    @property
    def spread(self) -> Float[np.ndarray, "row latent"]:
        """The posterior variance of each signal."""
        return self._covariances[0]

    @property
    def noise_covariance(self) -> Float[np.ndarray, "row latent latent"]:
        return self._covariances[1]

    @cached_property
    def force(self) -> Float[np.ndarray, "latent row"]:
        """How the log likelihood rises with each equation's prediction."""
        return np.ascontiguousarray(self.weigh(self.noise).T)

    @cached_property
    def moments(self) -> Float[np.ndarray, "latent lag latent row"]:
        """The posterior mean of the force times each signal's distance from its guess."""
        moments = np.ascontiguousarray(self.weigh(self._covariances[2]).transpose(1, 2, 3, 0))
        for lag in range(self.span + 1):
            moments[:, lag] += self.force[:, None] * self.change[self.log.back(lag)].T
        return moments

    def score(self, own: Evaluated) -> float:
        """Return the slope of the log likelihood along a regressor's weight."""
        effect = self.model.place[own.effect]
        total = self.force[effect] @ own.value
        for place, lag, size in self.exact(own.slopes):
            moment = self.moments[effect, lag, place]
            total += moment @ size if isinstance(size, np.ndarray) else moment.sum() * size
        return float(total)

    def row_scores(self, own: Evaluated) -> Float[np.ndarray, " row"]:
        effect = self.model.place[own.effect]
        moments = (self.moments[effect, lag, k] * size for k, lag, size in self.exact(own.slopes))
        return sum(moments, self.force[effect] * own.value)

    @cached_property
    def signals(self) -> Signals:
        """The best estimates, as the next guess."""
        values = np.zeros((self.model.drives.stop, len(self.log)))
        values[: self.model.clock + 1] = self.around.values[: self.model.clock + 1]
        values[self.model.latent] = self.mean.T
        return Signals(self.log, values)

    @property
    def settled(self) -> bool:
        """Whether another guess would change nothing."""
        place, complete = self.model.place, np.append(self.log.seen.all(axis=0), True)
        return not self.gates and all(
            basis.reach <= self.model.warmup
            and (own.linear if basis.signal in place else complete[basis.signal])
            for own in self.model.weights
            for basis in own.bases
        )

    def under(self, model: StateSpace, span: int = 1) -> "Smoothing":
        """Smooth the same log with another model, about these estimates."""
        return Smoothing(model, self.signals, self.shocks, span)
