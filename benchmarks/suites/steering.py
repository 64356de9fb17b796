"""From one fit of a closed-loop log: the step response, a plan, and control in a loop."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import polars as pl
from scipy.optimize import least_squares, lsq_linear

import elsewise
from benchmarks import rigs
from benchmarks.loops import LOOPS, ROWS
from benchmarks.machines import MACHINES, Operator
from benchmarks.methods import closed_loop
from benchmarks.suites.feedback import Trial
from benchmarks.suites.suite import Bench, Heading, Job, Method, Scores, Suite, system_seeds
from elsewise.statespace.steps import traits_of

_LEVEL, _START, _ROOM, _SMOOTHNESS = 50, 500, 21, 0.5
_SWING_ROWS, _SWINGS, _SWING_FROM, _SWING_STEPS, _TORQUE = 200, 30, 20, 40, 1.5
# Given a run of the pendulum and the angle to reach, the torques from `_SWING_FROM` on.
Swinger = Callable[[pl.DataFrame, float], np.ndarray]


@dataclass(frozen=True, eq=False)
class Bed:
    """A plant with its logs. Its true model is about the `levels` of its outputs and inputs."""

    log: pl.DataFrame
    later: pl.DataFrame
    controls: Sequence[str]
    outputs: Sequence[str]
    inputs: Sequence[str]
    true: rigs.Linear
    levels: tuple[float, float]
    horizon: int
    rig: Callable[[int], rigs.Rig]
    # Gives the outputs' readings in the later run, from `_START` on, under other inputs.
    replay: Callable[[np.ndarray], np.ndarray]

    @property
    def ends(self) -> np.ndarray:
        """The limits: the middle 98% of what each input was."""
        return np.quantile(self.log[list(self.inputs)].to_numpy(), [0.01, 0.99], axis=0)

    @property
    def goals(self) -> np.ndarray:
        """Values that the outputs had, which the inputs can hold."""
        rows = self.log[list(self.outputs)].to_numpy()
        return rows[np.argsort(rows[:, 0])[(np.array([0.75, 0.25, 0.6]) * len(rows)).astype(int)]]


def _of_loop(instance: str) -> Bed:
    trial = Trial.of(instance)
    loop, later, true = trial.loop, trial.frame[ROWS:], rigs.of_loop(trial.loop)
    # In a cascade, only the outer measurement has a goal.
    places = [loop.measured.index(own.measured) for own in loop.controllers[: len(loop.actuators)]]

    def replay(inputs: np.ndarray) -> np.ndarray:
        rows = later[_START : _START + len(inputs)]
        moves, steps = inputs - rows[loop.actuators].to_numpy(), true.steps(len(inputs))
        moves = np.diff(moves, axis=0, prepend=0)
        effect = [np.einsum("soi,si->o", steps[k::-1], moves[: k + 1]) for k in range(len(moves))]
        return (rows[loop.measured].to_numpy() + effect)[:, places]

    def rig(seed: int) -> rigs.Rig:
        inner = true.rig(seed)
        shown = next(inner)
        while True:
            shown = inner.send((yield _LEVEL + shown[0], _LEVEL + shown[1]) - _LEVEL)

    given = trial.frame[:ROWS], later, loop.setpoints + loop.outputs
    outputs, levels = [loop.measured[k] for k in places], (_LEVEL, _LEVEL)
    return Bed(*given, outputs, loop.actuators, true, levels, loop.horizon, rig, replay)


def _of_heaters(instance: str) -> Bed:
    machine, seed = MACHINES["tclab"], int(instance)

    def later(inputs: np.ndarray) -> pl.DataFrame:
        class Overriding(Operator):
            def passes(self, row: int, outputs: object) -> np.ndarray:
                return (
                    inputs[row - _START] if 0 <= row - _START < len(inputs) else np.array(outputs)
                )

        rows = machine.simulate(Overriding(machine, np.random.default_rng([seed, 1])))
        return pl.DataFrame([next(rows) for _ in range(2 * _START)]).cast(pl.Float64)

    def replay(inputs: np.ndarray) -> np.ndarray:
        return later(inputs)["T1", "T2"][_START : _START + len(inputs)].to_numpy()

    given = machine.log(seed), later(np.zeros(0)), [*machine.setpoints, *machine.reads]
    names = ("T1", "T2"), ("Q1", "Q2")
    return Bed(*given, *names, rigs.of_heaters(), (_ROOM, 0), machine.horizon, rigs.heaters, replay)


def _traits(bed: Bed, instance: str, gain: float | None, dead_time: float | None) -> Scores:
    name, _, seed = instance.rpartition("-")
    if not name:
        return {}
    paths = LOOPS[name](np.random.default_rng(int(seed))).paths
    delay = paths[0].delay + (paths[1].delay + 1 if name == "cascade" else 0)
    scores = {"dead_time": float(dead_time is not None and abs(dead_time - delay) <= 1)}
    if name not in ("integrator", "unstable"):
        true = paths[0].gain * (paths[1].gain if name == "cascade" else 1)
        error = 1.0 if gain is None else abs(gain / true - 1)
        scores |= {"gain_error": error, "gain": float(error <= 0.05)}
    return scores


def _planned(bed: Bed, plan: Callable[[float, int], np.ndarray]) -> Scores:
    """Hold the first output at the further of two goals, over the last third of the steps."""
    steps, recorded = 3 * (bed.horizon // 2), bed.later[bed.outputs[0]][_START:].to_numpy()
    judged = slice(2 * steps // 3, steps)
    goal = max(bed.goals[:2, 0], key=lambda own: abs(own - recorded[judged].mean()))
    inputs = plan(goal, steps)
    if np.isnan(inputs).any():
        return {"plan": 0.0}
    miss = abs(bed.replay(inputs)[judged, 0].mean() - goal) / abs(recorded[judged].mean() - goal)
    broken = (inputs != inputs.clip(*bed.ends)).any()
    return {"miss": min(miss, 1), "plan": float(miss <= 0.05), "broken": float(broken)}


def _controlled(bed: Bed, seed: int, act: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Scores:
    """Both pay for misses and for moves, in standard deviations of the log."""
    measured = [name for name in bed.log.columns if name not in bed.controls]
    places, spreads = [measured.index(own) for own in bed.outputs], bed.log.std()
    weights = np.isin(measured, bed.outputs) / spreads[measured].to_numpy()[0]
    prices = _SMOOTHNESS**0.5 / spreads[list(bed.inputs)].to_numpy()[0]
    level, idle = bed.levels
    ideal = rigs.TrueControl(bed.true, bed.horizon, weights, prices, bed.ends - idle)

    def best(reading: np.ndarray, goal: np.ndarray) -> np.ndarray:
        wanted = np.zeros(len(reading))
        wanted[places] = goal - level
        return ideal.act(reading - level, wanted) + idle

    costs, seconds = [], []
    for own in best, act:
        rig, cost, before = bed.rig(seed), 0.0, idle
        (reading, true), began = next(rig), time.process_time()
        for step, goal in enumerate(goals := bed.goals[[2, 0, 1, 2]].repeat(bed.horizon, axis=0)):
            # The way from rest to the first goal is at the limits for any controller.
            cost *= step > bed.horizon
            action = own(reading, goal)
            reading, true = rig.send(action)
            cost += np.sum((weights[places] * (true[places] - goal)) ** 2)
            cost, before = cost + np.sum((prices * (action - before)) ** 2), action
        costs.append(cost)
        seconds.append((time.process_time() - began) / len(goals))
    excess = costs[1] / costs[0] - 1
    return {"excess": excess, "control": float(excess <= 0.15), "milliseconds": 1000 * seconds[1]}


def _ours(job: Job) -> Scores:
    if job.family == "pendulum":
        return _swung(_our_swinger, job)
    bed = (_of_heaters if job.family == "tclab" else _of_loop)(job.instance)
    return _asked(elsewise.fit(bed.log, controls=bed.controls), bed, job.instance)


def _asked(model: elsewise.WorldModel, bed: Bed, instance: str) -> Scores:
    limits = dict(zip(bed.inputs, bed.ends.T.tolist(), strict=True))
    response = model.response(input=bed.inputs[0], output=bed.outputs[0])

    def plan(goal: float, steps: int) -> np.ndarray:
        wanted = f"{bed.outputs[0]}={goal}@{_START + 2 * steps // 3}:{_START + steps}"
        found = model.solve(
            bed.later, _START, goal=wanted, using=bed.inputs, limit=limits, steps=steps
        )
        return np.column_stack([found.table.filter(variable=own)["mean"] for own in bed.inputs])

    scores = _traits(bed, instance, response.gain, response.dead_time) | _planned(bed, plan)
    goal = dict(zip(bed.outputs, bed.goals[0], strict=True))
    try:
        controller = model.controller(goal, bed.inputs, limits, smoothness=_SMOOTHNESS)
    except elsewise.ElsewiseError:
        return scores | {"control": 0.0}
    return scores | _controlled(bed, 0, lambda seen, goal: controller.act(seen, goal=goal))


def _peer(identify: closed_loop.Identifier, job: Job) -> Scores:
    """Its plan is the bounded least squares on its own step responses."""
    bed = (_of_heaters if job.family == "tclab" else _of_loop)(job.instance)
    inputs = [bed.log[own].to_numpy() for own in bed.inputs]
    impulses = identify(bed.log[bed.outputs[0]].to_numpy(), inputs, [])
    assert impulses is not None
    step = np.cumsum(impulses[0])
    dead_time = traits_of(np.where(abs(step) > 1e-9, step, 0)).dead_time

    def plan(goal: float, steps: int) -> np.ndarray:
        rows, lags = bed.later[_START : _START + steps], np.subtract.outer(*[np.arange(steps)] * 2)
        slopes = np.hstack([own[lags.clip(0)] * (lags >= 0) for own in impulses])[2 * steps // 3 :]
        recorded = rows[list(bed.inputs)].to_numpy().T.ravel()
        left = goal - rows[bed.outputs[0]].to_numpy()[2 * steps // 3 :] + slopes @ recorded
        jumps = 0.3 * np.kron(np.eye(len(inputs)), np.diff(np.eye(steps), axis=0))
        wanted, bounds = np.r_[left, np.zeros(len(jumps))], bed.ends.repeat(steps, axis=1)
        found = lsq_linear(np.vstack([slopes, jumps]), wanted, bounds).x
        return found.reshape(-1, steps).T.clip(*bed.ends)

    return _traits(bed, job.instance, step[-1], dead_time) | _planned(bed, plan)


def _our_swinger(log: pl.DataFrame) -> Swinger:
    model = elsewise.fit(log, controls="torque")

    def plan(run: pl.DataFrame, goal: float) -> np.ndarray:
        wanted, limit = f"angle={goal}@{_SWING_FROM + _SWING_STEPS}", f"torque={-_TORQUE}:{_TORQUE}"
        found = model.solve(
            run, _SWING_FROM, goal=wanted, using="torque", limit=limit, steps=_SWING_STEPS + 1
        )
        return found.table.filter(variable="torque")["mean"].to_numpy()

    return plan


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return np.angle(np.exp(1j * angles))


def _sindy_swinger(log: pl.DataFrame) -> Swinger:
    """It is told which column is an angle, and that the speed has a limit. It plans by shooting."""
    import pysindy

    def terms(angle: np.ndarray, speed: np.ndarray, torque: np.ndarray) -> np.ndarray:
        return np.stack([np.sin(angle), np.cos(angle), speed, torque], axis=-1)

    rows = log["episode", "angle", "speed", "torque"].to_numpy()
    changes, fastest = np.diff(rows, axis=0), abs(rows[:, 2]).max()
    kept = (changes[:, 0] == 0) & (abs(rows[1:, 2]) < fastest)
    changes = np.c_[_wrapped(changes[:, 1]), changes[:, 2]][kept]
    weights = pysindy.STLSQ(threshold=1e-3).fit(terms(*rows[:-1][kept, 1:].T), changes).coef_

    def plan(run: pl.DataFrame, goal: float) -> np.ndarray:
        def miss(torques: np.ndarray) -> np.ndarray:
            state = run["angle", "speed"].to_numpy()[_SWING_FROM]
            for torque in torques[:-1]:
                state = state + weights @ terms(state[0], state[1], torque)
                state[1] = state[1].clip(-fastest, fastest)
            return _wrapped(state[:1] - goal)

        starts = np.outer([0, -0.9, 0.9], np.full(_SWING_STEPS + 1, _TORQUE))
        found = (least_squares(miss, own, bounds=(-_TORQUE, _TORQUE)) for own in starts)
        return min(found, key=lambda own: own.cost).x

    return plan


def _swung(learn: Callable[[pl.DataFrame], Swinger], job: Job) -> Scores:
    """Gymnasium's pendulum under random torques, and then brought to an angle at a given step."""
    import gymnasium

    seed = int(job.instance)
    env, rng = gymnasium.make("Pendulum-v1"), np.random.default_rng(seed)

    def run(episode: int, torques: np.ndarray) -> pl.DataFrame:
        seen = [env.reset(seed=1000 * seed + episode)[0]]
        seen += [env.step(own[None])[0] for own in torques[:-1]]
        cos, sin, speed = np.array(seen, float).T
        found = {"episode": episode, "angle": np.arctan2(sin, cos), "speed": speed}
        return pl.DataFrame(found | {"torque": torques})

    torques = rng.uniform(-2, 2, (_SWINGS + 5, _SWING_ROWS // 5)).repeat(5, axis=1)
    logs = [run(k, own) for k, own in enumerate(torques)]
    plan, misses = learn(pl.concat(logs[:_SWINGS])), []
    first, last = _SWING_FROM, _SWING_FROM + _SWING_STEPS
    for k in range(_SWINGS, len(logs)):
        # Other torques reach this goal, so it can be reached.
        other = np.r_[torques[k, :first], rng.uniform(-_TORQUE, _TORQUE, 10).repeat(18)]
        goal = run(k, other)["angle"][last]
        chosen = plan(logs[k], goal)
        angles = run(k, np.r_[torques[k, :first], chosen])["angle"][last], logs[k]["angle"][last]
        miss, distance = abs(_wrapped(np.array(angles) - goal))
        misses.append((miss / distance, miss <= 0.05 * distance, abs(chosen).max() > _TORQUE))
    return dict(zip(("miss", "plan", "broken"), np.mean(misses, axis=0).tolist(), strict=True))


def _measure(contestant: Callable[[Job], Scores], job: Job, bench: Bench) -> list[Scores]:
    with warnings.catch_warnings(action="ignore"):
        return [contestant(job)]


def _instances(family: str, data: object) -> list[str]:
    if family == "loops":
        return [f"{name}-{seed}" for name in LOOPS if name != "quiet" for seed in system_seeds(2)]
    return system_seeds(3) * (family != "tclab" or find_spec("tclab") is not None)


def _method(label: str, identify: closed_loop.Identifier) -> Method:
    return Method((label,), lambda job: _peer(identify, job), families=("loops", "tclab"))


_CONTROL = "`controller`: its cost beyond that of MPC on the true model"
STEERING: Suite[Callable[[Job], Scores]] = Suite(
    ("loops", "tclab", "pendulum"),
    _instances,
    {
        "elsewise": Method(("elsewise",), _ours),
        "arx": _method("long ARX", closed_loop.long_arx),
        "box_jenkins": _method("Box-Jenkins", closed_loop.box_jenkins),
        "sindy": Method(
            ("PySINDy",), lambda job: _swung(_sindy_swinger, job), "pysindy", families=("pendulum",)
        ),
    },
    _measure,
    tables={
        "`response` on the loops": [
            Heading("gain's error, median", "loops", "gain_error", ".1%", False, np.median),
            Heading("within 5%", "loops", "gain", ".0%", False),
            Heading("dead time within a row", "loops", "dead_time", ".0%", False),
        ],
        "`solve`, replayed in the simulator: the miss as a share of the goal's distance": [
            *(
                heading
                for own in ("loops", "tclab", "pendulum")
                for heading in (
                    Heading(f"{own}, median", own, "miss", ".1%", False, np.median),
                    Heading("within 5%", own, "plan", ".0%", False),
                    Heading("limits broken", own, "broken", ".0%", False),
                )
            ),
        ],
        _CONTROL: [
            Heading("loops, median", "loops", "excess", ".1%", False, np.median),
            Heading("within 15%", "loops", "control", ".0%", False),
            Heading("tclab", "tclab", "excess", ".1%"),
            Heading("ms an action, most", "loops", "milliseconds", ".0f", False, np.max),
        ],
    },
    rows={_CONTROL: ("elsewise",)},
    cap=300,
)
