"""A trotting robot that follows commands, filmed from a boom on its back."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from elsewise.sim.worlds import quadruped
from elsewise.sim.worlds.hidden import HiddenWorld, Take
from elsewise.sim.worlds.quadruped import Quadruped
from elsewise.sim.worlds.truth import Response
from elsewise.sim.worlds.world import Edge

BURN_IN = 10
# In metres and radians a second.
FASTEST = np.array([0.25, 0.2, 0.3])
# The standard deviations of the pushes at scale 1, in newtons and newton metres.
PUSHES = np.array([2.5, 2.5, 3.5, 0.42, 0.5, 0.5])
# The standardised effect on the next row that makes an edge.
THRESHOLD = 0.1
PROBED_EPISODES, PROBED_STEPS = 12, 20
# A command, its level, and the state that should answer.
COMPARISONS = tuple(
    (command, sign * level, state)
    for command, level, state in (("forward", 0.2, "vx"), ("sideways", 0.15, "vy"))
    for sign in (1, -1)
)
COMPARED_EPISODES, COMPARED_START, COMPARED_STEPS = 40, 20, 25

Commands = Float[np.ndarray, "time 3"]
Pushes = Float[np.ndarray, "time 6"]


class Walker(HiddenWorld):
    """The states are the trunk's velocities in its own frame: x ahead, y to the left, z up."""

    name = "walker"
    default_episodes = 300
    default_steps = 60
    # After that the robot could reach the end of the floor.
    most_steps = 1500
    rate = quadruped.RATE
    states = ("vx", "vy", "vz", "wx", "wy", "wz")
    controls = ("forward", "sideways", "yaw")

    def __init__(self, system_seed: int = 0) -> None:
        super().__init__(system_seed)
        self.scales = self.noise_scales(len(PUSHES))
        self.model = quadruped.build(np.random.default_rng(system_seed))

    def play(self, rng: np.random.Generator, condition: int, steps: int) -> Take:
        robot, commands, pushes = self._prepare(rng, condition, steps)
        states, poses = [], []
        for command, push in zip(commands, pushes, strict=True):
            states.append(robot.velocity)
            poses.append(robot.data.qpos.copy())
            robot.step(command, push)
        logged = dict(zip(self.controls, commands.T, strict=True))
        return Take(np.array(states), logged, np.array(poses))

    def graph(self) -> tuple[Edge, ...]:
        variables = self.states + self.controls
        return tuple(
            Edge(variables[cause], self.states[effect], 1)
            for cause, effect in np.argwhere(self.effects() > THRESHOLD)
        )

    def effects(self) -> Float[np.ndarray, "variable state"]:
        """Return how far a change of one standard deviation moves the next row, in its own.

        Each is a root mean square over pairs of rollouts that differ in that change alone.
        """
        probes = list(self._moments())
        spread = np.std([[*robot.velocity, *command] for robot, command, _ in probes], axis=0)
        states, effects = len(self.states), []
        for robot, command, push in probes:
            outcomes = []
            for change in (0 * spread, *np.diag(spread)):
                twin = robot.twin()
                twin.kick(change[:states])
                outcomes.append(twin.step(command + change[states:], push))
            effects.append(np.subtract(outcomes[1:], outcomes[0]))
        return np.sqrt(np.mean(np.square(effects), axis=0)) / spread[:states]

    def responses(self, episodes: int, steps: int, seed: int) -> tuple[Response, ...]:
        if steps < COMPARED_START + COMPARED_STEPS:
            return ()
        orders: list[quadruped.Pace] = [np.zeros(len(self.controls))]
        orders += [np.where(np.equal(self.controls, name), at, 0) for name, at, _ in COMPARISONS]
        rollouts = []
        for episode in range(min(episodes, COMPARED_EPISODES)):
            robot, commands, pushes = self._prepare(*self.setting(seed, episode), steps)
            for row in range(COMPARED_START):
                robot.step(commands[row], pushes[row])
            later = pushes[COMPARED_START : COMPARED_START + COMPARED_STEPS - 1]
            twins = [(robot.twin(), order) for order in orders]
            rollouts.append(
                [
                    [twin.velocity, *(twin.step(order, push) for push in later)]
                    for twin, order in twins
                ]
            )
        still, *moved = np.swapaxes(rollouts, 0, 1)
        rest, *asked = (
            tuple(f"{name}={level:g}" for name, level in zip(self.controls, order, strict=True))
            for order in orders
        )
        return tuple(
            Response(do, rest, COMPARED_START, COMPARED_STEPS, state, rollout - still)
            for do, (_, _, state), rollout in zip(asked, COMPARISONS, moved, strict=True)
        )

    def _prepare(
        self, rng: np.random.Generator, condition: int, steps: int
    ) -> tuple[Quadruped, Commands, Pushes]:
        """Return the robot at row 0, and what takes it from each row to the next."""
        rows = BURN_IN + steps
        robot = Quadruped(self.model, rng)
        commands = np.stack([_levels(rng, rows) for _ in self.controls], axis=1) * FASTEST
        pushes = rng.uniform(-(3**0.5), 3**0.5, (rows, len(PUSHES)))
        pushes *= PUSHES * self.scales[condition]
        for row in range(BURN_IN):
            robot.step(commands[row], pushes[row])
        return robot, commands[BURN_IN:], pushes[BURN_IN:]

    def _moments(self) -> Iterator[tuple[Quadruped, np.ndarray, np.ndarray]]:
        """Yield the robot, command and push at rows of ordinary episodes."""
        for episode in range(PROBED_EPISODES):
            robot, commands, pushes = self._prepare(*self.setting(0, episode), PROBED_STEPS)
            for command, push in zip(commands, pushes, strict=True):
                yield robot.twin(), command, push
                robot.step(command, push)


def _levels(rng: np.random.Generator, rows: int) -> Float[np.ndarray, " time"]:
    """Hold levels from -1 to 1, a fifth of them zero, for 5 to 15 rows each."""
    count = rows // 5 + 4
    levels = np.where(rng.random(count) < 0.2, 0, rng.uniform(-1, 1, count))
    return np.repeat(levels, rng.integers(5, 16, count))[rng.integers(15) :][:rows]
