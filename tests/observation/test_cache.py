import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from elsewise.core.errors import ElsewiseError
from elsewise.observation.backbones import cache_folder
from elsewise.observation.backbones.cache import extract
from elsewise.observation.backbones.registry import restore_backbone
from elsewise.observation.backbones.spec import BackboneSpec
from tests.observation.clips import Clip, noise

pytestmark = pytest.mark.slow


def backbone(kind="pixels", size=(8, 8)):
    return restore_backbone(BackboneSpec(kind=kind, size=size), {})


def pixels_of(*clips):
    return np.concatenate([clip.pictures for clip in clips]).reshape(-1, 192) / np.float32(255)


def everything(features):
    return np.concatenate(list(features.chunks(17)))


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 73), max_size=40))
def test_any_rows_come_back_exactly(rows):
    clips = [noise(length, seed=length) for length in (3, 0, 70, 1)]
    features = extract(backbone(), clips)
    assert (len(features), features.width) == (74, 192)
    taken = features.take(np.array(rows, int))
    assert taken.dtype == np.float32
    assert np.array_equal(taken, pixels_of(*clips)[rows])


def test_footage_is_decoded_once_for_each_backbone_and_then_never():
    clip, seen = noise(70, (16, 16)), []
    for own in [backbone(size=(16, 16)), backbone()] * 2:
        extract(own, [clip], lambda *report: seen.append(report))
    assert clip.decodings == 2 and seen[-1] == ("features", 70, 70)


def test_flow_looks_back_across_batches_but_not_across_episodes():
    clips, flow = [noise(70, (16, 16)), noise(2, (16, 16), seed=1)], backbone("flow", (16, 16))
    expected = np.concatenate([flow.features(clip.pictures) for clip in clips])
    assert not expected[70].any() and expected[32].any()
    assert everything(extract(flow, clips)) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda b: b[:-500], lambda b: b + b"x", lambda b: b[:99] + b"flip" + b[103:]],
)
def test_a_damaged_file_is_made_again(cache, damage):
    clip = noise(9)
    extract(backbone(), [clip])
    (path,) = cache.glob("*.features")
    path.write_bytes(damage(path.read_bytes()))
    assert np.array_equal(everything(extract(backbone(), [clip])), pixels_of(clip))


def test_a_file_cut_short_while_in_use_is_named(cache):
    features = extract(backbone(), [noise(9)])
    (path,) = cache.glob("*.features")
    path.write_bytes(b"short")
    with pytest.raises(ElsewiseError, match=path.name):
        everything(features)


def test_footage_that_ends_early_leaves_nothing_behind(cache):
    class Short(Clip):
        def __len__(self):
            return 12

    with pytest.raises(ElsewiseError, match="the clip gave 9 frames, not the 12"):
        extract(backbone(), [Short(noise(9).pictures)])
    assert not list(cache.glob("*.features"))


def test_an_unwritable_cache_names_the_remedy(cache):
    cache.parent.write_text("a file, where the folder should be")
    with pytest.raises(ElsewiseError, match="Set ELSEWISE_CACHE"):
        extract(backbone(), [noise(1)])


def test_the_least_recently_used_go_first_but_never_those_in_use(cache, monkeypatch):
    monkeypatch.setattr(cache_folder, "MAX_BYTES", 3 * 2000)
    held, again, old, new = clips = [noise(10, seed=seed) for seed in range(4)]
    in_use = extract(backbone(), [held])
    for clip in (again, old, again, new):
        for path in cache.glob("*.features"):
            os.utime(path, (0, path.stat().st_mtime - 10))
        extract(backbone(), [clip])
    assert np.array_equal(everything(in_use), pixels_of(held))
    assert np.array_equal(everything(extract(backbone(), clips)), pixels_of(*clips))
    assert [clip.decodings for clip in clips] == [1, 1, 2, 1]


def test_trimming_spares_the_users_own_files(cache, monkeypatch):
    monkeypatch.setattr(cache_folder, "MAX_BYTES", 0)
    cache.mkdir(parents=True)
    mine = [cache / name for name in ("cat.features", ".draft-cat.features", "flat.lease")]
    for path in mine:
        path.write_text("mine")
        os.utime(path, (0, 0))
    extract(backbone(), [noise(2)])
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_two_processes_share_a_full_cache_without_torch(monkeypatch, request):
    script = """
import sys
from elsewise.observation.backbones import cache_folder
from tests.observation.test_cache import *
cache_folder.MAX_BYTES = 0
for seed in range(30):
    clips = [noise(5, seed=seed + k) for k in range(3)]
    assert np.array_equal(everything(extract(backbone(), clips)), pixels_of(*clips))
assert "torch" not in sys.modules
"""
    monkeypatch.chdir(request.config.rootpath)
    mine = noise(4)
    in_use = extract(backbone(), [mine])
    others = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [other.wait() for other in others] == [0, 0]
    assert np.array_equal(everything(in_use), pixels_of(mine))


def test_memory_does_not_grow_with_the_length():
    def peak(frames):
        clip = noise(frames, (32, 32))
        tracemalloc.start()
        for _ in range(2):
            for _ in extract(backbone(size=(32, 32)), [clip]).chunks(64):
                pass
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(2000) < 1.2 * peak(400)


def test_more_episodes_than_a_process_may_open_files():
    clips = [noise(1, seed=seed) for seed in range(1100)]
    rows = np.random.default_rng(0).permutation(1100).reshape(550, 2)
    assert np.array_equal(extract(backbone(), clips).take(rows), pixels_of(*clips)[rows])
