"""Control loops, each drawn from a seed, that can be replayed exactly with something changed.

Every plant has a hidden, drifting load and a noisy sensor. Its controller reads that sensor.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float

Series = Float[np.ndarray, " row"]
# The response of each effect to an impulse of each cause.
Responses = Mapping[tuple[str, str], Series]
ROWS, _SETTLING = 10_000, 1000
LOAD_MEMORY = 500


@dataclass(frozen=True)
class Path:
    """From an actuator or a measurement to a measurement: a dead time, then lags in series."""

    cause: str
    effect: str
    gain: float
    delay: int
    # Time constants in rows. Infinity is an integrator, and a negative one is unstable.
    lags: tuple[float, ...]

    def stages(self) -> list[tuple[float, float]]:
        """Return what each lag keeps of itself, and takes of its input."""
        keeps = [float(np.exp(-1 / lag)) for lag in self.lags]
        return [(keep, abs(1 - keep) or 1.0) for keep in keeps]


@dataclass(frozen=True)
class Pid:
    """Its times are in rows. The derivative is of the measurement, filtered at an eighth."""

    output: str
    measured: str
    setpoint: str
    gain: float
    integral: float = np.inf
    derivative: float = 0.0
    limit: float = np.inf
    # If given, it is a relay between -limit and limit, with this half-width of hysteresis.
    hysteresis: float | None = None


@dataclass(frozen=True)
class Change:
    start: int
    # What is added to a setpoint or, while the controllers are overridden, to an actuator.
    shifts: Mapping[str, float] = field(default_factory=dict)
    overridden: bool = False
    factors: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Loop:
    paths: tuple[Path, ...]
    # In the order in which they act. The first is the one that is asked about.
    controllers: tuple[Pid, ...]
    # The standard deviations of a setpoint, a sensor's noise, a load and unlogged dither.
    moves: float = 3.0
    noise: float = 0.1
    load: float = 1.0
    dither: float = 0.0
    # Whether an operator takes over now and then.
    manual: bool = False
    # The rows that a what-if runs for.
    horizon: int = 200

    @property
    def measured(self) -> list[str]:
        return list(dict.fromkeys(path.effect for path in self.paths))

    @property
    def outputs(self) -> list[str]:
        return [own.output for own in self.controllers]

    @property
    def actuators(self) -> list[str]:
        return [own for own in self.outputs if any(own == path.cause for path in self.paths)]

    @property
    def setpoints(self) -> list[str]:
        return [own.setpoint for own in self.controllers if own.setpoint not in self.outputs]

    @property
    def controller_edges(self) -> set[tuple[str, str]]:
        """A setpoint that never moves shows no edge."""
        return {
            (cause, own.output)
            for own in self.controllers
            for cause in (own.measured, own.setpoint)
            if self.moves or cause not in self.setpoints
        }

    def draw(self, rows: int, rng: np.random.Generator) -> dict[str, Series]:
        """Return all that comes from outside, from before the log begins."""
        rows += _SETTLING

        def held(dwell: float) -> Series:
            latest = np.maximum.accumulate((rng.random(rows) < 1 / dwell) * np.arange(rows))
            return rng.standard_normal(rows)[latest]

        drawn = {name: self.moves * held(2 * self.horizon) for name in self.setpoints}
        for name in self.measured:
            drawn[f"{name} noise"] = self.noise * rng.standard_normal(rows)
            drawn[f"{name} load"] = self.load * rng.standard_normal(rows) * (2 / LOAD_MEMORY) ** 0.5
        for name in self.outputs:
            drawn[f"{name} dither"] = self.dither * rng.standard_normal(rows)
            by_hand = self.manual & (np.arange(rows) % 2000 > 1600)
            drawn[f"{name} manual"] = np.where(by_hand, 3 * held(80), np.nan)
        return drawn

    def run(
        self,
        drawn: Mapping[str, Series],
        change: Change | None = None,
        plant: Responses | None = None,
    ) -> dict[str, Series]:
        """Return the log, about an operating point of zero.

        With a `plant`, the change reaches the measurements through that, for one horizon.
        """
        given = {name: own.tolist() for name, own in drawn.items()}
        rows, start = len(drawn[self.setpoints[0]]), _SETTLING + change.start if change else np.inf
        recorded = self.run(drawn) if change else None
        log = {name: [0.0] * rows for name in (*self.measured, *self.outputs, *self.setpoints)}
        true = log | {name: [0.0] * rows for name in self.measured}
        paths = [(path, path.stages(), [0.0] * len(path.lags)) for path in self.paths]
        loads, memories = dict.fromkeys(self.measured, 0.0), [[0.0] * 3 for _ in self.controllers]
        for row in range(1, rows):
            shifts, factors = (
                (change.shifts, change.factors) if change and row >= start else ({}, {})
            )
            pushes = {}
            for name in self.measured:
                loads[name] += given[f"{name} load"][row] - loads[name] / LOAD_MEMORY
                pushes[name] = loads[name]
            for path, stages, levels in paths:
                late = true[path.cause][max(row - 1 - path.delay, 0)]
                # A load enters beside the first cause.
                value = path.gain * (late + pushes.pop(path.effect, 0))
                for k, (keep, take) in enumerate(stages):
                    value = levels[k] = keep * levels[k] + take * value
                true[path.effect][row] += value
            for name in self.measured:
                log[name][row] = true[name][row] + given[f"{name} noise"][row]
                if plant and recorded and start <= row < start + self.horizon:
                    log[name][row] = recorded[name][row - _SETTLING] + sum(
                        (
                            log[cause][int(start) : row]
                            - recorded[cause][int(start) - _SETTLING : row - _SETTLING]
                        )[::-1]
                        @ response[1 : row + 1 - int(start)]
                        for (cause, effect), response in plant.items()
                        if effect == name
                    )
            for name in self.setpoints:
                log[name][row] = given[name][row] + shifts.get(name, 0)
            for own, memory in zip(self.controllers, memories, strict=True):
                name = own.output
                value = _act(own, factors.get(name, 1), memory, log, row)
                value += given[f"{name} dither"][row]
                if (by_hand := given[f"{name} manual"][row]) == by_hand:
                    value = memory[0] = by_hand
                if recorded and change and change.overridden and row >= start:
                    value = recorded[name][row - _SETTLING] + shifts.get(name, 0)
                log[name][row] = value
        return {name: np.array(own[_SETTLING:]) for name, own in log.items()}


def _act(
    pid: Pid, factor: float, memory: list[float], log: dict[str, list[float]], row: int
) -> float:
    """With an integral it adds changes to its last output, which keeps it from winding up."""
    last, before, rate = memory
    measured = log[pid.measured]
    error = log[pid.setpoint][row] - measured[row]
    if pid.hysteresis is not None:
        memory[0] = pid.limit if error + pid.hysteresis * np.sign(last) > 0 else -pid.limit
        return memory[0]
    keep = pid.derivative / (pid.derivative + 8)
    rate = keep * rate + (1 - keep) * (measured[row] - measured[row - 1])
    value = now = error - pid.derivative * rate
    if pid.integral < np.inf:
        value = last / (factor * pid.gain) + now - before + error / pid.integral
    memory[:] = min(max(factor * pid.gain * value, -pid.limit), pid.limit), now, rate
    return memory[0]


def _tuned(path: Path, number: str = "") -> Pid:
    """Skogestad's rule, detuned for lags with little dead time."""
    first, *others = path.lags
    delay = path.delay + 1 + sum(others) / 2
    closed = 2 * delay + (first / 3 if first < np.inf else 10)
    gain = (first if first < np.inf else 1) / (path.gain * closed)
    return Pid(path.cause, path.effect, f"sp{number}", gain, min(first, 4 * closed))


