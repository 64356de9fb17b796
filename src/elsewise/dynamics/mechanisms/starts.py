"""The closed-form mechanisms that training may start from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from elsewise.dynamics.mechanisms.assembly import assemble
from elsewise.dynamics.mechanisms.curved import add_products
from elsewise.dynamics.mechanisms.equations import Equation, EquationFitter
from elsewise.dynamics.mechanisms.judging import runaway
from elsewise.dynamics.mechanisms.linear import LinearSearch
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.graph.discovery import EdgeTests
from elsewise.graph.selection import Selection
from elsewise.training.loop import Trainer
from elsewise.training.windows import Split, Windows

_BLUR = 0.003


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

    for choice in choices:
        linear = LinearSearch(fitter(0.0), evidence, *choice).equations()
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
