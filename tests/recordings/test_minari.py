"""Minari's spaces and ends, laid out as its HDF5 and Arrow storages write them."""

import json

import h5py
import numpy as np
import polars as pl
import pytest

from elsewise.recordings import read

STEPS = 6
ROW = np.arange(STEPS + 1.0)[:, None]


def write_hdf5(data, number, episode):
    with h5py.File(data / "main_data.hdf5", "a") as file:
        for key, values in episode.items():
            parts = values.items() if isinstance(values, dict) else [("", values)]
            for part, own in parts:
                kind = h5py.string_dtype() if isinstance(own, list) else None
                file.create_dataset(f"episode_{number}/{key}/{part}".rstrip("/"), None, kind, own)


def write_arrow(data, number, episode):
    def encoded(values):
        if isinstance(values, dict):
            return pl.DataFrame({key: encoded(own) for key, own in values.items()}).to_struct()
        missing = STEPS + 1 - len(values)
        if isinstance(values, list):
            return pl.Series(values + [None] * missing)
        flat = values.reshape(len(values), -1) if values.ndim > 1 else values
        return pl.Series(np.concatenate([flat, np.zeros_like(flat[:missing])]))

    (data / str(number)).mkdir()
    frame = pl.DataFrame({key: encoded(own) for key, own in episode.items()})
    frame.write_ipc(data / f"{number}/part-0.arrow")


@pytest.fixture(params=[write_hdf5, write_arrow])
def minari(request, save):
    def minari(observations, actions=np.cos(ROW[1:]), ends=((False, False),)):  # noqa: B008
        parts = {key: {"shape": np.shape(own)[1:]} for key, own in observations.items()}
        space = json.dumps({"type": "Dict", "subspaces": parts})
        data = save(json.dumps({"observation_space": space}), "set-v0/data/metadata.json").parent
        last = np.arange(STEPS) == STEPS - 1
        for number, (terminated, truncated) in enumerate(ends):
            episode = {"observations": observations, "actions": actions, "rewards": last * 1.0}
            flags = {"terminations": last & terminated, "truncations": last & truncated}
            request.param(data, number, episode | flags)
        return data.parent

    return minari


def test_text_is_no_state_but_can_be_a_condition_or_an_action(minari):
    seen = {"q": ROW**2, "mission": ["go", "zurück"] * 3 + ["go"], "code": [*"1827a64"]}
    folder = minari(seen, actions=[*"abbaab"])
    episodes = read(folder, auxiliary="observation.mission")
    _, action, mission = episodes.layout.columns
    assert episodes.layout.states == ["observation.q.0"]
    assert (action.categories, mission.categories) == (("a", "b"), ("go", "zurück"))
    assert episodes.values[:3].tolist() == [[0, 0, 0], [1, 1, 1], [4, 1, 0]]


def test_how_each_episode_ended_is_kept(minari):
    ends = [(True, False), (False, True), (False, False), (True, True)]
    episodes = read(minari({"q": ROW**2}, ends=ends))
    assert list(zip(episodes.terminated, episodes.truncated, strict=True)) == ends
    assert episodes.layout.variables == ["observation.q.0", "action.0"]


def stacked(frames, count):
    """Stack as Gymnasium's FrameStackObservation does: oldest first, padded with the reset."""
    return frames[np.maximum(np.arange(len(frames))[:, None] + np.arange(1 - count, 1), 0)]


PACKINGS = {
    "grey, first": lambda rgb: stacked(rgb[..., 0], 4),
    "two grey": lambda rgb: stacked(rgb[..., 0], 2),
    "three grey, like RGB": lambda rgb: stacked(rgb[..., 0], 3),
    "grey, last, like RGBA": lambda rgb: np.moveaxis(stacked(rgb[..., 0], 4), 1, -1),
    "newest first": lambda rgb: stacked(rgb[..., 0], 4)[:, ::-1],
    "grey with its own axis": lambda rgb: stacked(rgb[..., :1], 4),
    "colour": lambda rgb: stacked(rgb, 4),
    "colour, first": lambda rgb: stacked(np.moveaxis(rgb, -1, 1), 2),
    "colour, joined": lambda rgb: stacked(np.moveaxis(rgb, -1, 1), 3).reshape(-1, 9, 36, 40),
    "colour, joined last": lambda rgb: np.concatenate(stacked(rgb, 2).swapaxes(0, 1), axis=-1),
    "plain": lambda rgb: rgb,
    "plain, first": lambda rgb: np.moveaxis(rgb, -1, 1),
    "plain, opaque": lambda rgb: np.concatenate([rgb, np.full_like(rgb[..., :1], 255)], axis=-1),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_each_row_shows_the_newest_frame_of_a_stack(minari, packing):
    rgb = np.random.default_rng(0).integers(0, 256, (STEPS + 1, 36, 40, 3), dtype=np.uint8)
    episodes = read(minari({"eye": PACKINGS[packing](rgb)}))
    expected = rgb if packing.startswith(("colour", "plain")) else rgb[..., [0, 0, 0]]
    np.testing.assert_array_equal([*episodes.footage[0].frames((36, 40))], expected[:-1])
    assert any("stack of" in note for note in episodes.warnings) != packing.startswith("plain")


def test_four_leading_planes_are_never_rgba(minari):
    planes = np.zeros((STEPS + 1, 4, 40, 40), dtype=np.uint8)
    planes[:, :, :8, :8] = 255
    frame = next(read(minari({"eye": planes})).footage[0].frames((40, 40)))
    assert frame[:8, :8].min() == 255 and frame[8:].max() == 0


def test_a_depth_map_is_left_out(minari):
    episodes = read(minari({"q": ROW**2, "depth": np.ones((STEPS + 1, 80, 80), np.float32)}))
    assert (episodes.layout.states, episodes.footage) == (["observation.q.0"], ())
    assert "nor images: 'observation.depth'" in episodes.warnings[0]
