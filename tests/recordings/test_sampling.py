"""Parquet past the limit on cells."""

from unittest import mock

import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise import ElsewiseError
from tests.systems import chain, edges


@pytest.fixture(autouse=True)
def _small_limits():
    small = {"MAX_CELLS": 1000, "_MOST_ROWS": 1000, "STRETCH": 100, "_CELLS_AT_ONCE": 7000}
    with mock.patch.multiple("elsewise.recordings.sampling", **small):
        yield


def counter(rows, first=0):
    time = np.arange(first, first + rows)
    return pl.DataFrame({"time": time / 10, "count": time * 1.0, "wave": np.sin(time)})


@pytest.mark.parametrize("lengths", [[3000], [1250, 30, 1720]])
def test_stretches_are_evenly_spread_however_the_files_are_cut(tmp_path, lengths):
    for number, first in enumerate(np.cumsum([0, *lengths[:-1]])):
        part = counter(lengths[number], first).with_columns(episode=0)
        part.write_parquet(tmp_path / f"{number}.parquet", row_group_size=170)
    episodes = elsewise.read(tmp_path, keep="count")
    assert sorted(episodes.values[:, 0]) == [row for row in range(3000) if row % 300 < 100]
    assert episodes.run_lengths.max() == 100
    assert any("Of about 3,000 rows, 1,000 are kept" in warning for warning in episodes.warnings)
    assert not any("pause" in warning for warning in episodes.warnings)


def test_the_graph_is_found_without_a_clock(tmp_path):
    chain(rows=1000, episodes=3).write_parquet(tmp_path / "log.parquet")
    model = elsewise.fit(tmp_path / "log.parquet", controls="u,v", graph_only=True)
    assert set(edges(model)) == {("u", "a"), ("a", "b"), ("v", "c")}


def test_shuffled_rows_are_refused(tmp_path):
    counter(3000).sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "log.parquet")
    with pytest.raises(ElsewiseError, match="Sort it"):
        elsewise.read(tmp_path / "log.parquet")


def test_a_query_never_answers_on_a_sample(chain_model, tmp_path):
    chain(rows=3000, episodes=1).write_parquet(tmp_path / "log.parquet")
    answer = chain_model.whatif(tmp_path / "log.parquet", 2990, do="u+=1")
    assert answer["step"].unique().sort().to_list() == list(range(2990, 3000))
