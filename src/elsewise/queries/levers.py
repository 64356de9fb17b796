"""What can be set, which controllers then act, and what that reaches."""

from collections.abc import Collection, Sequence

import numpy as np

from elsewise.core.controllers import Controller
from elsewise.core.episodes import Column
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.graph import controllers_of
from elsewise.core.system import System
from elsewise.dynamics.autoregression import Autoregression
from elsewise.dynamics.equations import Equations
from elsewise.queries.caveats import control_caveats, is_tangled, loop_caveats
from elsewise.queries.reactions import reacting_names
from elsewise.queries.request import Request
from elsewise.queries.unsettled import reached, unexcited


def acting(system: System, levers: Collection[str], react: Sequence[str] = ()) -> list[str]:
    """Return the controllers that act when `levers` are set.

    They are those that a what-if lets react, and those without which a setpoint would do nothing.
    """
    followers = list[str]()
    for law in controllers_of(system.controls):
        orders = {own.name for own in law.inputs if own.role in ("setpoint", "added")}
        if orders & {*levers, *followers} and law.output not in levers:
            followers.append(law.output)
    request = Request(0, None, None, (), False, [*react, *followers])
    return [name for name in reacting_names(system, request) if name not in levers]


def require_numbers(system: System, names: Collection[str], flag: str) -> None:
    """Refuse variables whose values have no size, or whose effect no recording showed."""
    for column, scale in zip(system.layout.columns, system.scaling.variables, strict=False):
        if column.name in names and column.categories:
            raise ElsewiseError(
                f"{flag} needs numbers, and '{column.name}' holds text. Compare its values with "
                "`do` in a what-if."
            )
        if column.name in names and scale.constant:
            raise ElsewiseError(
                f"{flag} names '{column.name}', which never varied in the fitted recordings, so "
                "nothing is known of it. Record runs in which it does."
            )


def unsettled(
    system: System, levers: Collection[str], react: Collection[str], effects: Collection[str]
) -> list[str]:
    """Return the experiments to run, if the logs cannot settle how `levers` move the `effects`."""
    unknown, outputs = unexcited(system, np.isin(system.causes, [*levers]), react)
    if not unknown[np.isin(system.layout.variables, [*effects])].any():
        return []
    fast = [own for own in system.controls if own.name in outputs and not own.regulated]
    laws = [own for own in controllers_of(system.controls) if own.output in outputs]
    return control_caveats(fast) + loop_caveats(laws)


def require_reach(
    system: System, levers: Sequence[str], react: Collection[str], goals: Collection[str]
) -> None:
    names = system.layout.variables
    if not levers:
        raise ElsewiseError("There is nothing to set. Name a control with `using`.")

    def reach(causes: Sequence[str], react: Collection[str]) -> np.ndarray:
        return reached(system, np.isin(system.causes, causes), react)

    for goal in goals:
        if goal in levers:
            raise ElsewiseError(f"'{goal}' is both the goal and what is set. Drop one of them.")
        if not (
            reach(levers, react)[names.index(goal)] or unsettled(system, levers, react, [goal])
        ):
            laws = [own.output for own in controllers_of(system.controls)]
            others = [
                own
                for own in system.layout.controls
                if own != goal and own not in levers and reach([own], laws)[names.index(goal)]
            ]
            remedy = f"Try `using` {listing(others)}." if others else "No control does."
            raise ElsewiseError(f"No edge leads from {listing(levers)} to '{goal}'. {remedy}")


def require_limitable(
    system: System, limited: Collection[str], moving: Collection[str], flag: str
) -> None:
    if fixed := sorted({*limited} - {*system.layout.states, *moving}):
        raise ElsewiseError(f"{flag} names {listing(fixed)}, which others set. Add it to `using`.")


def plant_inputs(system: System, react: Collection[str]) -> list[str]:
    """Return the controls that act on the plant, or on a controller that reacts."""
    laws, n = controllers_of(system.controls), system.scaling.n_states
    orders = {one.name for own in laws if own.output in react for one in own.inputs}
    return [
        column.name
        for column, scale in zip(
            system.layout.columns[n:], system.scaling.variables[n:], strict=False
        )
        if not (column.name in react or scale.constant or column.categories)
        if column.name in orders or not _only_orders(column, laws)
    ]


def _only_orders(column: Column, laws: Sequence[Controller]) -> bool:
    followed = any(one.name == column.name and one.of for own in laws for one in own.inputs)
    return column.setpoint or followed


def tangled(system: System) -> list[str]:
    """Warn of feedback that may have bent the controls' effects."""
    modelled = isinstance(system.dynamics, Equations | Autoregression)
    return control_caveats([own for own in system.controls if is_tangled(own, modelled)])
