"""Puts a law into the user's names and units, and gives each of its inputs a role."""

from collections.abc import Collection, Sequence

import numpy as np

from elsewise.core.controllers import Controller, ControllerInput, InputRole, Unit
from elsewise.feedback.excitation import excitation_of
from elsewise.feedback.fast_loops import acts_between_rows
from elsewise.feedback.laws import D, I, Law, P
from elsewise.feedback.sample import Sample

# A state follows a setting if it has about its spread, and this correlation with it.
_UNLIKE, _TOGETHER = 3.0, 0.2


def is_followed(sample: Sample, setting: int, n_states: int) -> bool:
    """Say whether some state goes with a setting, at its level and in its units."""
    apart = abs(sample.centre - sample.centre[setting]) / sample.scale[setting]
    unlike = abs(np.log(sample.scale / sample.scale[setting]))
    together = sample.values @ sample.values[setting] / len(sample.age)
    found = (apart < 1) & (unlike < np.log(_UNLIKE)) & (together > _TOGETHER)
    return bool(found[:n_states].any())


def in_units(sample: Sample, law: Law) -> np.ndarray:
    unit = 1 if law.hysteresis is not None else sample.scale[law.output]
    return law.gains * unit / sample.scale[law.inputs][:, None]


def controller_of(
    sample: Sample, law: Law, set_from_outside: Collection[int], names: Sequence[str], n_states: int
) -> Controller | None:
    gains, roles = in_units(sample, law), list[InputRole]()
    following = {
        setpoint: measured
        for pair in law.pairs
        for setpoint, measured in (pair, pair[::-1])
        if setpoint in set_from_outside and measured not in set_from_outside
    }
    # Among many inputs, a setpoint's gain may not match that of its measurement alone,
    # and another actuator may get a slight integral by chance.
    many = len(law.inputs) > 2
    for variable, own in zip(law.inputs, gains, strict=True):
        if variable not in set_from_outside:
            roles.append("measured")
        elif (
            variable in following
            or (own[I] and (not many or sample.stepped(variable)))
            or (many and is_followed(sample, variable, n_states))
        ):
            roles.append("setpoint")
        else:
            roles.append("added" if np.allclose(own, [1, 0, 0], atol=0.01) else "feedforward")
    if "measured" not in roles:
        return None
    rests = sample.centre[[following.get(own, own) for own in law.inputs]]
    unit = 1 if law.hysteresis is not None else sample.scale[law.output]
    offset = law.offset * unit + gains[:, I if law.integrates else P] @ (
        rests - sample.centre[law.inputs]
    )
    if not law.integrates and law.hysteresis is None:
        offset += sample.centre[law.output]
    inputs = tuple(
        ControllerInput(
            name=names[variable],
            role=roles[k],
            delay=law.delays[k],
            rest=rests[k],
            proportional=gains[k, P],
            integral=gains[k, I],
            derivative=gains[k, D],
            of=names[following[variable]] if variable in following else None,
            score=law.worth[k] ** 0.5,
            strength=float(abs(law.gains[k]).max()) if law.hysteresis is None else 1.0,
        )
        for k, variable in enumerate(law.inputs)
    )
    low, high = (
        float(f"{sample.restore(law.output, end):.12g}") if np.isfinite(end) else None
        for end in sample.limits[law.output]
    )
    return Controller(
        output=names[law.output],
        inputs=inputs,
        offset=offset,
        filter=law.filter,
        low=low,
        high=high,
        hysteresis=law.hysteresis,
        noise=law.noise * unit,
        memory=law.memory,
        explained=max(law.explained, 0),
        listed=law.output >= n_states,
        between_rows=acts_between_rows(sample, law, roles),
        excitation=excitation_of(sample, law, roles, names),
        units=tuple(
            Unit(weights=tuple(weights / sample.scale[law.inputs]), bias=bias, size=size * unit)
            for *weights, bias, size in (() if law.units is None else law.units)
        ),
    )