def _single(rng: np.random.Generator, *lags: float, longest: int = 60) -> Loop:
    path = Path("op", "pv", rng.uniform(0.5, 2), int(rng.integers(longest + 1)), lags)
    return Loop((path,), (_tuned(path),), horizon=int(path.delay + 3 * min(sum(lags), 50)))


def lag(rng: np.random.Generator) -> Loop:
    return _single(rng, rng.uniform(10, 60))


def two_lags(rng: np.random.Generator) -> Loop:
    """Under a PID controller."""
    loop = _single(rng, rng.uniform(25, 60), second := rng.uniform(5, 20), longest=30)
    return replace(loop, controllers=(replace(loop.controllers[0], derivative=second / 2),))


def integrator(rng: np.random.Generator) -> Loop:
    path = Path("op", "pv", rng.uniform(0.01, 0.04), int(rng.integers(21)), (np.inf,))
    return Loop((path,), (_tuned(path),), horizon=100)


def unstable(rng: np.random.Generator) -> Loop:
    growth = rng.uniform(40, 80)
    path = Path("op", "pv", rng.uniform(0.5, 2), int(rng.integers(6)), (-growth,))
    return Loop((path,), (Pid("op", "pv", "sp", 4 / path.gain, 2 * growth),), horizon=80)


def proportional(rng: np.random.Generator) -> Loop:
    loop = lag(rng)
    return replace(loop, controllers=(replace(loop.controllers[0], integral=np.inf),))


