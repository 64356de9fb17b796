"""Two real processes on loopback do what one does."""

import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
import torch

import elsewise
from benchmarks.suites.teams import torchrun
from elsewise.training.process_group import ProcessGroup
from tests.scenes import film_puck, without_sensors
from tests.systems import chain, hidden_tank

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def start(folder, *commands):
    line, env = torchrun(2, "tests.member", folder, *commands)
    return subprocess.Popen(line, env=env, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def finish(job):
    printed = job.communicate(timeout=600)[0]
    assert job.returncode == 0
    return printed


def doings(folder, rank, kind):
    lines = (folder / f"rank{rank}.log").read_text().splitlines()
    return [line.partition(" ")[2] for line in lines if line.startswith(kind)]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A folder in which a team was killed in its last fit, and then started again."""
    folder = tmp_path_factory.mktemp("team")
    chain(rows=700).write_csv(folder / "log.csv")
    hidden_tank().write_csv(folder / "short.csv")
    film_puck(folder / "clips", 6, 25)
    fit = "fit short.csv --controls u --out"
    (folder / "bait").touch()
    first = start(
        folder,
        "fit log.csv --controls u,v --graph-only --out graph",
        "simulate mixture --episodes 5 --steps 30 --out mixture",
        "simulate point-wind --episodes 5 --steps 10 --out point",
        "fit clips --controls push --states 2 --backbone pixels --graph-only --out video",
        f"{fit} unbroken",
        f"{fit} broken",
    )
    printed = first.communicate(timeout=600)[0]
    assert first.returncode and (folder / "broken/checkpoint.safetensors").exists()
    assert not (folder / "broken/model.json").exists()
    finish(start(folder, f"{fit} broken"))
    (folder / "printed").write_text(printed)
    return folder


@without_sensors()
def test_the_graph_equals_one_process(shared):
    alone = elsewise.fit(shared / "log.csv", controls="u,v", graph_only=True).graph(all=True).table
    together = elsewise.load(shared / "graph").graph(all=True).table
    numbers = ["score", "strength", "p_value"]
    assert together.drop(numbers).equals(alone.drop(numbers)) and alone["selected"].sum() == 6
    np.testing.assert_allclose(together[numbers], alone[numbers], rtol=1e-4, atol=1e-6)


def test_only_the_first_writes_a_model_and_prints(shared):
    assert {Path(path).parent.name for path in doings(shared, 0, "wrote")} >= {"graph", "broken"}
    assert not [path for path in doings(shared, 1, "wrote") if "cache" not in Path(path).parts]
    assert (shared / "printed").read_text().count("3 edges") == 1


def test_each_member_decodes_its_own_clips(shared):
    first, second = (doings(shared, rank, "computed") for rank in (0, 1))
    assert len(first) == len(second) == 3 and not set(first) & set(second)


def test_the_same_command_resumes_after_a_kill(shared):
    steps = doings(shared, 0, "resumed")
    assert steps and all(int(step) > 0 for step in steps)
    models = (elsewise.load(shared / name) for name in ("unbroken", "broken"))
    one, other = (model.forecast(shared / "short.csv", 8).table for model in models)
    assert one.equals(other) and not (shared / "broken/checkpoint.safetensors").exists()


@pytest.mark.parametrize(("world", "steps"), [("mixture", 30), ("point-wind", 10)])
def test_a_shared_simulation_equals_one_process(shared, tmp_path, world, steps):
    elsewise.simulate(world, episodes=5, steps=steps, out=tmp_path)
    tables = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.csv")]
    assert len(tables) > 1
    for table in tables:
        assert pl.read_csv(tmp_path / table).equals(
            pl.read_csv(shared / world.split("-")[0] / table)
        )


@pytest.mark.parametrize(("size", "least"), [(1, 1), (3, 1), (4, 5), (40, 1)])
def test_the_parts_of_a_batch_cover_it(size, least):
    parts = [ProcessGroup(rank, size).of_batch(list(range(12)), least) for rank in range(size)]
    assert set().union(*parts) == set(range(12)) and min(map(len, parts)) >= least


def test_the_log_of_a_mean_has_the_whole_batchs_gradient():
    errors = torch.tensor([0.1, 3.0], requires_grad=True)
    with mock.patch.object(ProcessGroup, "total", lambda team, own: errors.detach().sum()):
        losses = torch.stack([ProcessGroup(rank, 2).log_of_mean(errors[rank]) for rank in (0, 1)])
    shared, whole = (
        torch.autograd.grad(x, errors)[0] for x in (losses.mean(), errors.mean().log())
    )
    torch.testing.assert_close(shared, whole)
