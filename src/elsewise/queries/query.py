"""A request laid out over a system and its recordings."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.dynamics import Dynamics
from elsewise.core.episodes import Episodes
from elsewise.core.graph import controllers_of
from elsewise.core.system import System
from elsewise.dynamics.opened import opened
from elsewise.inference.smoothing import Smoother
from elsewise.queries.cases import Case, cut_cases
from elsewise.queries.changes import Changes
from elsewise.queries.hidden_changes import HiddenChanges
from elsewise.queries.reactions import Reactions, reacting_names
from elsewise.queries.request import Request


@dataclass(frozen=True, eq=False)
class Query:
    system: System
    episodes: Episodes
    request: Request
    cases: list[Case]
    changes: Changes
    hidden: HiddenChanges
    reactions: Reactions | None
    warnings: list[str]

    @classmethod
    def of(cls, system: System, episodes: Episodes, request: Request) -> "Query":
        filtered, reacting = isinstance(system.estimator, Smoother), reacting_names(system, request)
        cases, warnings = cut_cases(
            request, episodes, system.scaling, system.dynamics, filtered, reacting
        )
        steps = range(request.start, request.start + max(len(case.future) for case in cases))
        names = system.layout.variables
        lenders = {
            label: episodes.position_of(label, "`do`")
            for change in request.do
            if (label := change.lender) is not None
        }
        lent = {label: episodes.variables[episodes.rows(k)] for label, k in lenders.items()}
        seen = [change for change in request.do if change.variable in names]
        react = [*request.react, *(change.variable for change in request.gains)]
        changes = Changes.of(seen, names, system.scaling, steps, lent, react)
        unseen = [change for change in request.do if change.variable not in names]
        hidden = HiddenChanges(system.infer(episodes), system.hidden, unseen, steps, lenders)
        reactions = Reactions.of(system, episodes, request, changes, steps)
        warnings = [*episodes.warnings, *warnings, *hidden.caveats(cases)]
        return cls(system, episodes, request, cases, changes, hidden, reactions, warnings)

    @property
    def filtered(self) -> bool:
        return isinstance(self.system.estimator, Smoother)

    def plant(self, dynamics: Dynamics, changed_only: bool = False) -> Dynamics:
        """Switch off the controllers whose outputs are set, or else held as recorded."""
        names, changes = self.system.layout.variables, self.changes
        off = (changes.active.any(dim=0) & ~changes.reacting).numpy()
        off |= ~np.isin(np.arange(len(names)), self.shown) & (not changed_only)
        laws = controllers_of(self.system.controls)
        return opened(dynamics, [own for own in laws if off[names.index(own.output)]], names)

    @property
    def shown(self) -> list[int]:
        """The variables that have rows in the answer: the states, then the reacting controls."""
        outputs = self.reactions.outputs if self.reactions else []
        return [*range(self.system.scaling.n_states), *outputs]
