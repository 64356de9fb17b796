"""Codes for no reading, units, switches, encodings, and values that wrap."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from elsewise.core.errors import ElsewiseError
from elsewise.core.intervention import Intervention
from elsewise.recordings import read, read_like

N = 200
K = np.arange(N)
RANDOM = np.random.default_rng(2)
A, B = (15 + 3 * RANDOM.normal(size=(2, N))).round(2)
LOST = K % 37 == 5


@pytest.mark.parametrize(
    "code",
    [
        -999,
        -9999,
        -999.25,
        -99.9,
        -99,
        999.9,
        9999,
        -6999,
        32767,
        -32768,
        65535,
        9.9e37,
        -127,
        1e20,
    ],
)
@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_a_code_is_an_empty_cell(code, kind):
    columns = {"a": np.where(LOST, code, A).astype(kind), "b": B}
    episodes = read(columns)
    np.testing.assert_array_equal(np.isnan(episodes.values[:, 0]), LOST)
    assert "'a'" in episodes.warnings[0] and "`keep`" in episodes.warnings[0]
    few = {name: values[4:6] for name, values in columns.items()}
    assert np.isnan(read_like(episodes.layout, few).values[1, 0])
    kept = read(columns, keep="a")
    assert (
        np.isfinite(kept.values).all() and np.isfinite(read_like(kept.layout, columns).values).all()
    )


def test_any_number_that_several_sensors_share_far_from_their_readings_is_a_code():
    episodes = read({"a": np.where(LOST, -200, A), "b": np.where(LOST, -200, B)})
    assert np.isnan(episodes.values).sum() == 2 * LOST.sum()


@pytest.mark.parametrize(
    "values",
    [
        np.where(LOST, 999, 1000 + A),
        np.where(LOST, -999, 400 * (A - 15)),
        np.where(LOST, 65535, 0),
        np.where(LOST, 0, 500 + A),
        np.where(LOST, -200, A),
        np.minimum(6 * A, 99),
    ],
    ids=["pressure", "force", "switch", "stopped", "reversing", "saturated"],
)
def test_a_real_value_is_no_code(values):
    np.testing.assert_array_equal(read({"a": values, "b": B}).values[:, 0], values)


@pytest.mark.parametrize(
    ("spell", "unit"),
    [
        (lambda v: f"{v}%", "%"),
        (lambda v: f"{v} °C".replace(".", ","), "°C"),
        (lambda v: f"${v}", "$"),
        (lambda v: f"{v}\u00a0m/s²", "m/s²"),
        (lambda v: f"{v} V" if v > 12 else f"{v * 1000:.0f} mV", "V"),
    ],
)
def test_units_in_cells(save, spell, unit):
    episodes = read(save("time;a\n" + "".join(f"{k};{spell(v)}\n" for k, v in enumerate(A))))
    np.testing.assert_allclose(episodes.values[:, 0], A)
    assert episodes.layout.units == {"a": unit}


def test_other_files_are_brought_to_the_first_ones_unit(save):
    volts, millis, amps = (
        save(
            f"time,a\ns,{unit}\n" + "".join(f"{k},{v * by}\n" for k, v in enumerate(A)),
            f"{unit}.csv",
        )
        for unit, by in (("V", 1), ("mV", 1000), ("A", 1))
    )
    np.testing.assert_allclose(read(volts, millis).values[:, 0], np.r_[A, A])
    layout = read(volts).layout
    np.testing.assert_allclose(read_like(layout, millis).values[:, 0], A)
    assert "not converted" in read_like(layout, amps).warnings[-1]


def test_switches_are_numbers_and_may_be_set_by_their_words():
    columns = {"a": A, "pump": np.where(LOST, "ON", "off"), "open": [f"{k % 3}%" for k in K]}
    np.testing.assert_array_equal(read(columns).values[:, 1], LOST)
    controls = read(columns, controls="pump,open").layout.columns
    changes = [Intervention.parse(text, controls) for text in ("pump=ON", "pump=0", "open=2%")]
    assert [change.value for change in changes] == [1, 0, 2]


@pytest.mark.parametrize(
    "labels", [["off", "low", "high"], ["on", "off", "stopped"], ["1st", "2nd", "3rd"]]
)
def test_labels_stay_labels(labels):
    episodes = read({"a": A[:30], "gear": labels * 10}, controls="gear")
    assert set(episodes.layout.columns[1].categories) == set(labels)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *[("shift_jis", "温度,圧力"), ("shift_jis", "モーター,speed"), ("gbk", "温度,压力")],
        *[("cp1251", "Уровень,Расход"), ("cp1251", "ток,x"), ("cp1252", "T1 °C,T2 °C")],
        *[
            ("cp1252", "T(°C),RH"),
            ("cp1252", "°F,µA"),
            ("cp1252", "Temp [°C],Öl"),
            ("cp1252", "°C,x"),
        ],
    ],
)
def test_names_in_other_scripts(save, encoding, names):
    text = f"time,{names}\n" + "".join(f"{k},{A[k]},{B[k]}\n" for k in K)
    assert read(save(text, encoding=encoding)).layout.states == names.split(",")


def test_a_named_encoding_serves_later_files_that_are_not_unicode(save):
    text = "czas,ciśnienie\n" + "".join(f"{k},{A[k]}\n" for k in K)
    layout = read(save(text, encoding="cp1250"), encoding="windows-1250").layout
    assert layout.states == ["ciśnienie"]
    for encoding in ("cp1250", "utf-8"):
        assert read_like(layout, save(text, encoding=encoding)).values[:, 0].tolist() == A.tolist()
    for wrong in ("klingon", "zip"):
        with pytest.raises(ElsewiseError, match="`encoding="):
            read(save(text), encoding=wrong)


TURNS = {
    "spinning": 0.021 * K + 0.002 * RANDOM.normal(size=N),
    "swinging": 0.1 * np.sin(K / 11),
    "veering": np.cumsum(0.03 * RANDOM.normal(size=N)),
    "gusty": 0.02 + 0.06 * RANDOM.normal(size=N),
}


@pytest.mark.parametrize("turns", TURNS.values(), ids=TURNS)
@pytest.mark.parametrize(
    ("low", "period"), [(0, 360), (0, 1024), (0, 4096), (-2048, 4096), (0, 2000), (0, 65536)]
)
def test_counts_that_wrap(turns, low, period):
    counts = np.floor(turns * period)
    episodes = read({"time": K, "shaft": low + counts % period, "a": A})
    assert episodes.layout.columns[0].wraps == (low, low + period)
    np.testing.assert_array_equal(np.diff(episodes.variables[:, 0]), np.diff(counts))


@pytest.mark.parametrize("rate", [None, 20])
def test_a_quaternion_keeps_one_sign(rate):
    q = Rotation.from_rotvec(np.outer(K / 12, [0.6, 0, 0.8]) + 0.1).as_quat()
    signs = RANDOM.choice([-1, 1], (N, 1))

    def log(values):
        return {"time": K / 10, "a": A} | dict(zip("ijkw", values.T, strict=True))

    clean, flipped = read(log(q), resample=rate), read(log(q * signs * signs[0]), resample=rate)
    np.testing.assert_allclose(flipped.values, clean.values, atol=1e-3)
    np.testing.assert_allclose(np.linalg.norm(flipped.values[:, 1:], axis=1), 1)
    np.testing.assert_allclose(read_like(flipped.layout, log(-q)).values, flipped.values)


def test_columns_with_next_to_no_readings_are_left_out():
    gappy = {f"s{k}": np.where(k == K * 3 // N, np.nan, RANDOM.normal(size=N)) for k in range(3)}
    assert read({"a": A} | gappy).layout.states == ["a", *gappy]
    spare = {f"s{k}": np.where(k == K // 4, RANDOM.normal(size=N), np.nan) for k in range(3)}
    episodes = read({"a": A, "b": B} | spare)
    assert episodes.layout.states == ["a", "b"] and "'s0', 's1', 's2'" in episodes.warnings[0]
    assert read({"a": A} | spare, keep="s0").layout.states == ["a", "s0"]
