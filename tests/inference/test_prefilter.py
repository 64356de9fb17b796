import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise
from elsewise.core.channels import Scaling, Series
from elsewise.inference.variational.prefilter import is_noisy, prefiltered


def series_of(values, lengths):
    episodes = elsewise.read(pl.DataFrame({"episode": np.repeat([0, 1], lengths), "x": values}))
    return Series.of(episodes, Scaling.of(episodes))


@settings(max_examples=10, deadline=None)
@given(st.integers(6, 20), st.floats(0.1, 2))
def test_a_parabola_is_only_delayed_and_episodes_stay_apart(length, curve):
    steps = np.arange(length)
    series = series_of(np.r_[curve * steps**2, 50 - steps], [length, length])
    filtered = prefiltered(series)
    rows = np.flatnonzero(filtered.run_lengths)
    assert rows.tolist() == [*range(2, length), *range(length + 2, 2 * length)]
    np.testing.assert_allclose(filtered.values[rows], series.values[rows - 2], atol=1e-9)


def test_sensor_noise_is_told_from_a_processs_own():
    noise = np.random.default_rng(0).normal(size=(2000, 3))
    assert is_noisy(np.diff(noise, axis=0)) and not is_noisy(noise)
