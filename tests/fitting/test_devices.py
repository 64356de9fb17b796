"""Each kind of fit trains on a second device, and gives a model that answers on the processor."""

from unittest import mock

import numpy as np
import pytest
import torch

import elsewise
from elsewise.core.settings import Settings, StateSettings
from elsewise.fitting.run import training_device
from elsewise.fitting.source import Source
from elsewise.training.devices import choose_device
from tests import shapes
from tests.acting import brief_planner, run_tank, tank
from tests.billiards import brief_keypoints, film_experiments
from tests.model.copies import STORED
from tests.pretend_gpu import DEVICE, pretend_gpu
from tests.scenes import film_puck, shortened, without_sensors
from tests.systems import chain

pytestmark = pytest.mark.slow


def test_the_pretended_device_refuses_what_a_gpu_would():
    with pretend_gpu(doubles=False):
        away = torch.ones(3).to(DEVICE)
        assert (2 * away).sum().item() == 6
        for wrong in (lambda: away + torch.ones(3), away.numpy, away.double):
            with pytest.raises((AssertionError, RuntimeError, TypeError)):
                wrong()


@pytest.mark.parametrize(
    ("cuda", "name", "light", "heavy"),
    [
        (1, "auto", "cpu", "cuda"),
        (1, "cuda", "cuda", "cuda"),
        (0, "auto", "cpu", "mps"),
    ],
)
def test_auto_gives_the_gpu_the_heavy_work(cuda, name, light, heavy):
    with (
        mock.patch("torch.cuda.device_count", return_value=cuda),
        mock.patch("torch.backends.mps.is_available", return_value=not cuda),
    ):
        assert [choose_device(name, work, not work).type for work in (False, True)] == [
            light,
            heavy,
        ]


@pytest.fixture
def gpus():
    with (
        mock.patch("torch.cuda.device_count", return_value=1),
        mock.patch("torch.backends.mps.is_available", return_value=True),
    ):
        yield


@pytest.mark.parametrize(
    ("device", "options", "message"),
    [
        ("mps", {}, "'mps'` has no double precision"),
        ("mps", {"states": 2}, "'mps'` has no double precision"),
        ("cuda", {"graph_only": True}, "'cuda'` would have nothing to do"),
        ("cuda", {"graph_only": True, "context": 1}, "'cuda'` would have nothing to do"),
    ],
)
def test_a_named_device_that_would_stay_idle_is_refused(gpus, device, options, message):
    with pytest.raises(elsewise.ElsewiseError, match=message):
        elsewise.fit(chain(), device=device, **options)


def test_a_fit_says_what_stays_on_the_processor(gpus):
    plain, network = StateSettings(), StateSettings(backbone="dinov2")
    with pytest.warns(elsewise.ElsewiseWarning, match="'mps'` runs the backbone"):
        assert training_device("mps", Settings(), Source("video", network), None) == "cpu"
    with pytest.warns(elsewise.ElsewiseWarning, match="Hidden causes train on the processor"):
        assert training_device("cuda", Settings(context=1), Source("none", plain), None) == "cuda"


@pytest.mark.parametrize("large", [False, True])
def test_a_planner_takes_the_named_device_or_refuses_it(gpus, large):
    with pytest.raises(elsewise.ElsewiseError, match="'mps'` has no double precision"):
        elsewise.planner.fit("absent.csv", large=large, device="mps")
    with (
        mock.patch(
            "elsewise.control.diffusion.policy.learn_policy", side_effect=KeyboardInterrupt
        ) as learn,
        pytest.raises(KeyboardInterrupt),
    ):
        elsewise.planner.fit(tank(10), controls="push", context=0, large=large, device="mps")
    assert learn.call_args.args[-1].device.type == "mps"


@pytest.mark.parametrize(("fit", "flag"), [(elsewise.fit, "init"), (elsewise.planner.fit, "world")])
def test_an_earlier_models_backbone_runs_on_the_named_device(fit, flag):
    home = "elsewise.observation.learned.observation.restore_backbone"
    with (
        mock.patch(home, side_effect=KeyboardInterrupt) as restore,
        pytest.raises(KeyboardInterrupt),
    ):
        fit(np.zeros((9, 20, 24, 3), np.uint8), device="cpu", **{flag: STORED / "format-2-video"})
    assert restore.call_args.args[-1] == "cpu"


@shortened(0.005)
def test_a_fit_that_trains_nothing_says_that_its_device_was_idle():
    with pretend_gpu(), pytest.warns(elsewise.ElsewiseWarning, match="nothing to do"):
        elsewise.fit(chain(), controls="u,v", device="cuda")


@shortened(0.005)
@without_sensors()
def test_mechanisms():
    with pretend_gpu() as operations:
        model = elsewise.fit(chain(episodes=20, rows=24), controls="u,v", device="cuda")
    assert operations.count and model.forecast(chain(), 20, steps=3)["mean"].is_finite().all()


@shortened(0.003)
def test_states_from_video(tmp_path, closed_form_only):
    film_puck(tmp_path, 8, 25)
    with pretend_gpu() as operations:
        model = elsewise.fit(tmp_path, controls="push", states=2, device="cuda")
    assert operations.count and model.encode(tmp_path)["state_0"].is_finite().all()


def test_keypoints_need_no_doubles(tmp_path):
    film_experiments(tmp_path, 5)
    brief = brief_keypoints(picture_steps=2, motion_steps=(1, 1, 1))
    with brief, pretend_gpu(doubles=False) as operations:
        model = elsewise.fit(tmp_path)
    assert operations.count and model.parameters(tmp_path)["parameter_0"].is_finite().all()


@pytest.mark.parametrize("context", [4, 0])
def test_a_large_planner_needs_doubles_only_for_its_context(context):
    with pretend_gpu(doubles=context > 0) as operations, shortened(0.01):
        planner = brief_planner(tank(10), controls="push", reward="gain", context=context)
    assert operations.count and np.isfinite(run_tank(planner, [0, 0], 100)).all()


@shortened(0.01)
def test_actions_need_no_doubles(tmp_path):
    shapes.photograph(tmp_path, 30)
    with pretend_gpu(doubles=False) as operations:
        model = elsewise.actions.fit(tmp_path, **shapes.SMALL)
    assert operations.count and len(model.predict(tmp_path)) == 30
