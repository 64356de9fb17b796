import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load, save

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import under
from elsewise.observation.frames import pick_rows, read_frames
from elsewise.observation.learned.decoder import FrameDecoder, fit_decoder
from elsewise.storage.arrays import pack
from elsewise.training.loop import Trainer
from tests.observation.clips import ball, filmed, noise

pytestmark = pytest.mark.slow


def test_a_small_ball_is_painted_sharply_in_its_place(monkeypatch):
    monkeypatch.setattr("elsewise.observation.learned.decoder.STEPS", 260)
    places = np.random.default_rng(0).uniform(0.15, 0.85, (240, 2))
    episodes = filmed(*(ball(part, 96, radius=0.04) for part in np.split(places, 6)))
    states = np.column_stack([1000 * places @ [[1, 1], [-1, 2]], np.ones(240)])
    states[::40] = np.nan
    decoder = fit_decoder(states, episodes, Trainer(), np.arange(240) >= 200)
    assert decoder.size == (96, 96) and decoder.psnr > decoder.mean_frame_psnr + 6
    assert decoder.explained > 0.9

    stored = save(pack(decoder=decoder))
    frames = FrameDecoder(**under("decoder.", load(stored))).decode(states[201:])
    assert len(stored) < 1e6 and np.array_equal(frames, decoder.decode(states[201:]))
    for frame, place in zip(frames, places[201:], strict=True):
        red = np.argwhere(frame[..., 0].astype(int) - frame[..., 1] > 100)
        assert len(red) == pytest.approx(np.pi * (0.04 * 96) ** 2, rel=0.4)
        assert red.mean(axis=0)[::-1] + 0.5 == pytest.approx(96 * place, abs=1.5)


def test_states_that_do_not_place_the_ball_explain_none_of_the_motion(monkeypatch):
    monkeypatch.setattr("elsewise.observation.learned.decoder.STEPS", 60)
    places, states = np.random.default_rng(0).uniform(0.15, 0.85, (2, 120, 2))
    decoder = fit_decoder(states, filmed(ball(places)), Trainer(), np.arange(120) >= 90)
    assert decoder.explained < 0.1


def test_a_still_scene_is_painted_as_it_is_whatever_the_state(monkeypatch):
    monkeypatch.setattr("elsewise.observation.learned.decoder.STEPS", 30)
    clip = ball(np.full((3, 2), 0.5), 96)
    decoder = fit_decoder(np.arange(3.0)[:, None], filmed(clip), Trainer(), np.zeros(3, bool))
    assert np.isnan(decoder.psnr)
    assert np.abs(decoder.decode(np.array([[np.nan], [0], [2]])) - 1.0 * clip.pictures).mean() < 2


def test_states_that_are_all_empty_are_refused():
    with pytest.raises(ElsewiseError, match="No frame with known states"):
        fit_decoder(np.full((3, 1), np.nan), filmed(noise(3)), Trainer(), np.zeros(3, bool))


@settings(max_examples=20)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(1, 20))
def test_a_sample_is_bounded_and_has_the_frames_of_its_rows(lengths, most):
    clips = [noise(length, seed=seed) for seed, length in enumerate(lengths)]
    episodes, rng = filmed(*clips), np.random.default_rng(0)
    allowed = rng.random(sum(lengths)) < 0.7
    rows = pick_rows(episodes, allowed, most, rng)
    assert allowed[rows].all() and len(rows) == min(most, allowed.sum())
    frames = read_frames(episodes, rows, (8, 8), lambda *_: None)
    assert np.array_equal(frames, np.concatenate([clip.pictures for clip in clips])[rows])
