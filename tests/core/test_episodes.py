from dataclasses import replace

import numpy as np
import pytest

from elsewise.core.episodes import episodes_of
from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import atomic_file


def test_runs_end_at_episodes_pauses_and_empty_cells():
    first = np.array([[0.0], [1], [np.nan], [3], [4], [5], [6]])
    episodes = episodes_of([first, np.ones((2, 1))], ["x"])
    episodes = replace(episodes, after_pause=np.arange(9) == 5)
    assert episodes.run_lengths.tolist() == [1, 2, 0, 1, 2, 1, 2, 1, 2]


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(ElsewiseError, match="No space"), atomic_file(path) as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
