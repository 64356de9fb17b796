"""Says what a model holds about the sensors and the clock, in the user's names and units."""

from dataclasses import replace

import numpy as np

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import counted
from elsewise.core.sensors import BadStretch, Cycle, Drive, SensorSummary, describe_stretches
from elsewise.statespace.faults import Fault, Faults
from elsewise.statespace.information import cycles
from elsewise.statespace.sensors import Sensors
from elsewise.statespace.terms import Regressor, Shape


def summary_of(sensors: Sensors, layout: Layout) -> SensorSummary:
    model, names = sensors.model, layout.variables

    def states(regressors: list[Regressor]) -> tuple[str, ...]:
        return tuple(names[k] for k in sorted({model.owner(own.effect) for own in regressors}))

    def drive(signal: int) -> Drive:
        keep = model.weights[Regressor.line(signal, signal, 1)]
        read = {k for own in model.weights if own.effect == signal for k, _ in model.edges(own)}
        return Drive(
            state=names[model.owner(signal)],
            time_constant=float(-1 / np.log(max(keep, 1e-9))) if keep < 1 else None,
            inputs=tuple(names[k] for k in sorted(read)),
        )

    waves = cycles(model)
    for frequency, members in cycles(replace(model, weights=sensors.baseline.weights)).items():
        near = (own for own in waves if abs(own - frequency) < 1)
        waves.setdefault(next(near, frequency), []).extend(members)
    trends = [
        own
        for own in (*model.weights, *sensors.baseline.weights)
        if any((basis.signal, basis.shape) == (model.clock, Shape.BOUNDED) for basis in own.bases)
    ]
    return SensorSummary(
        clock=sensors.clock,
        noise=tuple(sensors.noise * sensors.scaling.scale[: len(layout.states)]),
        held=tuple(name for name, held in zip(names, sensors.habits.held, strict=True) if held),
        from_rest=sensors.baseline.rest is not None,
        trends=states(trends),
        cycles=tuple(
            Cycle(period=2 * np.pi / (frequency * sensors.clock.tick), states=states(members))
            for frequency, members in sorted(waves.items())
        ),
        slow_modes=tuple(map(drive, model.drives)),
    )


def left_out(faults: Faults, episodes: Episodes) -> tuple[str, ...]:
    """Return a warning that names the worst of the bad readings."""
    if not (count := int(np.sum(faults > Fault.HELD))):
        return ()
    shown = describe_stretches(bad_stretches(faults, episodes))
    return (f"Left out {counted(count, 'bad reading')}: {shown}.",)


def bad_stretches(faults: Faults, episodes: Episodes, most: int = 1000) -> list[BadStretch]:
    """List the `most` longest in their order. Empty cells do not end one."""
    found = []
    for variable, marks in enumerate(faults.T):
        rows = np.flatnonzero(np.isfinite(episodes.values[:, variable]) & (marks != Fault.HELD))
        kinds = marks[rows]
        anew = (np.diff(kinds, prepend=-1) != 0) | (
            np.diff(episodes.episode_of(rows), prepend=-1) > 0
        )
        first = np.flatnonzero(anew)
        counts = np.diff(first, append=len(rows))
        first, counts = first[kinds[first] > 0], counts[kinds[first] > 0]
        ends = rows[first], rows[first + counts - 1], counts, kinds[first]
        found.append(np.column_stack([*ends, np.full(len(first), variable)]))
    every = np.concatenate(found)
    return [
        BadStretch(
            episode=episodes.ids[episodes.episode_of(first)],
            variable=episodes.layout.variables[variable],
            kind=Fault(kind).name.lower(),  # type: ignore[arg-type]
            first=episodes.steps[first],
            last=episodes.steps[last],
            readings=count,
            time=episodes.time_of(first),
        )
        for first, last, count, kind, variable in sorted(
            every[np.argsort(-every[:, 2], kind="stable")[:most]].tolist()
        )
    ]
