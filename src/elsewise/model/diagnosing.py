"""A world model's questions about recordings that may differ from the fitted ones."""

from typing import Any

import numpy as np

from elsewise.core.goals import names_of
from elsewise.core.storage import PathLike
from elsewise.fitted.models import FittedWorld
from elsewise.model.asking import label_of, read_recordings, read_states, variables_of
from elsewise.model.stored import StoredModel, inputs_for
from elsewise.queries.request import Request
from elsewise.results.results import Check, RootCauses, check_out, deliver
from elsewise.results.tables import check_table


class Diagnosing(StoredModel[FittedWorld]):
    def check(self, data: Any, *, out: PathLike | None = None) -> Check:
        """Measure forecasts on new recordings, and flag mechanisms that have changed.

        Args:
            data: Recordings like those that were fitted.
            out: Write csv, tsv, parquet, json, png or svg.
        """
        check_out(Check, out, inputs := inputs_for(self, data))
        dynamics, episodes = self.fitted.dynamics, read_states(self.fitted, data)
        from elsewise.diagnosis.explaining import changed_mechanisms, changed_warning
        from elsewise.queries.assessment import assess_recordings

        rows, reference = np.ones(len(episodes.values), bool), dynamics.held_out
        system = self.fitted.system()
        found = assess_recordings(system, episodes, rows, dynamics.slots - 1, reference.horizon)
        changed = changed_mechanisms(system, episodes, np.array(found.worse_than(reference)))
        table = check_table(found, reference, episodes.layout, changed)
        return deliver(Check(table, episodes.warnings + changed_warning(changed)), inputs, out)

    def why(
        self,
        data: Any,
        from_: int = 0,
        *,
        target: str | None = None,
        episode: str | int | None = None,
        out: PathLike | None = None,
    ) -> RootCauses:
        """Rank the mechanisms that changed in a run, with when each did and what came of it.

        Args:
            data: Recordings like the fitted ones, which are the norm. Some columns may be missing.
            from_: The first step in question. Each episode's rows count from 0.
            target: The variable whose deviation to explain. By default, the one that strays most.
            episode: Answer for this episode only.
            out: Write csv, tsv, parquet, json, png, svg or html.
        """
        request, fitted = Request(from_, None, label_of(episode), (), False), self.fitted
        check_out(RootCauses, out, inputs := inputs_for(self, data))
        fitted.dynamics  # noqa: B018 - refuses a model without dynamics
        if target is not None:
            [target] = names_of([target], variables_of(fitted.manifest), "target")
        of_columns = fitted.manifest.observation.kind == "columns"
        episodes = fitted.encode(read_recordings(fitted, data, request.episode, partial=of_columns))
        from elsewise.diagnosis.explaining import explain

        table, warnings, notes, clearest = explain(fitted.system(), episodes, from_, target)

        def page() -> str:
            from elsewise.report.answers import why_page

            return why_page(fitted, table, warnings, clearest)

        return deliver(RootCauses(table, tuple(warnings), tuple(notes), _page=page), inputs, out)
