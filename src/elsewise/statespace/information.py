"""The log likelihood near a model, as a quadratic in its parameters and any on offer."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.statespace.model import Link, StateSpace
from elsewise.statespace.smoother import Evaluated, Smoothing
from elsewise.statespace.terms import Regressor, Shape

# The information lies within these factors of its Gauss-Newton part, whatever one log shows.
_LEAST, _MOST = 0.02, 2.5
_RIDGE = 1e-11
_STEEPEST = 200.0


class Variance(NamedTuple):
    """Its parameter is the relative change."""

    sensor: bool
    place: int


class Knob(NamedTuple):
    """The number `a` or `b` of a regressor's shape. Its parameter is the change, over `unit`."""

    regressor: Regressor
    name: str
    unit: float


class End(NamedTuple):
    """The end `a` or `b` of a state's catch."""

    state: int
    name: str


class Frequency(NamedTuple):
    """That of one cycle of the clock, in all its regressors."""

    fundamental: float


@dataclass(frozen=True)
class Quadratic:
    parameters: list[Hashable]
    score: Float[np.ndarray, " parameter"]
    information: Float[np.ndarray, "parameter parameter"]
    # For a variance: the squared noise that it has to explain, over what it would.
    excess: Float[np.ndarray, " parameter"]

    def take(self, kept: np.ndarray) -> "Quadratic":
        kept = np.arange(len(self.score))[kept]
        return Quadratic(
            [self.parameters[k] for k in kept],
            self.score[kept],
            self.information[np.ix_(kept, kept)],
            self.excess[kept],
        )

    def solve(self, scores: Float[np.ndarray, "parameter case"]) -> np.ndarray:
        scale = self.information.diagonal().clip(1e-300)[:, None] ** -0.5
        scaled = self.information * scale * scale.T + _RIDGE * np.eye(len(scale))
        return scale * np.linalg.solve(scaled, scale * scores)

    def covariance(self) -> Float[np.ndarray, "parameter parameter"]:
        return self.solve(np.eye(len(self.score)))


def cycles(model: StateSpace) -> dict[float, list[Regressor]]:
    """Return the regressors of each cycle of the clock, by its fundamental."""
    found: dict[float, list[Regressor]] = {}
    for own in model.weights:
        for basis in own.bases:
            if basis.signal == model.clock and basis.shape in (Shape.SINE, Shape.COSINE):
                found.setdefault(basis.a, []).append(own)
    return found


def knobs(own: Regressor) -> list[Knob]:
    if len(own.bases) != 1:
        return []
    basis = own.bases[0]
    if basis.shape == Shape.STEP:
        return [Knob(own, "a", 0.2 * basis.a), Knob(own, "b", min(0.05, 0.3 / basis.a))]
    if basis.shape in (Shape.SATURATION, Shape.DEAD_BAND):
        return [Knob(own, name, 0.04) for name in "ab" if np.isfinite(getattr(basis, name))]
    return []


def moved(model: StateSpace, steps: Mapping[Hashable, float]) -> StateSpace:
    """Return the model with its parameters changed by `steps`."""
    renamed, catches = {own: own for own in model.weights}, dict(model.catches)
    process, sensor = model.process.copy(), model.sensor.copy()
    for parameter, step in steps.items():
        if isinstance(parameter, Variance):
            (sensor if parameter.sensor else process)[parameter.place] *= 1 + step
        elif isinstance(parameter, Knob) and (own := renamed.get(parameter.regressor)):
            value = getattr(own.bases[0], parameter.name) + step * parameter.unit
            own = own.reshaped(**{parameter.name: value})
            if own.bases[0].shape == Shape.STEP:
                own = own.reshaped(a=float(np.clip(own.bases[0].a, 0.1, _STEEPEST)))
            elif own.bases[0].a > own.bases[0].b:
                continue
            renamed[parameter.regressor] = own
        elif isinstance(parameter, End):
            catch = catches[parameter.state]
            catch = catch._replace(**{parameter.name: getattr(catch, parameter.name) + step})
            catches[parameter.state] = catch if catch.a < catch.b else catches[parameter.state]
        elif isinstance(parameter, Frequency):
            for own in cycles(model).get(parameter.fundamental, ()):
                renamed[own] = own.reshaped(a=parameter.fundamental + step)
    weights = {renamed[own]: weight + steps.get(own, 0) for own, weight in model.weights.items()}
    links = {link: weight + steps.get(link, 0) for link, weight in model.links.items()}
    return replace(model, weights=weights, links=links, catches=catches).with_variances(
        process, sensor
    )


