"""One set of rows is held out of every part that a reported figure comes from."""

from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import elsewise
from elsewise.core.episodes import episodes_of
from elsewise.core.settings import Settings
from elsewise.core.split import FittedRows
from elsewise.fitting.holding_out import held_rows
from elsewise.observation.frames import pick_rows
from elsewise.observation.learned import sample
from tests.scenes import brief_training, film_puck
from tests.systems import chain

pytestmark = pytest.mark.slow


def held_in(model, recordings):
    seen = model.fitted.seen
    return seen.unseen(seen.known(recordings), recordings.bounds)


@given(st.lists(st.integers(30, 400), min_size=1, max_size=12))
def test_about_a_fifth_is_held_out_and_a_model_knows_those_rows_again(lengths):
    rng = np.random.default_rng(0)
    episodes = episodes_of([rng.normal(size=(n, 2)) for n in lengths], ["a", "b"])
    held = held_rows(episodes, Settings())
    assert 0.08 < held[episodes.run_lengths > 14].mean() < 0.4
    seen, turned = FittedRows.of(episodes, held), episodes.select(range(len(lengths))[::-1])
    again = np.split(seen.unseen(seen.known(turned), turned.bounds), turned.bounds[1:-1])
    np.testing.assert_array_equal(np.concatenate(again[::-1]), held)


@pytest.mark.parametrize("lengths", [[12], [20, 20], [6] * 5, [200]])
def test_keypoints_get_a_whole_run_on_either_side(lengths):
    episodes = episodes_of([np.zeros((n, 1)) for n in lengths], ["a"])
    held = held_rows(episodes, Settings(), keypoints=True)
    marks = ["".join("01"[int(x)] for x in own) for own in np.split(held, episodes.bounds[1:-1])]
    assert all(any(side * 6 in own for own in marks) for side in "01")


def test_backbone_encoder_and_decoder_learn_from_no_held_out_frame(quick_fit, tmp_path):
    film_puck(tmp_path, 10, 25)
    with (
        brief_training(8),
        mock.patch("elsewise.observation.backbones.colours.pick_rows", wraps=pick_rows) as colours,
        mock.patch("elsewise.observation.learned.decoder.pick_rows", wraps=pick_rows) as decoder,
        mock.patch.object(sample, "_components", wraps=sample._components) as encoder,
    ):
        model = quick_fit(tmp_path, controls="push", states=2)
    recordings = elsewise.read(tmp_path, controls="push")
    held = held_in(model, recordings)
    assert np.unique(recordings.episode_of(np.flatnonzero(held))).tolist() == [2, 7]
    trained, tested = (call.args[1] for call in decoder.call_args_list)
    for rows in colours.call_args.args[1], trained, encoder.call_args.args[1]:
        assert not held[rows].any()
    assert held[tested].all()


def test_coverage_is_not_measured_on_the_rows_that_sized_the_band(quick_fit):
    log = chain(rows=1000, episodes=5)
    rough = (pl.col("episode") == "run2") & (pl.int_range(pl.len()) % 1000 >= 500)
    log = log.with_columns(c=pl.col("c") + rough * np.random.default_rng(0).normal(0, 3, len(log)))
    a, _, c = quick_fit(log, controls="u,v").fitted.dynamics.held_out.states
    assert a.coverage == pytest.approx(0.9, abs=0.04) and c.coverage < 0.7


def test_fine_tuning_holds_out_only_what_the_earlier_model_never_saw(chain_model, quick_fit):
    new = chain(seed=4, episodes=2).with_columns(episode="new " + pl.col("episode"))
    both = pl.concat([chain(), new])
    recordings = elsewise.read(both, controls="u,v")
    held = held_in(quick_fit(both, init=chain_model), recordings)
    names = {recordings.ids[k] for k in recordings.episode_of(np.flatnonzero(held))}
    assert names and all(name.startswith("new") for name in names)
    again = quick_fit(chain(), init=chain_model)
    assert "none is truly held out" in " ".join(again.fitted.manifest.warnings)
