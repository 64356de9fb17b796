"""How much of the true variables the learned states hold together, in whatever coordinates."""

import numpy as np
from jaxtyping import Float, Shaped

from elsewise.sim.metrics.states import LearnedStates, TrueStates, standardise

# Each row's episode, under any label.
Labels = Shaped[np.ndarray, " row"]

_FOLDS = 5
_CENTRES = 400
# The kernel's squared widths, in mean squared distances between two rows.
_WIDTHS = (0.25, 1.0, 4.0)
# Penalties per row. The last leaves the linear part alone.
_RIDGES = (1e-9, 1e-7, 1e-5, 1e-3, 1e6)
_LINEAR_RIDGE = 1e-10


def block_r2(
    true: TrueStates, learned: LearnedStates, episode: Labels, *, linear: bool = False
) -> Float[np.ndarray, " true"]:
    """Return each true variable's R2 from all learned states. The blockwise R2 is their mean.

    Each episode is predicted by a regression on the others, since neighbouring frames would give
    each other away. One episode alone gives NaN.
    """
    fold = _numbered(episode) % _FOLDS
    if not fold.any():
        return np.full(true.shape[1], np.nan)
    predicted = np.empty(true.shape)
    for number in range(fold.max() + 1):
        held, seen = fold == number, fold != number
        predicted[held] = regress(
            true[seen], learned[seen], episode[seen], learned[held], linear=linear
        )
    return r2(true, predicted)


def r2(true: TrueStates, predicted: TrueStates) -> Float[np.ndarray, " true"]:
    """Return the share of each variable's variance that is predicted; 0 for a constant."""
    actual, guess = standardise(true), standardise(predicted, like=true)
    return np.mean(actual**2 - (actual - guess) ** 2, axis=0)


def regress(
    true: TrueStates,
    learned: LearnedStates,
    episode: Labels,
    new: Float[np.ndarray, "new learned"],
    *,
    linear: bool = False,
) -> Float[np.ndarray, "new true"]:
    """Predict the true variables of `new` rows by kernel ridge regression with a linear part.

    A quarter of the given episodes choose each variable's kernel width and penalty.
    """
    inputs = standardise(np.vstack([learned, new]), like=learned)
    straight = np.column_stack([np.ones(len(inputs)), inputs])
    known, judging = len(true), _numbered(episode) % 4 == 0
    if linear or judging.all():
        design = straight[:known]
        penalty = np.full(design.shape[1], _LINEAR_RIDGE * known)
        return straight[known:] @ _solve(design.T @ design, design.T @ true, penalty)

    centres = inputs[np.random.default_rng(0).permutation(known)[:_CENTRES]]
    predicted, least = np.empty((len(new), true.shape[1])), np.full(true.shape[1], np.inf)
    for width in _WIDTHS:
        features = np.hstack([straight, _kernel_features(inputs, centres, width)])
        curved = np.arange(features.shape[1]) >= straight.shape[1]
        first, second = features[:known][~judging], features[:known][judging]
        gram, moments = first.T @ first, first.T @ true[~judging]
        whole = gram + second.T @ second, moments + second.T @ true[judging]
        for ridge in _RIDGES:
            penalty = np.where(curved, ridge, _LINEAR_RIDGE) * known
            error = np.sum((second @ _solve(gram, moments, penalty) - true[judging]) ** 2, axis=0)
            if (better := error < least).any():
                predicted[:, better] = features[known:] @ _solve(*whole, penalty)[:, better]
                least[better] = error[better]
    return predicted


def _kernel_features(
    inputs: LearnedStates, centres: Float[np.ndarray, "centre learned"], width: float
) -> Float[np.ndarray, "row feature"]:
    """Return features whose inner products approach a Gaussian kernel (Nystrom's method)."""
    from scipy.spatial.distance import cdist

    def kernel(rows: np.ndarray) -> np.ndarray:
        return np.exp(-cdist(rows, centres, "sqeuclidean") / (2 * inputs.shape[1] * width))

    sizes, axes = np.linalg.eigh(kernel(centres))
    kept = sizes > 1e-10 * sizes[-1]
    return kernel(inputs) @ (axes[:, kept] / np.sqrt(sizes[kept]))


def _solve(gram: np.ndarray, moments: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    return np.linalg.solve(gram + np.diag(penalty), moments)


def _numbered(episode: Labels) -> np.ndarray:
    return np.unique(episode, return_inverse=True)[1]
