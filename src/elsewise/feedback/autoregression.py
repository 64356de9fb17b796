"""The plant of many loops: each state is regressed on the long past of all columns.

A long past stands in for a model of the disturbances, which the direct method needs. It is
averaged in ever longer blocks, and each cause has a prior whose size the evidence chooses
(automatic relevance determination). So a weak cause keeps its doubt, and is not just dropped.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import cho_factor, cho_solve

from elsewise.core.channels import Series
from elsewise.statespace.edges import Evidence

# Block 0 is a control's own row. The others end at these lags.
ENDS = (1, 2, 4, 8, 16, 32, 64)
# Each block's prior variance is this share of the one before.
_FADING = 0.7
_ROUNDS, _FIRST_PRIOR, _PAIRS, _MOST_ROWS = 20, 0.01, 16, 60_000
# A state is dropped as a cause once the data determine less than this many of its weights.
_IDLE, _ROUNDING = 1e-3, 1e-10
_FEWEST_BEATS, _REGULAR = 10, 0.8
# Blocks and priors bend a plant's gain by about this share, which no count of rows shows.
_FORM_ERROR = 0.012


def features(series: Series, rows: np.ndarray, blocks: int) -> Float[np.ndarray, "row feature"]:
    """Return each block's channels, and then a constant. The `rows` are in order."""
    ends = np.r_[-1, 0, ENDS[: blocks - 1]]
    first = rows[0] - ends[-1]
    channels = np.nan_to_num(series.channels[first : rows[-1] + 1])
    totals = np.cumsum(np.pad(channels, ((1, 0), (0, 0))), axis=0)
    means = -np.diff(totals[rows[:, None] - first - ends], axis=1) / np.diff(ends)[:, None]
    return np.c_[means.reshape(len(rows), -1), np.ones(len(rows))]


def _holds(series: Float[np.ndarray, " row"]) -> int:
    """Return the rows for which a sensor holds each reading, or 0 if it has no such beat."""
    gaps = np.diff(np.flatnonzero(abs(np.diff(series)) > 0))
    beat = int(np.median(gaps)) if len(gaps) >= _FEWEST_BEATS else 0
    return beat if beat > 2 and np.mean(abs(gaps - beat) <= 1) > _REGULAR else 0


def opposite_draws(
    covariance: Float[np.ndarray, "weight weight"], rng: np.random.Generator
) -> Float[np.ndarray, "variant weight"]:
    """Return zeros, then opposite pairs of draws."""
    sizes, axes = np.linalg.eigh(covariance)
    draws = rng.standard_normal((_PAIRS, len(sizes))) * sizes.clip(0) ** 0.5 @ axes.T
    return np.vstack([0 * sizes, draws, -draws])


class Known(NamedTuple):
    """What hidden causes add to some rows. No other rows are fitted."""

    rows: Int[np.ndarray, " row"]
    parts: Float[np.ndarray, "row state"]


class Equation(NamedTuple):
    places: Int[np.ndarray, " weight"]
    weights: Float[np.ndarray, " weight"]
    prior: Float[np.ndarray, " weight"]
    covariance: Float[np.ndarray, "weight weight"]


