"""PX4's ULog files, written here to the format's specification."""

import struct
import sys

import numpy as np
import pytest

from elsewise import ElsewiseError
from elsewise.recordings import read, read_like

pytest.importorskip("pyulog")

BOOT = 90_000_000
# Each topic's name, instance and rate, its fields after the timestamp, and their bytes at a time.
FLIGHT = [
    (
        "sensor_combined",
        0,
        200,
        "uint64_t timestamp_sample;float[2] gyro_rad;uint32_t gyro_dt;uint8_t[4] _padding0;",
        lambda t: struct.pack("<Q2fI", round(t * 1e6), t, -2 * t, 5000),
    ),
    ("actuator_motors", 0, 10, "float[2] control;", lambda t: struct.pack("<2f", 3 * t, np.nan)),
    ("rpm", 0, 20, "float speed;char[2] tag;", lambda t: struct.pack("<f2s", 5 * t, b"ab")),
    ("rpm", 1, 20, "float speed;char[2] tag;", lambda t: struct.pack("<f2s", 7 * t, b"ab")),
    ("setpoint", 0, 10, "float x;", lambda t: struct.pack("<f", t if t > 2.5 else np.nan)),
    ("wind", 0, 2, "float north;", lambda t: struct.pack("<f", t * t)),
    ("estimator_status", 0, 50, "float ratio;", lambda t: struct.pack("<f", np.sin(t))),
]
STATES = [
    "actuator_motors.control.0",
    "rpm.speed",
    "rpm/1.speed",
    "sensor_combined.gyro_rad.0",
    "sensor_combined.gyro_rad.1",
]


def record(kind, payload):
    return struct.pack("<HB", len(payload), ord(kind)) + payload


def flight(path, topics=FLIGHT, seconds=3):
    parts = [b"ULog\x01\x12\x35\x01", struct.pack("<Q", BOOT), record("B", bytes(40))]
    formats = {name: f"{name}:uint64_t timestamp;{fields}" for name, _, _, fields, _ in topics}
    parts += [record("F", own.encode()) for own in formats.values()]
    samples = []
    for number, (name, instance, rate, _, pack) in enumerate(topics):
        parts.append(record("A", struct.pack("<BH", instance, number) + name.encode()))
        # The first is what the topic last said before logging began.
        for t in [-60, *np.arange(seconds * rate) / rate]:
            samples.append((t, struct.pack("<HQ", number, BOOT + round(t * 1e6)) + pack(abs(t))))
    parts += [record("D", payload) for _, payload in sorted(samples)]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(parts))
    return path


def test_a_flight_reads_without_flags(tmp_path, capsys):
    episodes = read(flight(tmp_path / "a.ulg"))
    assert (episodes.layout.states, episodes.layout.period) == (STATES, pytest.approx(0.1))
    expected = np.outer(np.arange(30) / 10, [3, 5, 7, 1, -2])
    np.testing.assert_allclose(episodes.values, expected, atol=1e-5)
    notes = " ".join(episodes.warnings)
    assert all(f"'{name}" in notes for name in ("wind", "estimator_status", "setpoint.x"))
    assert "cut off" not in notes and not capsys.readouterr().out


def test_topics_and_a_models_columns(tmp_path):
    path = flight(tmp_path / "a.ulg")
    episodes = read(path, topics="wind,estimator_status")
    assert episodes.layout.states == ["estimator_status.ratio", "wind.north"]
    assert episodes.layout.period == pytest.approx(0.5)
    np.testing.assert_array_equal(read_like(episodes.layout, path).values, episodes.values)


def test_a_folder_of_flights_is_read_with_the_topics_they_share(tmp_path):
    flight(tmp_path / "a.ulg")
    flight(tmp_path / "b.ULG", FLIGHT[:3], seconds=2)
    episodes = read(tmp_path)
    assert (episodes.ids, episodes.bounds.tolist()) == (("a", "b"), [0, 30, 50])
    assert episodes.layout.states == [name for name in STATES if "/" not in name]


def test_a_log_that_ends_abruptly_is_read_up_to_there(tmp_path):
    path = flight(tmp_path / "a.ulg")
    whole = path.read_bytes()
    path.write_bytes(whole[:-5])
    episodes = read(path)
    assert len(episodes.values) == 30 and "a.ulg is cut off" in episodes.warnings[0]
    for content in b"", whole[:100], b"time,x\n" * 9:
        path.write_bytes(content)
        with pytest.raises(
            ElsewiseError, match=r"a\.ulg (is not a readable ULog|holds no samples)"
        ):
            read(path)


def test_a_long_log_is_judged_from_its_start(tmp_path, monkeypatch):
    path = flight(tmp_path / "a.ulg")
    whole = read(path)
    monkeypatch.setattr("elsewise.recordings.robots.logs.px4._SKIMMED_BYTES", 9000)
    skimmed = read(path)
    assert (skimmed.values.tolist(), skimmed.warnings) == (whole.values.tolist(), whole.warnings)
    monkeypatch.setattr("elsewise.recordings.robots.logs.px4.FlightLog.complete", None)
    monkeypatch.setattr("elsewise.recordings.robots.logs.topics.MAX_CELLS", 1800)
    with pytest.raises(ElsewiseError, match=r"about 2,\d+ cells.*`topics`.*sensor_combined \(2 at"):
        read(path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyulog", None)
    with pytest.raises(ElsewiseError, match=r"needs pyulog.*\[robots\]"):
        read(flight(tmp_path / "a.ulg"))
