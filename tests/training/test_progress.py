from unittest import mock

from elsewise.training.progress import TimeLeft, progress_bar


def test_the_time_left_follows_the_pace_since_a_stage_was_resumed():
    estimate = TimeLeft()
    assert estimate("features", 400, 1000, now=50) == "features"
    assert estimate("features", 500, 1000, now=70) == "features: 50%, about 0:01:40 left"
    assert estimate("states", 0, 10, now=80) == "states"
    assert estimate("states", 1, 10, now=680) == "states: 10%, about 1:30:00 left"


def test_a_log_file_gets_a_line_every_half_minute(capsys):
    clock = mock.Mock(monotonic=mock.Mock(side_effect=range(0, 90, 10)))
    with mock.patch("elsewise.training.progress.time", clock), progress_bar() as progress:
        for done in range(8):
            progress("graph", done, 10)
    assert capsys.readouterr().err.splitlines() == [
        "progress: graph: 20%, about 0:01:20 left",
        "progress: graph: 50%, about 0:00:50 left",
    ]