@dataclass(frozen=True, eq=False)
class Sums:
    """Products of the blocks, which end with a constant, and of the states' responses."""

    gram: Float[np.ndarray, "feature feature"]
    moments: Float[np.ndarray, "feature state"]
    squares: Float[np.ndarray, " state"]

    @classmethod
    def of(cls, series: Series, rows: np.ndarray, blocks: int, known: Known | None) -> "Sums":
        rows, parts = rows[:: -(-len(rows) // _MOST_ROWS)], []
        for own in np.array_split(rows, -(-len(rows) // 4000)):
            table, responses = features(series, own, blocks), series.responses(own)
            if known:
                responses = responses - known.parts[np.searchsorted(known.rows, own)]
            parts.append((table.T @ table, table.T @ responses, np.sum(responses**2, axis=0)))
        return cls(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]

    def beyond(self, weights: Float[np.ndarray, "feature state"]) -> "Sums":
        """Return the sums of what these weights leave."""
        left = self.moments - self.gram @ weights
        return Sums(self.gram, left, self.squares - np.sum(weights * (self.moments + left), axis=0))

    def solve(
        self, state: int, places: np.ndarray, prior: np.ndarray, noise: float
    ) -> tuple[Equation, float]:
        """Return the posterior under this variance of the noise, and a better variance."""
        gram, moments, root = (
            self.gram[np.ix_(places, places)],
            self.moments[places, state],
            prior**0.5,
        )
        scaled = gram * np.outer(root, root) / noise
        scaled += np.diag(1 + 1e-13 * scaled.diagonal())
        covariance = cho_solve(cho_factor(scaled), np.diag(root)) * root[:, None]
        weights = covariance @ moments / noise
        left = self.squares[state] - weights @ (2 * moments - gram @ weights)
        free = self.gram[-1, -1] - np.sum(1 - covariance.diagonal() / prior)
        return Equation(places, weights, prior, covariance), max(left / max(free, 1), _ROUNDING)


@dataclass(frozen=True, eq=False)
class Regression:
    series: Series
    blocks: int
    sums: Sums
    # The weights that the prior is centred on.
    earlier: Float[np.ndarray, "feature state"]
    equations: list[Equation]
    noise: list[float]
    allowed: Bool[np.ndarray, "variable state"]
    at_once: Bool[np.ndarray, " variable"]
    known: Known | None

    @classmethod
    def of(
        cls,
        series: Series,
        allowed: Bool[np.ndarray, "variable state"],
        at_once: Bool[np.ndarray, " variable"],
        most_lag: int,
        earlier: np.ndarray | None = None,
        known: Known | None = None,
    ) -> "Regression":
        owner, n_states = series.scaling.owner, series.scaling.n_states
        reach = min(most_lag, np.median(series.run_lengths[series.run_lengths > 0]) / 2)
        blocks = 1 + max(1, np.searchsorted(ENDS, reach, side="right"))
        blocks = int(blocks if earlier is None else len(earlier) // len(owner))
        earlier = np.zeros((blocks * len(owner) + 1, n_states)) if earlier is None else earlier
        rows = known.rows if known else series.rows_after(ENDS[blocks - 2])
        sums = Sums.of(series, rows, blocks, known).beyond(earlier)
        cause, block = np.tile(owner, blocks), np.arange(blocks).repeat(len(owner))
        fading, found = _FADING ** (block - 1).clip(0), []
        for state in range(n_states):
            sizes = allowed[:, state] * np.where(np.arange(len(allowed)) == state, 1, _FIRST_PRIOR)
            noise = max(0.01 * sums.squares[state] / sums.gram[-1, -1], _ROUNDING)
            # Within a held reading, what answered it only tells when the next is due.
            held = min(_holds(series.values[:, state]), ENDS[blocks - 2])
            timely = (np.r_[0, ENDS][block] >= held) | (cause == state)
            for _ in range(_ROUNDS):
                kept = np.flatnonzero((sizes[cause] > 0) & (at_once[cause] | (block > 0)) & timely)
                prior = np.r_[sizes[cause[kept]] * fading[kept], 1.0]
                own, noise = sums.solve(state, np.r_[kept, len(cause)], prior, noise)
                # MacKay's update: the weights' squares, over how many of them the data determine.
                squares, settled = (
                    np.bincount(cause[kept], each, len(sizes))
                    for each in (
                        own.weights[:-1] ** 2 / fading[kept],
                        (1 - own.covariance.diagonal() / prior)[:-1],
                    )
                )
                sizes = (settled > _IDLE) * squares / settled.clip(_IDLE)
                sizes[n_states:] = np.maximum(sizes, _ROUNDING * allowed[:, state])[n_states:]
            found.append((own, noise))
        equations, noises = map(list, zip(*found, strict=True))
        return cls(series, blocks, sums, earlier, equations, noises, allowed, at_once, known)

    def less(self, rows: np.ndarray, parts: Float[np.ndarray, "row state"]) -> "Regression":
        """Fit what these `parts` leave of some rows."""
        given = self.series, self.allowed, self.at_once, self.max_lag, self.earlier
        return self.of(*given, Known(rows, parts))

    @property
    def weights(self) -> Float[np.ndarray, "feature state"]:
        weights = self.earlier.copy()
        for state, own in enumerate(self.equations):
            weights[own.places, state] += own.weights
        return weights

    @property
    def max_lag(self) -> int:
        return ENDS[self.blocks - 2]

    @property
    def _of_controls(self) -> Bool[np.ndarray, " feature"]:
        scaling = self.series.scaling
        return np.r_[np.tile(scaling.owner >= scaling.n_states, self.blocks), False]

    def rival(self, within: Bool[np.ndarray, " row"]) -> "Regression":
        """Fit some of the rows, with any control as likely a cause as the strongest.

        Under feedback, a state's past or another control can stand in for one. Where only the
        prior chose between them, this fit answers otherwise.
        """
        rows = self.known.rows if self.known else self.series.rows_after(self.max_lag)
        sums = Sums.of(self.series, rows[within[rows]], self.blocks, self.known).beyond(
            self.earlier
        )
        controls, equations = self._of_controls, []
        for state, own in enumerate(self.equations):
            least = controls[own.places] * own.prior.max(
                initial=_FIRST_PRIOR, where=controls[own.places]
            )
            prior = np.maximum(own.prior, least)
            equations.append(sums.solve(state, own.places, prior, self.noise[state])[0])
        return replace(self, sums=sums, equations=equations)

    def variants(self, seed: int) -> Float[np.ndarray, "variant feature state"]:
        """Return the best weights, then plausible ones."""
        rng = np.random.default_rng(seed)
        weights = np.tile(self.weights, (1 + 2 * _PAIRS, 1, 1))
        for state, own in enumerate(self.equations):
            weights[:, own.places, state] += opposite_draws(own.covariance, rng)
        # One factor for all states, so that the ties between them hold.
        gains = 1 + opposite_draws(np.array([[_FORM_ERROR**2]]), rng)
        weights[:, self._of_controls] *= gains[..., None]
        return weights

    def evidence(self) -> Evidence:
        """An edge gains twice its log Bayes factor, less the price of having looked at all."""
        scaling, gram = self.series.scaling, self.sums.gram
        found = Evidence(len(scaling.variables), scaling.n_states)
        cause, looked = np.r_[np.tile(scaling.owner, self.blocks), -1], np.log(found.lag.size)
        for state, own in enumerate(self.equations):
            for variable in np.unique(cause[own.places[:-1]]).tolist():
                its = np.flatnonzero(cause[own.places] == variable)
                root, places = own.prior[its] ** 0.5, own.places[its]
                doubt, weights = (
                    own.covariance[np.ix_(its, its)] / np.outer(root, root),
                    own.weights[its],
                )
                gain = weights / root @ np.linalg.solve(doubt, weights / root)
                gain += np.linalg.slogdet(doubt)[1] - looked
                block = places[np.argmax(abs(weights / root) / doubt.diagonal() ** 0.5)] // len(
                    scaling.owner
                )
                size = (
                    max(weights @ gram[np.ix_(places, places)] @ weights / gram[-1, -1], 0) ** 0.5
                )
                lag = (0, 1, *(end + 1 for end in ENDS))[block]
                found.present((variable, state), max(gain, 0), 1, lag, size)
        return found
