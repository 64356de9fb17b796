"""Others' simulators under feedback, which can be replayed exactly with something changed."""

import contextlib
import io
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

Row = dict[str, float]
# Constants that differ between episodes are scaled by up to this factor, either way.
_SPREAD = 1.6
_LIMBS = (*(f"q{k}" for k in range(1, 9)), *(f"v{k}" for k in range(9)))


class Question(NamedTuple):
    """Adds to setpoints or, with every controller overridden, adds to or scales outputs."""

    watched: str
    changed: tuple[str, ...]
    shift: float = 0.0
    factor: float = 1.0

    @property
    def do(self) -> list[str]:
        change = f"+={self.shift}" if self.shift else f"*={self.factor}"
        return [name + change for name in self.changed]


@dataclass
class Operator:
    """Stands between a controller and its plant. It records, and then replays with a change."""

    machine: "Machine"
    rng: np.random.Generator
    question: Question | None = None
    tape: list[np.ndarray] = field(default_factory=list)
    calls: int = 0
    # Draws from -1 to 1 for the plant's constants, by the row from which they hold.
    draws: Mapping[int, np.ndarray] = field(default_factory=dict)

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Yield each row's number and setpoints."""
        machine, moves = self.machine, dict.fromkeys(self.machine.setpoints, 0.0)
        for row in count():
            for name, (_, size) in machine.setpoints.items():
                if self.rng.random() < 1 / machine.dwell:
                    moves[name] = self.rng.uniform(-size, size)
            wanted = {name: own[0] + moves[name] for name, own in machine.setpoints.items()}
            if self.question and row >= machine.start:
                for name in {*self.question.changed} & {*wanted}:
                    wanted[name] += self.question.shift
            yield row, wanted

    def passes(self, row: int, outputs: Any) -> np.ndarray:
        asked, self.calls = self.question, self.calls + 1
        if asked is None:
            self.tape.append(np.array(outputs))
        elif row >= self.machine.start and asked.changed[0] in self.machine.reads:
            recorded, changed = (
                self.tape[self.calls - 1],
                np.isin([*self.machine.reads], asked.changed),
            )
            return np.where(changed, recorded * asked.factor + asked.shift, recorded)
        return np.array(outputs)


@dataclass(frozen=True)
class Machine:
    simulate: Callable[[Operator], Iterator[Row]]
    # Each one's usual value, and how far it moves, about once in `dwell` rows.
    setpoints: Mapping[str, tuple[float, float]]
    dwell: int
    # The logged columns that each controller reads, the measurement of its own loop first.
    reads: Mapping[str, tuple[str, ...]]
    questions: tuple[Question, ...]
    rows: int
    # Questions are asked of another run, from this row on.
    start: int
    horizon: int

    def log(self, seed: int) -> pl.DataFrame:
        return self._run(Operator(self, np.random.default_rng([seed, 0])), self.rows)

    def varied(self, seed: int, draws: Mapping[int, np.ndarray]) -> pl.DataFrame:
        operator = Operator(self, np.random.default_rng([seed, 2]), draws=draws)
        return self._run(operator, self.start + self.horizon)

    def replays(self, seed: int) -> Iterator[pl.DataFrame]:
        """Yield a later run, and then that run under each question."""
        tape: list[np.ndarray] = []
        for question in None, *self.questions:
            operator = Operator(self, np.random.default_rng([seed, 1]), question, tape)
            yield self._run(operator, self.start + self.horizon)

    def _run(self, operator: Operator, rows: int) -> pl.DataFrame:
        return pl.DataFrame(list(islice(self.simulate(operator), rows))).cast(pl.Float64)


def _named(names: Any, values: Any) -> Row:
    return dict(zip(names, map(float, values), strict=True))


class _Pi:
    def __init__(self, gain: float, rows: float, low: float, high: float, first: float = 0) -> None:
        self.gain, self.rows, self.limits, self.last, self.error = (
            gain,
            rows,
            (low, high),
            first,
            0.0,
        )

    def __call__(self, error: float) -> float:
        move, self.error = self.gain * (error - self.error + error / self.rows), error
        self.last = float(np.clip(self.last + move, *self.limits))
        return self.last


