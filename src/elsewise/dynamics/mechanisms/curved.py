"""Grows a linear equation into a curved one, with the same parents."""

from dataclasses import replace

import numpy as np

from elsewise.dynamics.mechanisms.dictionary import Input
from elsewise.dynamics.mechanisms.equations import Equation, EquationFitter
from elsewise.dynamics.mechanisms.stepwise import KEEP

_CURVED_INPUTS, _MOST_PRODUCTS = 14, 30
_MOST_AVERAGED = 20
# The share by which held-out error may rise, by chance, for products that training rows call for.
_FORGIVEN = 0.005


def add_products(
    fitter: EquationFitter, linear: Equation, hints: list[tuple[int, int]]
) -> Equation:
    """Choose again with products on offer; `hints` are (variable, lag) known to need them."""
    shortlist = _shortlist(fitter, linear, hints)
    inputs = list(dict.fromkeys([*linear.inputs, *shortlist]))
    pool = replace(linear, inputs=inputs, products=fitter.dictionary.products(shortlist))
    n_linked, n_linear = len(linear.linked), len(linear.linked) + len(inputs)
    price = np.log(len(fitter.rows)) + np.repeat([0, 6], [n_linear, len(pool.products)])
    price[:n_linked] = KEEP
    first_inputs: dict[int, int] = {}
    for column, one in enumerate(inputs, n_linked):
        first_inputs.setdefault(fitter.owner[one.channel], column)
    start = [*range(n_linked), *first_inputs.values()]
    most = len(start) + min(len(linear.inputs) + _MOST_PRODUCTS, len(fitter.rows) // 10)

    moments = fitter.moments(pool, rough=linear)
    chosen = moments.select(price, start, most)
    if max(chosen, default=0) < n_linear:
        return linear
    # A long equation is chasing structure, not noise, and averaging would blur it.
    if len(chosen) <= _MOST_AVERAGED:
        moments, chosen = moments.averaged(chosen, price, start, most)
    # A parent that no chosen term reads keeps its first input, so that its edge stays.
    read = {fitter.owner[one.channel] for one in pool.narrowed(moments, chosen).reads()}
    chosen += [column for parent, column in first_inputs.items() if parent not in read]
    curved = pool.narrowed(moments, chosen)
    return curved if fitter.error(curved) < (1 + _FORGIVEN) * fitter.error(linear) else linear


def _shortlist(
    fitter: EquationFitter, linear: Equation, hints: list[tuple[int, int]]
) -> list[Input]:
    """Return the inputs that products may read, the likeliest first."""
    nearest = {
        channel: Input(channel, min(lag, 1)) for channel, lag in sorted(linear.inputs, reverse=True)
    }
    by_entry = [nearest[one.channel] for one in linear.inputs]
    own = [one for one in by_entry if fitter.owner[one.channel] == linear.state]
    hinted = [
        Input(channel, lag)
        for variable, lag in hints
        for channel in nearest
        if fitter.owner[channel] == variable and lag >= nearest[channel].lag
    ]
    ranked = dict.fromkeys([*own, *hinted[:4], *by_entry, *hinted, *linear.inputs])
    return list(ranked)[:_CURVED_INPUTS]