def expand(
    smoothing: Smoothing,
    offered: Mapping[Hashable, Evaluated] | None = None,
    links: Sequence[Link] = (),
) -> Quadratic:
    """Differentiate the log likelihood twice. What is on offer has the weight 0."""
    model, n = smoothing.model, len(smoothing.model.states)
    columns = _columns(smoothing) | {key: [own] for key, own in (offered or {}).items()}
    links = [*model.links, *links]
    variances = [Variance(False, k) for k in range(smoothing.size)]
    variances += [Variance(True, k) for k in range(n)]
    of_mean, of_noise = len(columns), len(columns) + len(links) + smoothing.size
    parts = list(columns.values())

    # Each parameter's working variate: how it would move the process noise, or else the readings.
    variates = variates_of(smoothing, [*parts, *[[]] * (of_noise + n - of_mean)])
    score, excess = _scores(smoothing, parts, links)
    first = of_mean + len(links)
    _link_variates(smoothing, links, variates[..., of_mean:first])
    share = smoothing.on * model.process / smoothing.variance
    # Over the root of its excess, a variance's variate gives the expected information.
    factor, every = excess[first:] ** -0.5, np.arange(smoothing.size)
    variates[:, every, first + every] = share * smoothing.noise * factor[: smoothing.size]
    misread = smoothing.misread[:, :n] * factor[smoothing.size :]

    pulls = smoothing.pull(variates)
    pulls[:, every[:n], of_noise + every[:n]] = -misread * smoothing.sensed[:, :n] ** 0.5
    white, flat = _white(smoothing, pulls), variates.reshape(-1, len(score))
    gram = flat.T @ flat - white.T @ white
    gram[of_noise + every[:n], of_noise + every[:n]] += np.sum(misread**2, axis=0)
    information = gram.copy()
    information[of_mean:, of_mean:] /= 2
    if model.noisy.any() or not smoothing.log.seen[:, model.states].all() or model.owners:
        information[:of_mean, :of_mean] -= _through_states(smoothing, parts, white[:, :of_mean])
    return Quadratic([*columns, *links, *variances], score, _tamed(information, gram), excess)


def variates_of(
    smoothing: Smoothing, parts: Sequence[Sequence[Evaluated]]
) -> Float[np.ndarray, "row latent parameter"]:
    variates = np.zeros((len(smoothing.log), smoothing.size, len(parts)))
    for k, own in enumerate(parts):
        for effect, value, derivatives in own:
            for place, lag, size in smoothing.exact(derivatives):
                value = value + size * smoothing.change[smoothing.log.back(lag), place]
            variates[:, smoothing.model.place[effect], k] += value
    return smoothing.whiten(variates * smoothing.on[..., None])


def scores(smoothing: Smoothing) -> Float[np.ndarray, " parameter"]:
    """Return the score of `expand` alone, which takes far less work."""
    return _scores(smoothing, list(_columns(smoothing).values()), list(smoothing.model.links))[0]


def _scores(
    smoothing: Smoothing, parts: Sequence[Sequence[Evaluated]], links: Sequence[Link]
) -> tuple[np.ndarray, np.ndarray]:
    model, n = smoothing.model, len(smoothing.model.states)
    score = [sum(map(smoothing.score, own)) for own in parts]
    if links:
        every = link_scores(smoothing)
        score += [every[model.place[link.effect], model.place[link.other]] for link in links]
    share = smoothing.on * model.process / smoothing.variance
    open_noise = 1 - smoothing.noise_covariance.diagonal(axis1=1, axis2=2)
    open_reading = (smoothing.sensed > 0) - smoothing.sensed * smoothing.spread
    seen = np.r_[np.sum(share * smoothing.noise**2, 0), np.sum(smoothing.misread**2, 0)[:n]]
    expected = np.r_[np.sum(share * open_noise, 0), open_reading.sum(axis=0)[:n]]
    excess = (seen + 1e-30) / expected.clip(1e-30)
    return np.r_[score, (seen - expected) / 2], np.r_[np.ones(len(score)), excess]


def _columns(smoothing: Smoothing) -> dict[Hashable, list[Evaluated]]:
    """Return how each of the model's own parameters moves the predictions."""
    model = smoothing.model

    def difference(own: Regressor, name: str, unit: float, per: float) -> list[Evaluated]:
        sides = []
        for sign in (1, -1):
            beside = own.reshaped(**{name: getattr(own.bases[0], name) + sign * unit})
            effect, value, derivatives = smoothing.gated(smoothing.around.evaluate(beside))
            size = sign * model.weights[own] / (2 * per)
            scaled = [slope._replace(size=slope.size * size) for slope in derivatives]
            sides.append(Evaluated(effect, value * size, scaled))
        return sides

    free = [own for own in model.weights if own not in model.fixed]
    columns: dict[Hashable, list[Evaluated]] = {own: [smoothing.evaluated[own]] for own in free}
    for own in free:
        columns |= {
            k: difference(own, k.name, k.unit, 1) for k in knobs(own) if np.any(model.weights[own])
        }
    for fundamental, members in cycles(model).items():
        if any(np.any(model.weights[own]) for own in members):
            sides = [side for own in members for side in difference(own, "a", 1e-3, 1e-3)]
            columns[Frequency(fundamental)] = sides
    for state, catch in model.catches.items():
        for name, slope in zip(
            "ab", catch.slopes(smoothing.sums[model.place[state]])[1:], strict=True
        ):
            columns[End(state, name)] = [Evaluated(state, slope)]
    return columns


