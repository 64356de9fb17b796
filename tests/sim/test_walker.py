import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from elsewise.sim.worlds import Walker
from elsewise.sim.worlds.camera import camera
from elsewise.sim.worlds.quadruped import PLANAR, Quadruped


@pytest.fixture(scope="module")
def world(mujoco):
    return Walker()


@pytest.fixture(scope="module")
def takes(world):
    return [world.play(*world.setting(0, episode), 60) for episode in range(12)]


def walk(robot, command, steps=30):
    return np.array([robot.step(np.array(command), np.zeros(6)) for _ in range(steps)])


@pytest.mark.parametrize("command", [(0, 0, 0), (0.2, 0, 0), (0, -0.15, 0), (-0.1, 0.1, 0.3)])
def test_the_robot_keeps_near_the_commanded_pace(world, command):
    velocities = walk(Quadruped(world.model, np.random.default_rng(0)), command)
    assert velocities[-10:, PLANAR].mean(axis=0) == pytest.approx(command, rel=0.4, abs=0.02)


def test_without_friction_the_gait_goes_nowhere(mujoco):
    model = Walker().model
    model.geom_condim[:] = 1
    velocities = walk(Quadruped(model, np.random.default_rng(0)), (0.2, 0, 0))
    assert np.abs(velocities[-10:, 0].mean()) < 0.01


def test_the_states_are_the_trunks_motion_in_its_own_frame_and_it_stays_up(world, takes):
    for take in takes:
        attitude = Rotation.from_quat(take.poses[:, [4, 5, 6, 3]])
        shift = attitude[1:].inv().apply(np.diff(take.poses[:, :3], axis=0))
        turn = (attitude[:-1].inv() * attitude[1:]).as_rotvec()
        assert take.states[1:, :3] == pytest.approx(shift * world.rate, abs=0.015)
        assert take.states[1:, 3:] == pytest.approx(turn * world.rate, abs=1e-6)
        assert take.poses[:, 2].min() > 0.12
        assert attitude.apply([0, 0, 1])[:, 2].min() > np.cos(0.25)


def test_commands_are_held_and_cover_zero_and_both_signs(world, takes):
    for name in world.controls:
        levels = np.array([take.logged[name] for take in takes])
        assert set(np.sign(levels).ravel()) == {-1, 0, 1}
        for series in levels:
            assert np.diff(np.flatnonzero(np.diff(series))).min() >= 5


def test_a_command_first_moves_the_next_row(takes):
    changes = np.array([np.diff(take.logged["forward"]) for take in takes])
    accelerations = np.array([np.diff(take.states[:, 0]) for take in takes])
    assert abs(np.corrcoef(changes.ravel(), accelerations.ravel())[0, 1]) < 0.12
    assert np.corrcoef(changes[:, :-1].ravel(), accelerations[:, 1:].ravel())[0, 1] > 0.2


def test_twins_stay_matched_and_leave_each_other_alone(world):
    robot = Quadruped(world.model, np.random.default_rng(1))
    walk(robot, (0.1, 0, 0.1), 5)
    twin, kicked = robot.twin(), robot.twin()
    kicked.kick(np.array([0, 0.1, 0, 0, 0, 0]))
    veering, straight = walk(kicked, (0, 0, 0), 3), walk(twin, (0, 0, 0), 3)
    assert np.array_equal(straight, walk(robot, (0, 0, 0), 3))
    assert (veering - straight)[0, :3] == pytest.approx([0, 0.08, 0], abs=0.02)


def test_the_floor_moves_down_the_picture_as_the_robot_walks_ahead(opengl, world):
    robot, poses = Quadruped(world.model, np.random.default_rng(0)), []
    for steps in (20, 1):
        walk(robot, (0.25, 0, 0), steps)
        poses.append(robot.data.qpos.copy())
    with camera(world.model) as film:
        before, after = (frame[..., 1].astype(float) for frame in film(poses))
    errors = {
        (down, right): np.abs(np.roll(before, (down, right), (0, 1)) - after)[85:115, 50:78].mean()
        for down in range(-5, 6)
        for right in range(-5, 6)
    }
    down, right = min(errors, key=errors.get)
    assert 2 <= down <= 4 and right == 0