def _heaters(operator: Operator) -> Iterator[Row]:
    """Two PI loops, five seconds a row, in a room whose temperature drifts."""
    from tclab import TCLabModel

    with contextlib.redirect_stdout(io.StringIO()):
        board = TCLabModel(synced=False)
    random.seed(int(operator.rng.integers(2**31)))
    loops = _Pi(4, 30, 0, 100), _Pi(5, 30, 0, 100)
    for row, wanted in operator.rows():
        read = {"T1": board.T1, "T2": board.T2}
        outputs = [own(wanted[f"SP{k}"] - read[f"T{k}"]) for k, own in enumerate(loops, 1)]
        board.U1, board.U2 = outputs = operator.passes(row, outputs)
        yield read | wanted | _named(("Q1", "Q2"), outputs)
        board.Ta += (21 - board.Ta) / 300 + 0.1 * operator.rng.standard_normal()
        board.update(5 * row + 5)


def _motor(operator: Operator) -> Iterator[Row]:
    """A DC motor's speed loop sets its current loop. Units are shares of the motor's limits."""
    import gym_electric_motor

    env = gym_electric_motor.make("Cont-SC-PermExDc-v0", visualization=(), constraints=(), tau=1e-3)
    system = env.unwrapped.physical_system
    places = [system.state_names.index(own) for own in ("omega", "i")]
    state, outer, inner = system.reset(), _Pi(6, 100, -0.9, 0.9), _Pi(0.05, 1.5, -1, 1)
    for row, wanted in operator.rows():
        speed, current = state[places] + operator.rng.normal(0, [0.001, 0.003])
        demand = outer(wanted["speed_sp"] - speed)
        outputs = operator.passes(row, [demand, inner(demand - current)])
        yield wanted | _named(
            ("speed", "current", "current_sp", "duty"), (speed, current, *outputs)
        )
        state = system.simulate(outputs[1:])


def _mujoco(name: str, gains: np.ndarray, operator: Operator) -> Iterator[Row]:
    """State feedback on noisy readings of the first two joints. A drifting force pushes them."""
    import gymnasium
    import mujoco

    robot: Any = gymnasium.make(name).unwrapped
    model, data, rng = robot.model, mujoco.MjData(robot.model), operator.rng
    push = 0.01 * np.abs(model.actuator_gear[:, 0])
    mass, damping = model.body_mass[1], model.dof_damping[1]
    for row, wanted in operator.rows():
        if row in operator.draws:
            # The cart's mass, the rail's dry friction in newtons, and the hinge's damping.
            factors = [mass, 4, damping] * _SPREAD ** operator.draws[row]
            model.body_mass[1], model.dof_frictionloss[0], model.dof_damping[1] = factors
            mujoco.mj_setConst(model, mujoco.MjData(model))
        read = np.r_[data.qpos[:2], data.qvel[:2]] + rng.normal(0, [0.002, 0.002, 0.02, 0.02])
        error = np.pad([*wanted.values()], (0, 4 - len(wanted))) - read
        data.ctrl = outputs = operator.passes(
            row, (gains @ error).clip(*model.actuator_ctrlrange.T)
        )
        yield _named(_JOINTS, read) | wanted | _named(operator.machine.reads, outputs)
        force = data.qfrc_applied[: len(push)]
        force += 0.14 * push * rng.standard_normal(len(push)) - force / 100
        mujoco.mj_step(model, data, robot.frame_skip)


