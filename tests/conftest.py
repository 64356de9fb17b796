import gc
import os
import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import settings

import elsewise
from elsewise.core.errors import ElsewiseError
from elsewise.sim.worlds import Fall, Greenhouse, Thermostat, to_frame
from elsewise.sim.worlds.camera import camera, import_mujoco
from tests.billiards import brief_keypoints, film_experiments
from tests.scenes import brief_causes, brief_search, brief_training, film_puck
from tests.systems import chain, drives

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# The fixtures that take long to fit.
_COSTLY = {"kicked": "causes", "windy": "causes", "billiards": "keypoints", "puck": "video"}
_COSTLY |= {"thermostat": "video"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker gets all of a file, and all the files that share a costly model.

    The groups that train go first, so that no worker waits for the other at the end.
    """
    groups = {i.path: _COSTLY[name] for i in items for name in i.fixturenames if name in _COSTLY}
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    every = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path not in groups, -slow[item.path] / every[item.path]))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups.get(item.path, str(item.path))))
    # Otherwise, looking for cycles among imported objects takes a twentieth of the time.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _own_feature_cache(tmp_path_factory):
    with mock.patch.dict("os.environ", ELSEWISE_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(autouse=True)
def _coarse_kernels(request):
    """Only the tests of the measure itself need all the centres of its regression."""
    whole = request.path.name == "test_state_scores.py"
    with nullcontext() if whole else mock.patch("elsewise.sim.metrics.blocks._CENTRES", 100):
        yield


@pytest.fixture(autouse=True)
def _ordinary_scheduling():
    """Run as root, the AV1 encoder leaves its caller real-time, which starves the other worker."""
    yield
    if hasattr(os, "sched_getscheduler") and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextmanager
def _closed_form_only():
    with (
        mock.patch("elsewise.dynamics.mechanisms.fitting.MechanismFit.learn"),
        mock.patch("elsewise.fitting.mechanisms.screen_edges", lambda evidence, *_: evidence),
        mock.patch("elsewise.queries.assessment._WINDOWS", 60),
        brief_search(),
    ):
        yield


@pytest.fixture
def closed_form_only():
    with _closed_form_only():
        yield


@pytest.fixture(scope="session")
def quick_fit():
    """`elsewise.fit` without gradient training or warnings."""

    def fit(*data, **options):
        with _closed_form_only(), warnings.catch_warnings(action="ignore"):
            return elsewise.fit(*data, **options)

    return fit


@pytest.fixture(scope="session")
def chain_model(quick_fit):
    return quick_fit(chain(), controls="u,v")


@pytest.fixture(scope="session")
def greenhouse(quick_fit):
    world = Greenhouse(0)
    frame = to_frame(world.simulate().values, world.variables)
    return world, quick_fit(frame, controls=world.controls)


@pytest.fixture(scope="session")
def thermostat(quick_fit):
    world = Thermostat(0)
    frame = to_frame(world.simulate(6).values, world.variables)
    return frame, quick_fit(frame, controls=world.controls)


@pytest.fixture(scope="session")
def puck(quick_fit, tmp_path_factory):
    """A model of a filmed puck, its folder, and held-out videos with their true states."""
    root = tmp_path_factory.mktemp("puck")
    fitted = film_puck(root / "train")
    with brief_training(pictures=True):
        model = quick_fit(root / "train", controls="push", perception="video", out=root / "model")
    states = film_puck(root / "test", episodes=5, seed=1)
    return SimpleNamespace(model=model, root=root, test=root / "test", states=states, fitted=fitted)


@pytest.fixture(scope="session")
def billiards(quick_fit, tmp_path_factory):
    """A model of keypoints, its folder, and held-out experiments with their true runs."""
    root = tmp_path_factory.mktemp("billiards")
    film_experiments(root / "train", 80)
    with brief_keypoints():
        model = quick_fit(root / "train", out=root / "model")
    truth = film_experiments(root / "test", 24, seed=1)
    return SimpleNamespace(model=model, root=root, test=root / "test", truth=truth)


@pytest.fixture(scope="session")
def kicked(quick_fit):
    """A model of two hidden parameters, which was offered three."""
    with brief_causes(450):
        return quick_fit(drives().frame, controls="u", parameters=3)


@pytest.fixture(scope="session")
def windy(quick_fit):
    with brief_causes(340):
        return quick_fit(drives(windy=True).frame, controls="u", parameters=1, context=1)


@pytest.fixture(scope="session")
def mujoco():
    try:
        return import_mujoco()
    except ElsewiseError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def opengl(mujoco):
    try:
        with camera(Fall().model):
            pass
    except ElsewiseError as error:
        pytest.skip(f"needs the system package libosmesa6. {error}")
