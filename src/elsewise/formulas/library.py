"""The terms that a formula may have, and the search for the few that it needs."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from math import prod, tau

import numpy as np
from jaxtyping import Float
from numpy.polynomial.hermite_e import hermeval

from elsewise.core.channels import VariableScale
from elsewise.core.episodes import Column
from elsewise.core.formulas import Factor

Product = tuple[Factor, ...]
# The most variables for which there are cubes, and the ranges that may be an angle's in radians.
_CUBED, _RADIANS = 4, (0.7, 60.0)


def products(variables: Sequence[tuple[Column, VariableScale, int]]) -> list[Product]:
    """Return powers and products of variables at their lags, and what mechanics often has."""
    lines, others = list[Factor](), list[Product]()
    for column, scale, lag in variables:
        line = Factor(name=column.name, lag=lag)
        if column.categories:
            levels = range(1, len(column.categories))
            others += [(line.model_copy(update={"shape": "level", "a": k}),) for k in levels]
            continue
        if column.wraps or (
            _RADIANS[0] < scale.high - scale.low < _RADIANS[1] and not scale.on_off
        ):
            a = tau / (column.wraps[1] - column.wraps[0]) if column.wraps else 1.0
            others += [(line.model_copy(update={"shape": s, "a": a}),) for s in ("sin", "cos")]
        if not column.wraps:
            lines.append(line)
            others += [(line.model_copy(update={"shape": "drag"}),)] * (scale.low < 0 < scale.high)
    degrees = range(4 if len(lines) <= _CUBED else 3)
    return [own for n in degrees for own in combinations_with_replacement(lines, n)] + others


def value_of(
    product: Product, series: Mapping[tuple[str, int], np.ndarray], noise: Mapping[str, float]
) -> np.ndarray | float:
    """Evaluate a product of readings, without the bias that their `noise` would give it.

    A rate counts as the variable itself, which the weak form then differentiates.
    """
    parts = []
    for factor in set(product):
        x, size, power = (
            series[factor.name, factor.lag],
            noise.get(factor.name, 0),
            product.count(factor),
        )
        if factor.shape in ("sin", "cos"):
            parts.append(
                getattr(np, factor.shape)(factor.a * x) * np.exp((factor.a * size) ** 2 / 2)
            )
        elif factor.shape in ("drag", "level"):
            parts.append(x * abs(x) if factor.shape == "drag" else 1.0 * (x == factor.a))
        else:
            parts.append(size**power * hermeval(x / size, [0] * power + [1]) if size else x**power)
    return prod(parts, start=1.0)


def complexity(product: Product) -> float:
    """Between terms that fit alike, the plainer one wins."""
    return sum(1 + (factor.shape not in ("line", "rate")) for factor in product)


def best_subset(
    table: Float[np.ndarray, "sample term"],
    target: Float[np.ndarray, " sample"],
    prices: Float[np.ndarray, " term"],
    most: int,
    beam: int,
) -> list[int]:
    """Return the terms whose squared misfit and prices add up to the least.

    A beam of subsets grows together, since on one orbit many terms can stand in for each other.
    """
    sizes = np.linalg.norm(table, axis=0).clip(1e-300)
    square = np.asarray(np.linalg.qr(np.column_stack([table / sizes, target]), mode="r"))
    best: tuple[float, frozenset[int]] = (float(target @ target), frozenset())
    subsets, idle = [(best[1], square)], 0
    while subsets and len(subsets[0][0]) < most and idle < 2:
        offers = {}
        for chosen, left in subsets:
            fresh = np.sum(left[:, :-1] ** 2, axis=0)
            gains = (left[:, -1] @ left[:, :-1]) ** 2 / np.where(fresh > 1e-11, fresh, np.inf)
            costs = left[:, -1] @ left[:, -1] - gains + prices + prices[[*chosen]].sum()
            for term in np.argsort(costs)[:beam][fresh[np.argsort(costs)[:beam]] > 1e-11].tolist():
                offers[chosen | {term}] = costs[term], left, left[:, term] / fresh[term] ** 0.5
        kept = sorted(offers.items(), key=lambda own: own[1][0])[:beam]
        subsets = [(own, left - np.outer(axis, axis @ left)) for own, (_, left, axis) in kept]
        idle += 1
        if kept and kept[0][1][0] < best[0]:
            best, idle = (kept[0][1][0], kept[0][0]), 0
    return sorted(best[1])


def least_squares(
    table: Float[np.ndarray, "sample term"], target: Float[np.ndarray, " sample"]
) -> tuple[Float[np.ndarray, " term"], Float[np.ndarray, " term"]]:
    """Return the coefficients, and their standard errors if each sample's noise has size 1."""
    sizes = np.linalg.norm(table, axis=0).clip(1e-300)
    inverse = np.linalg.pinv(table / sizes) / sizes[:, None]
    return inverse @ target, np.linalg.norm(inverse, axis=1)
