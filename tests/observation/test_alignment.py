import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import elsewise
from elsewise.core.episodes import episodes_of
from elsewise.observation.learned.channels import Channels
from elsewise.observation.learned.conditions import conditions_of
from elsewise.observation.learned.sample import draw_sample
from elsewise.observation.learned.straightening import between, nll, run_bend
from elsewise.observation.learned.unmixing import unmix


def sample_of(runs):
    episodes = episodes_of(runs, [f"c{k}" for k in range(runs[0].shape[1])])
    channels = Channels(episodes.values)
    return draw_sample(channels, episodes, channels.complete, (), False, 0, torch.device("cpu"))


@settings(max_examples=15)
@given(st.lists(st.integers(1, 90), min_size=1, max_size=8), st.integers(0, 99))
def test_windows_cross_no_end_or_hole_and_held_out_rows_are_not_trained_on(lengths, hole):
    # A channel that counts rows and jumps between episodes shows what a window crossed.
    runs = [np.arange(n)[:, None] + 200.0 * k for k, n in enumerate([150, *lengths])]
    runs[0][hole] = np.nan
    sample = sample_of(runs)
    counter = (sample.inputs / sample.basis + sample.centre)[:, 0]
    for windows in sample.training, sample.validation:
        assert torch.allclose(counter[windows].diff(), torch.tensor(1.0), atol=0.01)
    assert not np.intersect1d(sample.training, sample.validation).size


def test_a_long_recording_is_sampled_from_start_to_end():
    sample = sample_of([np.arange(200_000.0)[:, None]])
    counter = sample.inputs / sample.basis + sample.centre
    assert len(counter) == 30_000
    assert counter.min() < 2000
    assert counter.max() > 198_000


@pytest.mark.parametrize(("offset", "episodes"), [(1, 1), (30, 5)])
def test_episodes_are_pooled_unless_offsets_outweigh_their_motion(offset, episodes):
    rng = np.random.default_rng(0)
    sample = sample_of([rng.normal(size=(60, 2)) + offset * rng.normal(size=2) for _ in range(5)])
    assert len(sample.pooled().episode.unique()) == episodes
    rows = torch.arange(300)
    assert sample.episode[sample.companions(rows, rng)].equal(sample.episode)


def test_surprise_is_students_density():
    noise, model = torch.randn(50, 2).double(), {"shift": torch.zeros(1, 2).double()}
    model |= {"stretch": model["shift"], "size": torch.tensor([[0.3, -1.0]]).double()}
    model["tails"] = torch.tensor([[2.0, 9.0]]).double().log()
    expected = -stats.t.logpdf(noise, [3, 10], scale=np.exp([0.3, -1])).sum(axis=1).mean()
    found = nll(noise, torch.zeros(50, 1).double(), model, 50) + np.log(np.pi)
    assert found.item() == pytest.approx(expected)


def test_sparse_dynamics_alone_unmix_gaussian_sources():
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(6000, 3))
    for row in range(1, len(sources)):
        sources[row] += [0.9, 0.5, -0.2] * sources[row - 1]
    sample = sample_of([sources @ rng.normal(size=(3, 3))])
    found = sample.inputs @ unmix(sample.inputs, sample, 1, rng)
    assert np.abs(np.corrcoef(sources.T, found.T)[:3, 3:]).max(axis=1).min() > 0.99


def test_linear_changes_fold_into_a_bend():
    before, after, values = torch.randn(3, 3), torch.randn(3, 3), torch.randn(9, 3)
    bend = {"mix": torch.randn(3, 3), "bend_in": torch.randn(4, 5), "bend_out": torch.randn(5, 3)}
    folded = run_bend(between(before, bend, after), values)
    assert torch.allclose(folded, run_bend(bend, values @ before) @ after, atol=1e-4)


def test_labels_numbered_or_named_are_the_same_conditions_and_values_are_graded():
    rng = np.random.default_rng(0)
    label = np.repeat(np.arange(10), 40)
    table = pl.DataFrame({"x": rng.normal(size=400), "number": label, "value": rng.random(400)})
    table = table.with_columns(text=pl.format("mode {}", "number"))

    def described(name):
        episodes = elsewise.read(table["x", name], auxiliary=name)
        return conditions_of(episodes, np.arange(400), (), False)

    assert np.array_equal(described("number").design, described("text").design)
    assert np.array_equal(described("number").classes, label)
    design, value = described("value").design, table["value"].to_numpy()
    assert np.linalg.lstsq(np.c_[design, np.ones(400)], value)[0] @ np.c_[
        design, np.ones(400)
    ].T == pytest.approx(value, abs=1e-4)
