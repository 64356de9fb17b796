import shutil
from unittest import mock

import numpy as np
import pytest

import elsewise
from benchmarks.clips import write_frames
from elsewise.sim.scoring import videos as video_scoring
from elsewise.sim.scoring.video_cases import copies
from elsewise.sim.scoring.video_table import prediction_rows
from elsewise.sim.scoring.videos import score_experiments
from elsewise.sim.worlds import read_experiments
from tests.sliders import Oracle, as_model, write_sliders

CAP = 20 * np.log10(255)


@pytest.fixture(scope="module")
def sliders(tmp_path_factory):
    return write_sliders(tmp_path_factory.mktemp("sliders"), 20)


@pytest.fixture
def few(sliders, tmp_path):
    for name in ("0", "1", "truth"):
        shutil.copytree(sliders / name, tmp_path / name)
    return tmp_path


@pytest.fixture(scope="module")
def perfect(sliders):
    with mock.patch.object(video_scoring, "_BATCH", 7):
        return rows(score_experiments(Oracle(), Oracle(), sliders))


def rows(result):
    return result.table.rows_by_key("measure", named=True, unique=True)


def test_the_true_physics_scores_perfectly(perfect):
    best = {"psnr": CAP, "l_psnr": CAP, "mota": 1, "motp": 0, "centre_distance": 0}
    best |= {f"reconstruction_{measure}": value for measure, value in best.items()}
    best |= {"keypoint_mse": 0, "keypoint_mse_ratio": 0, "foreground_mse": 0, "mass_probe": 1}
    assert {name: perfect[name]["value"] for name in best} == pytest.approx(best, abs=1e-4)
    assert perfect["mass_probe"]["baseline"] == pytest.approx(1 / 3)
    assert perfect["reconstruction_psnr"]["baseline"] < 35
    l_psnr = perfect["l_psnr"]
    assert l_psnr["baseline"] == max(l_psnr["copy_b"], l_psnr["copy_c"])
    assert perfect["l_psnr_margin"]["value"] == pytest.approx(CAP - l_psnr["baseline"])


def test_the_copies_miss_by_the_shift_and_by_the_way_travelled(perfect, sliders):
    shift, remove = (perfect[f"centre_distance {kind}"] for kind in ("shift", "remove"))
    assert (shift["copy_b"], remove["copy_b"]) == (2, 0)
    travelled = [
        np.nanmean(np.linalg.norm(own.centres["cd"][1] - own.centres["cd"][0], axis=-1)) * 3
        for own in read_experiments(sliders)
    ]
    assert perfect["centre_distance"]["copy_c"] == pytest.approx(np.mean(travelled))
    # Two of nine numbers are off by two pixels of 32, on an axis that is 2 long.
    assert perfect["keypoint_mse shift"]["copy_b"] == pytest.approx(2 / 9 / 8**2)
    # Where blue is removed, copy B has a false alarm for each object that is there.
    assert perfect["mota"]["copy_b"] == pytest.approx(16 / 20)


def test_a_swap_takes_the_masses_of_the_experiment_before_and_keeps_the_start(perfect, sliders):
    runs = [own.centres for own in read_experiments(sliders)]
    speeds = np.stack([own["ab"][1] - own["ab"][0] for own in runs])
    wrong = speeds - np.roll(speeds, 1, axis=0) + 0 * np.stack([own["cd"][0] for own in runs])
    for swap, axes in (("swapped", 1), ("all_swapped", 2)):
        expected = np.nanmean(np.linalg.norm(wrong[..., :axes], axis=-1), axis=1).mean() * 3
        assert perfect[f"centre_distance_{swap}"]["value"] == pytest.approx(expected, abs=1e-4)


def test_a_collapsed_encoder_has_no_keypoint_error_and_is_far_from_the_objects(few):
    class Collapsed(Oracle):
        def track(self, frames, before=None):
            return np.zeros((len(frames), 3, 3), dtype=np.float32)

    scores = rows(score_experiments(Collapsed(), Oracle(), few))
    assert (scores["keypoint_mse"]["value"], scores["keypoint_mse_ratio"]["value"]) == (0, None)
    assert scores["centre_distance_ratio"]["value"] > 3
    assert scores["mota"]["value"] == 0


def test_without_truth_the_measures_on_centres_are_left_out(few, perfect):
    shutil.rmtree(few / "truth")
    result = score_experiments(Oracle(), Oracle(), few)
    kept = {name for name in perfect if "centre" not in name and "mot" not in name}
    assert set(rows(result)) == {name for name in kept if "remove" not in name}
    assert "no truth/" in result.notes[-1]


def test_a_model_without_dynamics_is_scored_on_reconstruction(few):
    result = score_experiments(Oracle(), None, few)
    assert {name.partition("_")[0] for name in rows(result)} == {"reconstruction"}
    assert "`graph_only=True`" in result.notes[-1]


def test_one_experiment_has_no_swap_and_no_standard_error(few):
    shutil.rmtree(few / "1")
    scores = rows(score_experiments(Oracle(), Oracle(), few))
    assert not any("swapped" in name for name in scores)
    assert scores["psnr"]["standard_error"] is None


def test_standard_errors_pair_the_experiments():
    scores = [
        {"psnr": level + 2, "psnr copy_b": level, "psnr copy_c": 15}
        | {"keypoint_mse": level / 2, "keypoint_mse copy_b": 99, "keypoint_mse copy_c": level}
        for level in (10, 30)
    ]
    found = {row.measure: row[1:4] for row in prediction_rows(scores, ["shift"] * 2)}
    assert found["psnr"] == pytest.approx((22, 20, 10))
    assert (found["psnr_margin"], found["keypoint_mse_ratio"]) == ((2, 0, 0), (0.5, 1, 0))


def test_a_short_observed_run_is_held_at_its_end():
    copied = copies(np.array([1, 2]), np.array([5, 6, 7]))
    assert (copied["copy_b"].tolist(), copied["copy_c"].tolist()) == ([1, 2, 2], [5, 5, 5])


@pytest.mark.parametrize(
    ("shape", "message"),
    [(None, "'1' lack"), ((6, 8, 8), "another size"), ((4, 24, 32), "4 frames, and its states")],
)
def test_a_video_that_does_not_fit_is_named(few, shape, message):
    (video := few / "1/cd/rgb.mp4").unlink()
    if shape:
        write_frames(video, np.zeros((*shape, 3), dtype=np.uint8), 25)
    with pytest.raises(elsewise.ElsewiseError, match=message):
        score_experiments(Oracle(), Oracle(), few)


def test_keypoints_and_experiments_are_scored_only_together(chain_model, few):
    with pytest.raises(elsewise.ElsewiseError, match="`perception='keypoints'`"):
        elsewise.score(chain_model, few)
    with as_model(Oracle()) as model:
        assert rows(elsewise.score(model, few))["mota"]["value"] == 1
    with pytest.raises(elsewise.ElsewiseError, match="holds no experiments"):
        elsewise.score(model, few / "truth")