def saturating(rng: np.random.Generator) -> Loop:
    loop = lag(rng)
    limit = 4 / loop.paths[0].gain
    return replace(loop, controllers=(replace(loop.controllers[0], limit=limit),))


def coupled(rng: np.random.Generator) -> Loop:
    """Each actuator moves both measurements."""
    paths = []
    for own, other in ("1", "2"), ("2", "1"):
        lags, gain = (rng.uniform(15, 50),), rng.uniform(0.8, 1.5)
        paths.append(Path(f"op{own}", f"pv{own}", gain, int(rng.integers(16)), lags))
        cross = gain * rng.uniform(0.25, 0.5) * rng.choice([-1, 1])
        paths.append(Path(f"op{other}", f"pv{own}", cross, int(rng.integers(31)), lags))
    return Loop(tuple(paths), (_tuned(paths[0], "1"), _tuned(paths[2], "2")), horizon=150)


def cascade(rng: np.random.Generator) -> Loop:
    """An outer controller sets the flow that an inner one holds."""
    inner = Path("op", "flow", rng.uniform(0.5, 2), int(rng.integers(3)), (rng.uniform(3, 8),))
    outer = Path("flow", "pv", rng.uniform(0.5, 2), int(rng.integers(4)), (rng.uniform(30, 60),))
    master = replace(_tuned(replace(outer, delay=outer.delay + 8)), output="flow_sp")
    return Loop((inner, outer), (master, replace(_tuned(inner), setpoint="flow_sp")), horizon=150)


def row_of_loops(rng: np.random.Generator) -> Loop:
    """Seven loops, too many for a search. Each measurement spills into the next."""
    paths, controllers = [], []
    for k in range(7):
        lags = (rng.uniform(8, 25),)
        paths.append(Path(f"op{k}", f"pv{k}", rng.uniform(0.8, 1.5), int(rng.integers(4)), lags))
        controllers.append(_tuned(paths[-1], str(k)))
        paths += [Path(f"pv{k - 1}", f"pv{k}", rng.uniform(0.2, 0.5), 0, lags)] * (k > 0)
    return Loop(tuple(paths), tuple(controllers), horizon=50)


def relay(rng: np.random.Generator) -> Loop:
    loop = _single(rng, rng.uniform(30, 60), longest=10)
    pid = Pid("op", "pv", "sp", 1.0, limit=10 / loop.paths[0].gain, hysteresis=0.5)
    return replace(loop, controllers=(pid,), moves=2.0)


def dithered(rng: np.random.Generator) -> Loop:
    """The setpoint never moves, and noise that is not logged is added to the actuator."""
    return replace(lag(rng), moves=0.0, dither=2.0)


def manual(rng: np.random.Generator) -> Loop:
    return replace(lag(rng), moves=0.0, manual=True)


def quiet(rng: np.random.Generator) -> Loop:
    """Nothing excites it."""
    return replace(rng.choice([lag, two_lags, integrator, proportional])(rng), moves=0.0)  # type: ignore[arg-type]


LOOPS: dict[str, Callable[[np.random.Generator], Loop]] = {
    own.__name__: own
    for own in (
        *(lag, two_lags, integrator, unstable, proportional, saturating),
        *(coupled, cascade, relay, dithered, manual, quiet),
    )
}
