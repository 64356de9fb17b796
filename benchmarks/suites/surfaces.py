"""Learned states of scenes that tracks cannot describe, by backbone."""

import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

import elsewise
from benchmarks.suites.suite import Bench, Job, Method, Scores, Suite, by_family, system_seeds
from benchmarks.surfaces import SURFACES, film
from elsewise.core.errors import ElsewiseWarning
from elsewise.sim import metrics

_FITTED, _ASKED, _STEPS = 24, 8, 50
_BACKBONES = ("colours", "pixels", "dinov2", "dinov2:texture", "google/ddpm-cifar10-32:texture")
# Takes the fitted clips and the asked ones, and gives two states for each asked frame.
Contestant = Callable[[list[np.ndarray], list[np.ndarray]], np.ndarray]


def _ours(backbone: str | None, fitted: list[np.ndarray], asked: list[np.ndarray]) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
        model = elsewise.fit(fitted, backbone=backbone, states=2, graph_only=True)
        return model.encode(asked).table.select(model.states).to_numpy()


def _spectra(fitted: list[np.ndarray], asked: list[np.ndarray]) -> np.ndarray:
    """Slow features of the power spectrum, in 8 by 8 bands of the top and the bottom half."""
    from scipy.linalg import eigh

    def bands(clips: list[np.ndarray]) -> np.ndarray:
        halves = np.stack(clips).mean(axis=4).reshape(len(clips), _STEPS, 2, -1, clips[0].shape[2])
        power = abs(np.fft.fft2(halves)) ** 2
        power = power.reshape(*halves.shape[:3], 8, -1, 8, halves.shape[4] // 8).mean(axis=(4, 6))
        return np.log(power).reshape(len(clips), _STEPS, -1)

    known = bands(fitted)
    changes, spread = (
        np.cov(own.reshape(-1, own.shape[2]).T) for own in (np.diff(known, axis=1), known)
    )
    ridge = 1e-3 * np.trace(changes) / len(changes) * np.eye(len(changes))
    return np.concatenate(bands(asked)) @ eigh(spread, changes + ridge)[1][:, -2:]


def _measure(find: Contestant, job: Job, bench: Bench) -> list[Scores]:
    rng = np.random.default_rng(int(job.instance))
    clips, truth = zip(
        *(film(SURFACES[job.family], _STEPS, rng) for _ in range(_FITTED + _ASKED)), strict=True
    )
    began = time.process_time()
    states, true = find([*clips[:_FITTED]], [*clips[_FITTED:]]), np.concatenate(truth[_FITTED:])
    plane = np.c_[states, np.ones(len(states))]
    left = true - plane @ np.linalg.lstsq(plane, true)[0]
    return [
        {
            "r2": float(np.mean(1 - left.var(axis=0) / true.var(axis=0))),
            "mcc": metrics.match_states(true, states).mcc,
            "fit_seconds": time.process_time() - began,
        }
    ]


SURFACES_SUITE: Suite[Contestant] = Suite(
    tuple(SURFACES),
    lambda family, data: system_seeds(2),
    {
        "elsewise": Method(("elsewise",), partial(_ours, None)),
        **{name: Method((f"elsewise, `{name}`",), partial(_ours, name)) for name in _BACKBONES},
        "spectra": Method(("slow features of the power spectrum",), _spectra),
    },
    _measure,
    tables={
        "Linear R² of both quantities from two states": by_family(tuple(SURFACES), "r2"),
        "MCC": by_family(tuple(SURFACES), "mcc"),
        "CPU seconds": by_family(tuple(SURFACES), "fit_seconds", ".0f"),
    },
    cap=600,
)
