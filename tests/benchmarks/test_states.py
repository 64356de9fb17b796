from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import elsewise
from benchmarks import clips, tables, workshop
from benchmarks.__main__ import _batches, run
from benchmarks.fingerprint import REPOSITORY
from benchmarks.methods import variational
from benchmarks.outcomes import Cache
from benchmarks.problems import Observed, flat
from benchmarks.suites import SUITES, attempts, real
from benchmarks.suites.suite import Bench, Job
from elsewise.sim import metrics

pytestmark = pytest.mark.slow


def test_shared_work_is_done_once_and_again_after_a_failure(tmp_path):
    path, made = tmp_path / "thing", []

    def fail(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workshop.once(path, fail)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(8):
            pool.submit(workshop.once, path, lambda path: made.append(path.write_text("whole")))
    assert (len(made), path.read_text()) == (1, "whole")


def test_elsewise_gets_three_seeds_and_each_choice_its_own_families(tmp_path):
    def jobs(suite, method, seeds=None):
        batches = _batches(suite, [method], SUITES[suite].families, seeds, tmp_path)
        return [(job.family, job.seed) for batch in batches for job in batch]

    assert jobs("states", "elsewise")[:4] == [("mixture", k) for k in range(3)] + [("fall", 0)]
    assert [len(jobs("states", "pca", seeds)) for seeds in (None, 5)] == [4, 20]
    assert jobs("choices", "ddpm") == [("fall_tiny", 0)]
    assert tables.render("choices", Cache(tmp_path), tmp_path).count("| dinov2 |") == 1


def test_every_suite_has_its_place_in_the_docs():
    for name, suite in SUITES.items():
        assert f"<!-- begin {name} -->" in (REPOSITORY / suite.page).read_text(encoding="utf-8")


def test_paper_scale_is_refused_where_it_would_do_nothing(tmp_path):
    with pytest.raises(elsewise.ElsewiseError, match="states alone"):
        run("graphs", paper_scale=True, results=tmp_path)


def test_a_peer_is_scored_on_new_episodes_of_the_same_system(tmp_path, monkeypatch):
    monkeypatch.setitem(attempts.FAMILIES, "mixture", attempts.Family("mixture", (20, 4)))
    suite, job = SUITES["states"], Job("states", "fastica", "mixture", "0", 0)
    (scores,) = suite.measure(suite.methods["fastica"].entry, job, Bench(tmp_path, tmp_path))
    assert scores["mcc"] > 0.8
    assert scores["graph_f1_given_parent_count"] > 0.8
    (folder,) = tmp_path.glob("worlds/*/")
    training, test = workshop.observations(folder, flow=False)
    assert not np.isin(test.inputs, training.inputs).any()


@pytest.mark.parametrize("unmix", [variational.ivae, variational.temporal_vae])
def test_an_autoencoder_unmixes_sources_whose_scales_follow_a_label(unmix):
    rng, label = np.random.default_rng(0), np.arange(40) % 2
    sources = rng.normal(size=(40, 50, 2)) * np.array([[0.3, 1.4], [1.4, 0.3]])[label, None]
    mixed = sources @ np.array([[1, 1], [1, -1]]) / 2**0.5
    observed = Observed(mixed, mixed[..., :0], np.tile(label[:, None, None], (1, 50, 1)))
    learned = unmix(observed, 2, 0, steps=900)(observed)
    assert metrics.match_states(flat(sources), flat(mixed)).mcc < 0.75
    assert metrics.match_states(flat(sources), learned).mcc > 0.95


def test_the_transition_prior_is_a_density():
    torch.manual_seed(0)
    prior, grid = variational.TransitionPrior(2, 1), torch.linspace(-10, 10, 4001)
    density = prior.log_density(grid.expand(2, -1).T, torch.ones(4001, 2), torch.ones(4001, 1))
    assert torch.trapezoid(density.exp(), grid, dim=0).tolist() == pytest.approx([1, 1], abs=1e-3)


@pytest.mark.parametrize("seconds", [0.7, 2.078, 3.1])
def test_the_period_of_a_fading_swing_is_found(seconds):
    times = 14 + np.arange(433) / 60
    swing = 300 + np.exp(-0.05 * times) * np.sin(2 * np.pi * times / seconds + 1)
    assert real.period(times, swing) == pytest.approx(seconds, rel=1e-4)


def test_clips_are_copied_and_cut_without_loss(tmp_path):
    def frames(name):
        (footage,) = elsewise.read(tmp_path / name).footage
        return np.stack(list(footage.frames(footage.size)))

    clips.write_swing(tmp_path / "swing.mp4", seconds=1)
    whole = frames("swing.mp4")
    assert whole.shape == (30, 360, 640, 3)
    clips.write_opening(tmp_path / "opening.mp4", tmp_path / "swing.mp4", 20)
    assert np.array_equal(frames("opening.mp4"), whole[:20])
    clips.write_frames(tmp_path / "copy.mp4", whole[:5], 5)
    assert np.array_equal(frames("copy.mp4"), whole[:5])
