"""Logs of mixed quality in Gymnasium's environments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

LOGGED = 200
# Both pump energy into a swing.
RULES: dict[str, Callable[[np.ndarray], int]] = {
    "acrobot": lambda seen: 2 * int(seen[5] > seen[4]),
    "mountain_car": lambda seen: 2 * int(seen[1] > 0),
}
# Those that its authors give for the hopper, but for the length of the search.
_SEARCHED_STEPS, _DIRECTIONS, _BEST, _PACE, _NUDGE = 700_000, 8, 4, 0.01, 0.025


def episode(env: Any, seed: int, act: Callable[[np.ndarray], Any]) -> np.ndarray:
    """Return rows of the observation, the action, the reward, and whether it ended there."""
    seen, rows, over = env.reset(seed=seed)[0], [], False
    while not over:
        following, reward, ended, cut, _ = env.step(action := act(seen))
        rows.append(np.hstack([seen, action, reward, ended]))
        seen, over = following, ended or cut
    return np.array(rows)


def _table(runs: list[np.ndarray], controls: int) -> pl.DataFrame:
    names = [f"seen_{k}" for k in range(runs[0].shape[1] - controls - 2)]
    names += [*(f"action_{k}" for k in range(controls)), "reward", "terminated"]
    tables = (pl.DataFrame(own, names, orient="row") for own in runs)
    return pl.concat(own.with_columns(episode=k) for k, own in enumerate(tables))


def erratic_logs(env: Any, rule: Callable[[np.ndarray], int], seed: int) -> pl.DataFrame:
    """In each episode, its own share of the rule's actions is replaced by random ones."""
    rng = np.random.default_rng(seed)

    def erring(share: float) -> Callable[[np.ndarray], Any]:
        return lambda seen: rng.integers(3) if rng.random() < share else rule(seen)

    return _table([episode(env, 1000 * seed + k, erring(rng.random())) for k in range(LOGGED)], 1)


def _linear(law: np.ndarray, noise: float = 0, rng: Any = None) -> Callable[..., np.ndarray]:
    def act(seen: np.ndarray) -> np.ndarray:
        trembling = noise * rng.standard_normal(len(law)) if noise else 0
        return (law[:, :-1] @ seen + law[:, -1] + trembling).clip(-1, 1)

    return act


def search_laws(env: Any, out: Path) -> None:
    """Save each linear law that augmented random search (Mania et al., 2018) passes through."""
    rng, size = np.random.default_rng(0), env.observation_space.shape[0]
    weights, sums, laws = np.zeros((*env.action_space.shape, size)), np.zeros((3, size)), []
    mean, spread = np.zeros(size), np.ones(size)

    def law(weights: np.ndarray) -> np.ndarray:
        return np.column_stack([weights / spread, -weights @ (mean / spread)])

    while sums[0, 0] < _SEARCHED_STEPS:
        nudges = rng.standard_normal((_DIRECTIONS, *weights.shape))
        tried = (law(weights + sign * _NUDGE * own) for own in nudges for sign in (1, -1))
        runs = [episode(env, int(rng.integers(2**31)), _linear(own)) for own in tried]
        # Without the bonus for staying up, which would teach it to stand still.
        returns = np.reshape([np.sum(own[:, -2] - 1) for own in runs], (-1, 2))
        best = np.argsort(returns.max(axis=1))[-_BEST:]
        step = np.tensordot(returns[best] @ [1, -1], nudges[best], 1) / returns[best].std()
        weights = weights + _PACE / _BEST * step
        sums += [np.sum(np.vstack(runs)[:, :size] ** power, axis=0) for power in range(3)]
        mean, square = sums[1:] / sums[0]
        spread = np.sqrt(square - mean**2)
        laws.append(law(weights))
    np.save(out, laws)


def learner_logs(env: Any, laws: np.ndarray, seed: int) -> pl.DataFrame:
    """Each episode has a law from some point of the search, and a hand that trembles."""
    rng = np.random.default_rng(seed)
    hands = (_linear(rng.choice(laws), rng.uniform(0.05, 0.3), rng) for _ in range(LOGGED))
    runs = [episode(env, 1000 * seed + k, own) for k, own in enumerate(hands)]
    return _table(runs, laws.shape[1])
