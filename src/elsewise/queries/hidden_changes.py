"""The hidden causes of each run of a query, step by step: as inferred, and as changed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.core.estimator import Paths, Posterior, Rows
from elsewise.core.hidden import HiddenSummary
from elsewise.core.intervention import Intervention
from elsewise.queries.cases import Case
from elsewise.queries.caveats import cause_caveats, cause_outside_range
from elsewise.queries.changes import check_change

Hidden = Float[Tensor, "case_and_run cause"]
# Each step's values as inferred, and as changed.
HiddenPaths = Iterator[tuple[Hidden, Hidden]]

# Standard deviations past the recorded range that go without a warning, and the steps checked.
_SLACK, _CHECKED = 0.25, 2000


def unchanged(paths: Paths) -> HiddenPaths:
    return ((values.flatten(0, 1),) * 2 for values in paths)


def as_recorded(posterior: Posterior, starts: Int[np.ndarray, " window"]) -> Iterator[Hidden]:
    """Yield the best estimate of what moved the rows from `starts` on."""
    return (values[:, 0] for values in posterior.smoothed(starts - 1, 1))


@dataclass(frozen=True)
class HiddenChanges:
    """Changes to hidden causes, within `steps`."""

    posterior: Posterior
    summary: HiddenSummary | None
    do: Sequence[Intervention]
    steps: range
    # The position of each episode that lends a value.
    lenders: Mapping[str, int]

    def __post_init__(self) -> None:
        for change in self.do:
            check_change(change, self.steps)

    def caveats(self, cases: Sequence[Case]) -> list[str]:
        """Say what is changed to an untested value, or borrowed from too short an episode."""
        if not (self.do and self.summary):
            return []
        caveats = cause_caveats(self.summary, [change.variable for change in self.do])
        last = np.array([case.last for case in cases])
        unseen = self.apply(self.posterior.smoothed(last, 1), last, 1)
        values = torch.cat([next(unseen)[1] for _ in range(min(len(self.steps) + 1, _CHECKED))])
        for cause, seen in zip(self.summary.causes, values.T, strict=True):
            extreme = max(seen.min(), seen.max(), key=lambda x: max(cause.low - x, x - cause.high))
            if any(change.variable == cause.name for change in self.do):
                caveats += cause_outside_range(cause, float(extreme), _SLACK)
        for change in self.do:
            if change.lender is not None and change.variable in self.summary.context:
                (length,) = np.diff(self.posterior.spans[self.lenders[change.lender]])
                if length < min(change.stop or np.inf, self.steps.stop - 1):
                    caveats.append(
                        f"Episode '{change.lender}' ends at step {length - 1}, so its "
                        f"'{change.variable}' is held from there on."
                    )
        return caveats

    def apply(self, paths: Paths, last: Rows, runs: int) -> HiddenPaths:
        """The first values move the first row itself, so they come before any change."""
        lent = {label: self._lent(episode, last, runs) for label, episode in self.lenders.items()}
        for step, values in enumerate(paths, self.steps.start - 1):
            changed, offers = values.clone(), {label: next(own) for label, own in lent.items()}
            for change in self.do:
                if self.summary and step >= self.steps.start and change.active(np.asarray(step)):
                    cause = self.summary.names.index(change.variable)
                    if change.lender is None:
                        value = torch.as_tensor(change.apply(changed[..., cause].numpy()))
                    else:
                        value = offers[change.lender][..., cause]
                    changed[..., cause] = value
            yield values.flatten(0, 1), changed.flatten(0, 1)

    def _lent(self, episode: int, last: Rows, runs: int) -> Paths:
        """A lender's uncertainty is not the borrower's, so its draws come in another order."""
        own = self.posterior.episode[last, None] == episode
        order = np.where(own, np.arange(runs), np.r_[0, np.roll(np.arange(1, runs), 1)])
        first, stop = self.posterior.spans[episode]
        paths = self.posterior.smoothed(np.array([min(first + self.steps.start, stop) - 1]), runs)
        return (values[0, order] for values in paths)
