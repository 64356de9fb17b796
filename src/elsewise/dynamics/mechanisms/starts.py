"""The closed-form mechanisms that training may start from: linear, and grown into curves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from elsewise.dynamics.mechanisms.dictionary import Input
from elsewise.dynamics.mechanisms.equations import Equation, EquationFitter, assemble
from elsewise.dynamics.mechanisms.judging import runaway
from elsewise.dynamics.mechanisms.linear import LinearSearch
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.dynamics.mechanisms.stepwise import KEEP
from elsewise.graph.discovery import EdgeTests
from elsewise.graph.selection import Selection
from elsewise.training.loop import Trainer
from elsewise.training.windows import Split, Windows

_BLUR = 0.003
_CURVED_INPUTS, _MOST_PRODUCTS = 14, 30
_MOST_AVERAGED = 20
# The share by which held-out error may rise, by chance, for products that training rows call for.
_FORGIVEN = 0.005


@dataclass(frozen=True)
class Start:
    """Equations fitted to the training rows, and the linear ones that they grew from."""

    mechanisms: Mechanisms
    equations: list[Equation]
    linear: list[Equation]
    evidence: EdgeTests
    blur: float

    def fitted_to(self, windows: Windows) -> Mechanisms:
        """Refit on other rows with the same parents, choosing any products afresh."""
        fitter = EquationFitter(windows.series, windows.rows, windows.rows, self.blur)
        equations = [fitter.refit(equation) for equation in self.linear]
        for state, hints in enumerate(self.evidence.curved):
            if self.equations[state].products:
                equations[state] = add_products(fitter, equations[state], hints)
        return assemble(equations, windows.series, self.evidence.max_lag)


def closed_form_starts(
    split: Split, evidence: EdgeTests, selection: Selection, trainer: Trainer
) -> Iterator[Start]:
    """Yield the starts, from the one that follows the graph most closely to the plainest."""
    series, n_states = split.training.series, len(evidence.curved)
    longest = [evidence.max_lag] * n_states
    choices = [(selection, longest)]
    if evidence.exact_max_lag != longest:
        choices.insert(0, (selection, evidence.exact_max_lag))
    if selection.immediate[:n_states].any():
        # Between very smooth states, a same-step link can unbalance a long run.
        of_controls = np.arange(len(selection.lagged))[:, None] >= n_states
        choices.append((replace(selection, immediate=selection.immediate & of_controls), longest))

    @cache
    def fitter(blur: float) -> EquationFitter:
        return EquationFitter(series, split.training.rows, split.held_out.rows, blur)

    def curved(linear: list[Equation], blur: float) -> Start:
        equations = []
        for equation, hints in zip(linear, evidence.curved, strict=True):
            equations.append(
                equation if trainer.out_of_time() else add_products(fitter(blur), equation, hints)
            )
            trainer.progress("equations", len(equations), n_states)
        return Start(
            assemble(equations, series, evidence.max_lag), equations, linear, evidence, blur
        )

    tried = []
    for choice in choices:
        linear = LinearSearch(fitter(0.0), evidence, *choice).equations()
        if (form := [(own.linked, own.inputs) for own in linear]) in tried:
            continue
        tried.append(form)
        start = curved(linear, 0.0)
        if start.mechanisms.terms.numel():
            yield start
            # Products may lean on exact relations, such as sin^2 + cos^2 = 1, that a free run soon
            # leaves. Fitted to blurred inputs, they lead back to the data.
            if runaway(start.mechanisms, split.everything) != 0:
                yield curved(linear, _BLUR)
        yield Start(assemble(linear, series, evidence.max_lag), linear, linear, evidence, 0.0)
        if trainer.out_of_time():
            return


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
