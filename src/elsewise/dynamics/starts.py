"""The closed-form mechanisms that training may start from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from elsewise.dynamics.assembly import assemble
from elsewise.dynamics.curved import add_products
from elsewise.dynamics.equations import Equation, EquationFitter
from elsewise.dynamics.linear import LinearSearch
from elsewise.dynamics.mechanisms import Mechanisms
from elsewise.dynamics.windows import Split, Windows
from elsewise.graph.discovery import Evidence
from elsewise.graph.selection import Selection
from elsewise.training.loop import Trainer


@dataclass(frozen=True)
class Start:
    """Equations fitted to the training rows, and the linear ones that they grew from."""

    mechanisms: Mechanisms
    equations: list[Equation]
    linear: list[Equation]
    evidence: Evidence

    def fitted_to(self, windows: Windows) -> Mechanisms:
        """Refit on other rows with the same parents, choosing any products afresh."""
        fitter = EquationFitter(windows.series, windows.rows, windows.rows)
        equations = [fitter.refit(equation) for equation in self.linear]
        for state, hints in enumerate(self.evidence.curved):
            if self.equations[state].products:
                equations[state] = add_products(fitter, equations[state], hints)
        return assemble(equations, windows.series, self.evidence.reach)


def closed_form_starts(
    split: Split, evidence: Evidence, selection: Selection, trainer: Trainer
) -> Iterator[Start]:
    """Yield the starts, from the one that follows the graph most fully to the plainest."""
    series, n_states = split.training.series, len(evidence.curved)
    fitter = EquationFitter(series, split.training.rows, split.held_out.rows)
    choices = [selection]
    if selection.immediate[:n_states].any():
        # Between very smooth states, a same-step link can unbalance a long run.
        of_controls = np.arange(len(selection.lagged))[:, None] >= n_states
        choices.append(replace(selection, immediate=selection.immediate & of_controls))
    for choice in choices:
        linear, curved = LinearSearch(fitter, evidence, choice).equations(), []
        for equation, hints in zip(linear, evidence.curved, strict=True):
            curved.append(
                equation if trainer.out_of_time() else add_products(fitter, equation, hints)
            )
            trainer.progress("equations", len(curved), n_states)
        has_products = any(equation.products for equation in curved)
        for equations in [curved, linear] if has_products else [linear]:
            yield Start(assemble(equations, series, evidence.reach), equations, linear, evidence)
        if trainer.out_of_time():
            return
