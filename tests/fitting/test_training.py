"""Seeds, the time cap, resuming and fine-tuning."""

from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
import torch

import elsewise
from elsewise import ElsewiseError
from elsewise.fitting.run import fingerprint
from elsewise.storage.codecs import decode, encode
from tests.scenes import shortened, without_sensors
from tests.systems import chain, effect, hidden_tank

pytestmark = pytest.mark.slow

DATA = hidden_tank()


@contextmanager
def interrupted_at(stage):
    def progress(name, done, total):
        if name == stage and done > total / 4:
            raise KeyboardInterrupt

    with (
        mock.patch("elsewise.fitting.run.progress_bar") as bar,
        mock.patch("elsewise.training.loop._SAVE_SECONDS", 0),
        pytest.raises(KeyboardInterrupt),
    ):
        bar.return_value.__enter__.return_value = progress
        bar.return_value.__exit__.return_value = False
        yield


@shortened(0.4)
@without_sensors()
def test_a_resumed_fit_equals_an_unbroken_one(tmp_path):
    unbroken = elsewise.fit(DATA, controls="u", seed=3)
    assert "training on free runs" in repr(unbroken)
    with interrupted_at("free runs"):
        elsewise.fit(DATA, controls="u", seed=3, out=tmp_path)
    with pytest.raises(ElsewiseError, match="`resume=True`"):
        elsewise.load(tmp_path)
    with pytest.raises(ElsewiseError, match="other data or settings"):
        elsewise.fit(DATA, controls="u", seed=4, out=tmp_path, resume=True)
    steps = []
    with mock.patch("elsewise.fitting.run.progress_bar") as bar:
        bar.return_value.__enter__.return_value = lambda *report: steps.append(report)
        resumed = elsewise.fit(DATA, controls="u", seed=3, out=tmp_path, resume=True)
    assert next(done / total for name, done, total in steps if name == "free runs") > 0.25
    assert resumed.forecast(DATA, 8).table.equals(unbroken.forecast(DATA, 8).table)
    assert not (tmp_path / "checkpoint.safetensors").exists()


@without_sensors()
def test_the_cap_returns_a_working_model_that_can_be_resumed(tmp_path):
    with pytest.warns(elsewise.ElsewiseWarning, match="`minutes` cap"):
        model = elsewise.fit(DATA, controls="u", minutes=1e-6, out=tmp_path)
    assert np.isfinite(model.forecast(DATA, 8)["mean"].to_numpy()).all()
    elsewise.fit(DATA, controls="u", minutes=1e-6, out=tmp_path, resume=True)


@shortened(0.15)
def test_fine_tuning_follows_a_changed_mechanism(chain_model):
    changed = chain(seed=2, gain=0.4, rows=120)
    tuned = elsewise.fit(changed, init=chain_model, controls="u,v")
    moved = effect(tuned.whatif(changed, 30, steps=3, do="a+=1", episode="run0"), "b")
    assert moved[2] == pytest.approx(0.4, abs=0.05)
    with pytest.raises(ElsewiseError, match="Drop `lags`"):
        elsewise.fit(changed, init=chain_model, lags=3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@without_sensors()
def test_a_model_trained_on_a_gpu_answers_on_the_processor(tmp_path):
    elsewise.fit(DATA, controls="u", device="cuda", out=tmp_path)
    check = elsewise.load(tmp_path).check(DATA)
    assert check["error"][0] < check["baseline_error"][0] / 2


def test_fine_tuning_a_closed_loop_model_keeps_both_of_its_fits():
    stored = Path(__file__).parents[1] / "model/stored/format-1"
    log = DATA.head(200).with_columns(angle=pl.lit(0.5))
    tuned = elsewise.fit(log, init=stored)
    assert "training on free runs" in repr(tuned) and tuned.fitted.system().single_step is not None
    assert tuned.whatif(log, 15, do="u+=1").confounded


def test_a_loaded_model_has_one_fingerprint_whatever_the_order_of_its_arrays(chain_model):
    turned = decode(chain_model.fitted.manifest, dict(reversed(encode(chain_model.fitted).items())))
    episodes = elsewise.read(DATA)
    assert fingerprint("", episodes, turned) == fingerprint("", episodes, chain_model.fitted)


def test_a_wrong_device_is_refused_even_where_nothing_trains():
    with pytest.raises(ElsewiseError, match="`device='tpu'`"):
        elsewise.fit(DATA, graph_only=True, device="tpu")
