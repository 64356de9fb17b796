"""Trends and cycles of the clock.

Series that share one look like each other's causes. So once any state shows it, every equation
gets it, and only loses it after the edges have been found.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from elsewise.statespace.information import cycles
from elsewise.statespace.log import Log
from elsewise.statespace.screening import EquationScreen
from elsewise.statespace.terms import Basis, Regressor, Shape

_HARMONICS, _MOST_CYCLES, _LEAST_PERIODS, _MOST_BINS = 24, 4, 2.5, 2**17
# The clock runs from -0.5 to 0.5. A trend goes on for as long again; a bend in it soon ends.
_LINE, _BEND = 1.5, 0.6
# Beside a far stronger one, a wave waits for the next round.
_ECHO = 0.02
_PADDING, _NEIGHBOURS = 8, 25

Bases = tuple[Basis, ...]


class Spectrum(NamedTuple):
    frequencies: np.ndarray
    # What a wave would gain, and the factor by which chance gains more than usual around there.
    gains: np.ndarray
    level: np.ndarray


def missing_terms(equations: Sequence[EquationScreen], price: float, cyclic: bool) -> list[Bases]:
    """Return the functions of the clock that some equation clearly lacks."""
    model, log = equations[0].model, equations[0].log
    line, bend = (Basis(model.clock, 0, Shape.BOUNDED, -end, end) for end in (_LINE, _BEND))
    families: list[list[Bases]] = [[(line,)], [(bend,) * 2], [(bend,) * 3]]
    known, spectra = list(cycles(model)), [_periodogram(own) for own in equations]
    if cyclic and len(known) < _MOST_CYCLES:
        known += _new_cycle(spectra, known, np.ptp(log.clock), price)
    for fundamental in known:
        for harmonic in range(
            1, min(_HARMONICS, int(np.pi / (fundamental * tick(log)) + 1e-3)) + 1
        ):
            wave = Basis(model.clock, 0, Shape.SINE, fundamental, float(harmonic))
            families.append([(wave,), (wave._replace(shape=Shape.COSINE),)])
    gains = np.zeros((len(equations), len(families)))
    place = {bases: k for k, family in enumerate(families) for bases in family}
    rates = [family[0][0].a * family[0][0].b * (len(family) > 1) for family in families]
    # An equation that lacks a slow wave takes it for memory, which hides how rare its peak is.
    least = [0.05 if len(own[0]) == 1 and own[0][0].b in (1, _LINE) else 1 for own in families]
    for own, equation, (frequencies, _, level) in zip(gains, equations, spectra, strict=True):
        for gain, regressor, _ in equation.offers(
            [Regressor(equation.effect, bases) for bases in place]
        ):
            assert isinstance(regressor, Regressor)
            own[place[regressor.bases]] += gain
        own /= np.interp(rates, frequencies, level).clip(least)
        own[np.array(rates) > _fastest(equation)] = 0
    widths = np.array([len(family) for family in families])
    clear = gains.max(axis=0) > price + 2 * np.log(len(equations)) + 8 * (widths - 1)
    clear &= gains.max(axis=0) > _ECHO * gains.max()
    clear[1:3] &= gains[:, 1:3].max(axis=0) > gains[:, 0].max() + price
    return [
        bases for family, found in zip(families, clear, strict=True) if found for bases in family
    ]


def tick(log: Log) -> float:
    """Return how far the clock moves in a row."""
    return max(float(np.median(np.diff(log.clock)[log.age[1:] > 0])), 1e-12)


def on_ticks(log: Log, series: np.ndarray) -> tuple[np.ndarray, float]:
    """Sum a series over even stretches of the clock, and return their width too."""
    clock = log.clock - log.clock.min()
    width = max(tick(log), clock.max() / _MOST_BINS)
    return np.bincount(np.round(clock / width).astype(int), series), width


def _periodogram(equation: EquationScreen) -> Spectrum:
    binned, width = on_ticks(equation.log, white := equation.white * equation.on)
    length = fft.next_fast_len(_PADDING * len(binned), real=True)
    gains = 2 * np.abs(fft.rfft(binned, length)) ** 2 / (white @ white + 1e-300)
    # A broad peak is a resonance, or a cause that the equation still lacks.
    nearby = sliding_window_view(
        np.pad(gains[::_PADDING], _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1
    )
    level = np.repeat(np.median(nearby[::4], axis=1), 4 * _PADDING)[: len(gains)] / np.log(4)
    frequencies = 2 * np.pi * fft.rfftfreq(length, width)
    return Spectrum(frequencies, gains * (frequencies <= _fastest(equation)), level.clip(0.05))


def _fastest(equation: EquationScreen) -> float:
    """Return the highest frequency that a slow sensor shows without aliases."""
    share = equation.log.seen[:, equation.state].mean()
    return np.pi / tick(equation.log) * (share if share < 0.5 else 1.01)


def _new_cycle(
    spectra: Sequence[Spectrum], known: list[float], span: float, price: float
) -> list[float]:
    """Return the angular frequency of the sharpest peak of the periodograms, if it is one."""
    frequencies = spectra[0].frequencies
    heights = np.array([own.gains / own.level for own in spectra])
    heights[:, frequencies * span < 2 * np.pi * _LEAST_PERIODS] = 0
    for fundamental in known:
        harmonic = np.round(frequencies / fundamental).clip(1, _HARMONICS)
        heights[:, np.abs(frequencies - harmonic * fundamental) * span < 4 * np.pi] = 0
    if heights.max() < 4 * price + 4 + 2 * np.log(len(spectra)):
        return []
    total = (heights - 2 * price).clip(0).sum(axis=0)
    peak = int(total.argmax())
    left, middle, right = np.pad(total, 1, "reflect")[peak : peak + 3]
    place = peak + (right - left) / (2 * (2 * middle - left - right) + 1e-300)
    # Whitening favours a harmonic over its fundamental.
    lower = [k for k in (4, 3, 2) if heights[:, round(place / k)].max() > 2.5 * price]
    return [float(place * frequencies[1] / (lower[0] if lower else 1))]