def block_scores(
    smoothing: Smoothing, taper: Float[np.ndarray, "block row"]
) -> dict[Hashable, np.ndarray]:
    """Return what each block of rows adds to the scores of the weights and the variances."""
    found: dict[Hashable, np.ndarray] = {
        key: taper @ sum(map(smoothing.row_scores, own)) for key, own in _columns(smoothing).items()
    }
    share = smoothing.on * smoothing.model.process / smoothing.variance
    process = share * (
        smoothing.noise**2 + smoothing.noise_covariance.diagonal(axis1=1, axis2=2) - 1
    )
    sensor = smoothing.misread**2 + smoothing.sensed * smoothing.spread - (smoothing.sensed > 0)
    for kind, rows in (False, process), (True, sensor):
        found |= {Variance(kind, k): own / 2 for k, own in enumerate((taper @ rows).T)}
    return found


def link_scores(smoothing: Smoothing) -> Float[np.ndarray, "effect other"]:
    """Return the score of every possible link."""
    size = smoothing.on * smoothing.variance**0.5
    inverse = smoothing.on / smoothing.variance**0.5
    moment = (smoothing.noise * inverse).T @ (smoothing.noise * size)
    moment += np.einsum("ri,rij,rj->ij", inverse, smoothing.noise_covariance, size)
    return moment @ smoothing.unmixing.T


def _link_variates(smoothing: Smoothing, links: Sequence[Link], variates: np.ndarray) -> None:
    """Fill in the links' variates."""
    if not links:
        return
    effects, others = np.array([[smoothing.model.place[end] for end in link] for link in links]).T
    size, residual = smoothing.variance**0.5, smoothing.unwhiten(smoothing.noise)
    pulled = (smoothing.on * smoothing.noise / size)[:, effects]
    variates += (size * smoothing.on)[..., None] * smoothing.unmixing[others].T * pulled[:, None]
    variates[:, effects, np.arange(len(links))] += (smoothing.on / size)[:, effects] * residual[
        :, others
    ]


def _white(smoothing: Smoothing, pulls: np.ndarray) -> np.ndarray:
    return smoothing.root.whiten(smoothing.blocks(pulls)).reshape(-1, pulls.shape[2])


def _through_states(
    smoothing: Smoothing, parts: Sequence[Sequence[Evaluated]], white: np.ndarray
) -> Float[np.ndarray, "parameter parameter"]:
    """Return the information that is lost because a weight also moves the states that it reads.

    One part is a trace, which a single random probe gives well enough over so many rows.
    """
    lost, log = np.zeros((len(parts), len(parts))), smoothing.log
    reads = [
        [(smoothing.model.place[e], *s) for e, _, its in own for s in smoothing.exact(its)]
        for own in parts
    ]
    if not (latent := [k for k, own in enumerate(reads) if own]):
        return lost
    scale = smoothing.spread.mean(axis=0) ** 0.5
    probe = np.random.default_rng(0).choice([-1.0, 1.0], (len(log), smoothing.size))
    answer = smoothing.weigh(smoothing.push(smoothing.solve((probe / scale)[..., None])))[..., 0]
    probe *= scale
    forces = np.stack([smoothing.force.T, answer], axis=2)
    back = np.zeros((len(log), smoothing.size, 2, len(latent)))
    forth = np.zeros((len(log), smoothing.size, len(latent)))
    for column, k in enumerate(latent):
        for effect, place, lag, size in reads[k]:
            back[: len(log) - lag, place, :, column] += (forces[:, effect].T * size).T[lag:]
            forth[:, effect, column] += size * np.roll(probe[:, place], lag)
    own, probed = np.hsplit(_white(smoothing, back.reshape(len(log), smoothing.size, -1)), 2)
    ahead = _white(smoothing, smoothing.pull(smoothing.whiten(forth * smoothing.on[..., None])))
    lost[:, latent] = 2 * white.T @ own
    lost[np.ix_(latent, latent)] += ahead.T @ probed
    return (lost + lost.T) / 2


def _tamed(information: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Keep the information positive, within reach of the Gauss-Newton matrix."""
    scale = np.where(gram.diagonal() > 0, gram.diagonal().clip(1e-300) ** -0.5, 0)
    sizes, axes = np.linalg.eigh(gram * np.outer(scale, scale))
    real = sizes > _RIDGE
    inward = scale[:, None] * axes[:, real] / sizes[real] ** 0.5
    ratios, turn = np.linalg.eigh(inward.T @ information @ inward)
    outward = gram.diagonal().clip(0)[:, None] ** 0.5 * axes[:, real] * sizes[real] ** 0.5 @ turn
    return outward * np.abs(ratios).clip(_LEAST, _MOST) @ outward.T