class Cheetah:
    """Its torso, the floor and its joints may differ."""

    def __init__(self) -> None:
        import gymnasium
        import mujoco

        robot: Any = gymnasium.make("HalfCheetah-v5").unwrapped
        self.mujoco, self.model, self.skip = mujoco, robot.model, robot.frame_skip
        self.data, model = mujoco.MjData(self.model), self.model
        self.usual = model.body_mass[1], model.geom_friction[:, 0].copy(), model.dof_damping.copy()

    def vary(self, draws: np.ndarray) -> None:
        model, scaled = self.model, map(np.multiply, self.usual, _SPREAD**draws)
        model.body_mass[1], model.geom_friction[:, 0], model.dof_damping[:] = scaled
        self.mujoco.mj_setConst(model, self.mujoco.MjData(model))

    def step(self) -> None:
        self.mujoco.mj_step(self.model, self.data, self.skip)

    def after(self, state: np.ndarray, kick: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the row that follows one which is taken for the true state."""
        self.vary(draws)
        data = self.data = self.mujoco.MjData(self.model)
        data.qpos[1:], data.qvel, data.ctrl = state[:8], state[8:], kick
        self.step()
        return np.r_[data.qpos[1:], data.qvel]


def _cheetah(operator: Operator) -> Iterator[Row]:
    """It kicks at random, with no controller."""
    data, rng = (cheetah := Cheetah()).data, operator.rng
    for row in count():
        if row in operator.draws:
            cheetah.vary(operator.draws[row])
        data.ctrl = (0.7 * data.ctrl + 0.3 * rng.standard_normal(len(data.ctrl))).clip(-1, 1)
        read = np.r_[data.qpos[1:] + rng.normal(0, 0.002, 8), data.qvel + rng.normal(0, 0.02, 9)]
        yield _named(_LIMBS, read) | _named(operator.machine.reads, data.ctrl)
        cheetah.step()


def _quadrotor(noise: float, operator: Operator) -> Iterator[Row]:
    """A Crazyflie in gusts, under rotorpy's geometric controller, at 100 Hz."""
    from rotorpy.controllers.quadrotor_control import SE3Control
    from rotorpy.vehicles.crazyflie_params import quad_params
    from rotorpy.vehicles.multirotor import Multirotor

    vehicle, controller, rng = Multirotor(quad_params), SE3Control(quad_params), operator.rng
    state, gust = dict(vehicle.initial_state), np.zeros(3)
    pace, reach = rng.uniform(0.5, 2, 3), rng.uniform(0.2, 0.7, 3)
    steady = np.zeros(3)
    for row, wanted in operator.rows():
        if row in operator.draws:
            # A payload of up to 6 g, and a steady wind of up to 2 m/s along each level axis.
            payload, *wind = operator.draws[row]
            vehicle = Multirotor(quad_params | {"mass": 0.033 + 0.003 * payload})
            steady = 2 * np.r_[wind, 0]
        read = {own: state[own] + noise * size * rng.standard_normal(3) for own, size in _SENSORS}
        turn = state["q"] + noise * 1e-3 * rng.standard_normal(4)
        read["q"], angle, still = turn / np.linalg.norm(turn), pace * row / 100, np.zeros(3)
        path = reach * [1 - np.cos(angle), pace * np.sin(angle), pace**2 * np.cos(angle)]
        path = np.array([[*wanted.values()], still, still]) if wanted else path
        flat = dict(zip(("x", "x_dot", "x_ddot"), path, strict=True))
        flat |= {"x_dddot": still, "x_ddddot": still, "yaw": 0, "yaw_dot": 0, "yaw_ddot": 0}
        speeds = operator.passes(row, controller.update(0, read, flat)["cmd_motor_speeds"])
        pose = np.r_[read["x"], read["v"], read["q"][:3], read["w"]]
        yield _named(_POSE, pose) | wanted | _named(_MOTORS, speeds)
        gust = 0.99 * gust + 0.05 * rng.standard_normal(3)
        state = vehicle.step(state | {"wind": steady + gust}, {"cmd_motor_speeds": speeds}, 0.01)


def _tennessee_eastman(operator: Operator) -> Iterator[Row]:
    """Ricker's controllers act twenty times in each row of 36 s. The feed's make-up drifts."""
    from tep_studio import RickerMultiLoopController, TennesseeEastmanProcess

    plant, controller = TennesseeEastmanProcess(solver_method="Euler"), RickerMultiLoopController()
    read = plant.reset(seed=float(operator.rng.integers(1, 2**31)))[0]
    controller.reset(read)
    names, valves = (plant.schema.names(own) for own in ("measurements", "manipulated_variables"))
    places, usual = [valves.index(own) for own in operator.machine.reads], controller.setpoints
    drifting = np.isin(np.arange(1, 29), (8, 11, 12)) * 0.3
    for row, wanted in operator.rows():
        moved = {own[:-3]: getattr(usual, own[:-3]) + move for own, move in wanted.items()}
        controller.setpoints = replace(usual, **moved)
        for turn in range(20):
            action = controller.compute_action(read, time=plant.time)[0]
            action[places] = outputs = operator.passes(row, action[places])
            if not turn:
                setpoints = _named(wanted, moved.values())
                yield _named(names, read) | setpoints | _named(operator.machine.reads, outputs)
            read = plant.advance(action, control_interval=5e-4, disturbances=drifting).measurements


_JOINTS, _MOTORS = ("q0", "q1", "v0", "v1"), ("m1", "m2", "m3", "m4")
_POSE = ("x", "y", "z", "vx", "vy", "vz", "qx", "qy", "qz", "p", "q", "r")
_SENSORS, _TARGET = (("x", 1e-3), ("v", 5e-3), ("w", 1e-2)), ("x_sp", "y_sp", "z_sp")
# Thrust goes with the square of a rotor's speed.
_LIFT = Question("z", _MOTORS, factor=1.05**0.5)
_PRODUCTION = ("stripper_underflow", "production_rate_sp")
_MIX = ("reactor_feed_A_concentration", "reactor_feed_C_concentration")
# Each valve's own measurement, and what it is there to hold, if that is another.
_VALVES = {
    "d_feed_valve": ("feed_D_flow",),
    "e_feed_valve": ("feed_E_flow",),
    "a_feed_valve": ("feed_A_flow",),
    "ac_feed_valve": ("feed_AC_flow",),
    "purge_valve": ("purge_flow", "reactor_pressure"),
    "separator_underflow_valve": ("separator_underflow", "separator_level"),
    "stripper_underflow_valve": ("stripper_underflow", "stripper_level"),
    "reactor_cooling_water_valve": ("reactor_temperature",),
    "separator_cooling_water_valve": ("separator_temperature",),
}
_HELD = {"reactor_level": 2, "reactor_pressure": 15, "reactor_temperature": 1}
_HELD |= {"separator_level": 5, "stripper_level": 5, "production_rate": 0.3}


def _valve_reads(valve: str, own: tuple[str, ...]) -> tuple[str, ...]:
    more = ("reactor_level",) if valve.startswith("separator_cool") else ()
    more += _PRODUCTION * ("cooling" not in valve) + _MIX * valve.startswith("a")
    setpoints = (f"{name}_sp" for name in (*own, *more) if name in _HELD)
    return tuple(dict.fromkeys((*own, *more, *setpoints)))


MACHINES = {
    "tclab": Machine(
        _heaters,
        {"SP1": (45, 10), "SP2": (37, 6)},
        200,
        {"Q1": ("T1", "SP1"), "Q2": ("T2", "SP2")},
        (Question("T1", ("Q1",), 10), Question("T2", ("Q2",), 10), Question("T1", ("SP1",), 5)),
        4000,
        300,
        80,
    ),
    "motor": Machine(
        _motor,
        {"speed_sp": (0.3, 0.2)},
        150,
        {"current_sp": ("speed", "speed_sp"), "duty": ("current", "current_sp")},
        (Question("speed", ("duty",), 0.02), Question("speed", ("speed_sp",), 0.05)),
        4000,
        200,
        80,
    ),
    "reacher": Machine(
        lambda own: _mujoco("Reacher-v5", np.kron([0.6, 0.08], np.eye(2)), own),
        {"s0": (0, 1), "s1": (0, 1)},
        60,
        {"u0": ("q0", "v0", "s0"), "u1": ("q1", "v1", "s1")},
        (Question("q0", ("u0",), 0.02), Question("q0", ("s0",), 0.2)),
        4000,
        120,
        30,
    ),
    "cartpole": Machine(
        lambda own: _mujoco("InvertedPendulum-v5", -np.array([[0.4, 4, 0.5, 0.7]]), own),
        {"s0": (0, 0.3)},
        80,
        {"u0": (*_JOINTS, "s0")},
        (Question("q1", ("u0",), 0.01), Question("q0", ("s0",), 0.1)),
        4000,
        120,
        20,
    ),
    "rotorpy": Machine(
        lambda own: _quadrotor(1, own),
        dict.fromkeys(_TARGET, (0, 0.15)),
        150,
        dict.fromkeys(_MOTORS, _POSE + _TARGET),
        (_LIFT, Question("z", ("z_sp",), 0.1)),
        4000,
        200,
        50,
    ),
    "rotorpy_smooth": Machine(
        lambda own: _quadrotor(0, own),
        {},
        1,
        dict.fromkeys(_MOTORS, _POSE),
        (_LIFT,),
        4000,
        200,
        50,
    ),
    "tep": Machine(
        _tennessee_eastman,
        {f"{name}_sp": (0, size) for name, size in _HELD.items()},
        300,
        {valve: _valve_reads(valve, own) for valve, own in _VALVES.items()},
        tuple(Question(own[-1], (valve,), 1) for valve, own in _VALVES.items()),
        4000,
        60,
        20,
    ),
}

# Short runs, for episodes whose three constants are drawn anew.
VARIED = {
    "cartpole": replace(MACHINES["cartpole"], dwell=40, start=160, horizon=40),
    "rotorpy": replace(MACHINES["rotorpy"], dwell=75, start=150, horizon=50),
    "cheetah": Machine(_cheetah, {}, 1, {f"u{k}": () for k in range(6)}, (), 0, 95, 5),
}
