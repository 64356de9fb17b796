"""The reasons to doubt an answer to a change, in words."""

from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Bool, Float

from elsewise.core.channels import Scaling
from elsewise.core.controllers import Controller, FastLoop
from elsewise.core.errors import listing
from elsewise.core.graph import ControlUse, Graph
from elsewise.core.hidden import Cause, HiddenSummary

# A control with less unexplained variation than this was barely varied freely.
LITTLE_VARIATION = 0.05


def control_caveats(controls: Sequence[ControlUse]) -> list[str]:
    """Say which controls were set by feedback, and which were too predictable to learn from."""

    def free_share(group: list[ControlUse]) -> str:
        shares = [control.unexplained for control in group]
        ends = dict.fromkeys(f"{share:.1%}" for share in (min(shares), max(shares)))
        return " to ".join(ends)

    caveats = [_too_fast(own.fast_loop) for own in controls if own.fast_loop]
    if reacting := [control for control in controls if control.reacts and not control.fast_loop]:
        scant = min(control.unexplained for control in reacting) < LITTLE_VARIATION
        caveats.append(
            f"The logs are closed-loop: {listing(c.name for c in reacting)} answered the states "
            f"(feedback), and {'only ' * scant}{free_share(reacting)} of the variation was free. "
            "The effect of a change cannot be known from such logs alone: it "
            f"{'gets no value, or ' * scant}may be wrong in size and even in sign. To pin it down, "
            f"{random_steps(reacting)}."
        )
    if smooth := [c for c in controls if not c.reacts and c.unexplained < LITTLE_VARIATION]:
        caveats.append(
            f"History predicts all but {free_share(smooth)} of the variation in "
            f"{listing(c.name for c in smooth)}, so the answer to a sudden change is little tested."
        )
    return caveats


def _too_fast(loop: FastLoop) -> str:
    return (
        f"The loop in which {loop.output} holds {loop.measured} at {loop.setpoint} closes within "
        "one row, so cause and effect in it cannot be ordered, and changes to it get no value. "
        f"To separate them, log at least {loop.faster} times as often. To ask only about the "
        f"setpoint, leave {loop.output} out with `ignore`."
    )


def random_steps(controls: Sequence[ControlUse]) -> str:
    return (
        f"add independent random steps to {listing(own.name for own in controls)}, each of a third "
        "of its standard deviation and held for 20 rows, and record 2,000 rows for each"
    )


def is_tangled(control: ControlUse, modelled: bool) -> bool:
    """Say whether feedback may bend a control's effects.

    It does not if its law is known, and the plant's disturbances are `modelled`.
    """
    return control.reacts and not (modelled and control.regulated)


def loop_caveats(controllers: Sequence[Controller]) -> list[str]:
    return [
        f"Little moved {own.output} but its own controller, so these closed-loop logs cannot tell "
        "the plant from that controller read backwards. Changes within this loop get no value. "
        f"To settle them, {own.experiment}."
        + f" If {own.inputs[0].name} only reads {own.output} back, leave it out with `ignore`."
        * (own.law == "P" and own.exact and len(own.inputs) == 1 and not own.prompt)
        for own in controllers
        if not (own.excitation.enough or own.policy)
    ]


def change_caveats(
    changed: Bool[np.ndarray, " variable"],
    names: Sequence[str],
    graph: Graph,
    scaling: Scaling,
    in_loops: Bool[np.ndarray, " variable"] | bool = False,
) -> list[str]:
    """Say where a change has nothing to travel along, or meets dependence that it cannot."""
    caveats = []
    n_states = scaling.n_states
    to_others = (graph.used & graph.across).any(axis=1) | in_loops
    for index in np.flatnonzero(changed).tolist():
        if index < len(scaling.variables) and scaling.variables[index].constant:
            caveats.append(
                f"'{names[index]}' never varied in the recordings: its effect is unknown."
            )
        elif not to_others[index]:
            caveats.append(f"No edge leads from '{names[index]}', so no other variable moves.")
    reached = graph.downstream(changed)[:n_states]
    touched = np.argwhere(np.triu(graph.correlated & (reached[:, None] | reached)))
    if len(touched):
        pairs = listing((f"{names[one]} ~ {names[other]}" for one, other in touched), most=4)
        caveats.append(
            f"These states move together within a step, by a link of unknown direction or a shared "
            f"hidden cause: {pairs}. The change is not carried along that dependence."
        )
    return caveats


def cause_caveats(hidden: HiddenSummary, changed: Collection[str]) -> list[str]:
    """Say which of the changed hidden causes may be mixtures with others that stay."""
    return [
        f"'{cause.name}' is entangled with {listing(others)}: it may be any mixture of the "
        "quantities behind them, so change them together."
        for cause in hidden.causes
        if cause.name in changed
        if (others := sorted({hidden.names[k] for k in cause.entangled_locally} - {*changed}))
    ]


def cause_outside_range(cause: Cause, value: float, slack: float) -> list[str]:
    if cause.low - slack <= value <= cause.high + slack:
        return []
    return [
        "The change goes outside the recorded range, where the model is untested: "
        f"'{cause.name}' reaches {value:.4g} (recorded: {cause.low:.4g} to {cause.high:.4g})."
    ]


def outside_range(
    values: Float[np.ndarray, "cell variable"], names: Sequence[str], scaling: Scaling, slack: float
) -> list[str]:
    """Describe the variables that pass their recorded range by more than `slack` of it."""
    described = []
    for series, name, variable in zip(values.T, names, scaling.variables, strict=False):
        margin = (slack + 1e-9) * (variable.high - variable.low)
        excess = np.nan_to_num(np.maximum(variable.low - series, series - variable.high), nan=-1.0)
        if variable.turn_rate is None and not variable.constant and excess.max() > margin:
            described.append(
                f"'{name}' reaches {series[excess.argmax()]:.4g} "
                f"(recorded: {variable.low:.4g} to {variable.high:.4g})"
            )
    return described
