import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elsewise.core.episodes import Column
from elsewise.core.errors import ElsewiseError
from elsewise.core.intervention import Intervention

COLUMNS = [
    *(Column(name=name, role="state") for name in ("fan", "Na+", "=SUM(A1)", "a@b")),
    Column(name="gear", role="control", categories=("high", "low")),
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fan=0.8", ("fan", "=", 0.8)),
        (" FAN += -1e-2 ", ("fan", "+=", -0.01)),
        ("fan-=2", ("fan", "+=", -2)),
        ("fan*=2@10:20", ("fan", "*=", 2, 10, 20)),
        ("fan=1@10:", ("fan", "=", 1, 10, None)),
        ("fan=1@:20", ("fan", "=", 1, None, 20)),
        ("fan=1@7", ("fan", "=", 1, 7, 8)),
        ("Na+=3", ("Na+", "=", 3)),
        ("Na++=3", ("Na+", "+=", 3)),
        ("=SUM(A1)=2", ("=SUM(A1)", "=", 2)),
        ("a@b=2@1:3", ("a@b", "=", 2, 1, 3)),
        ("gear=LOW", ("gear", "=", 1)),
    ],
)
def test_changes_are_read(text, expected):
    assert Intervention.parse(text, COLUMNS) == Intervention(*expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fan", "not a change"),
        ("fam=1", "Did you mean 'fan'"),
        ("fan=nan", "finite number"),
        ("fan=0,8", "finite number"),
        ("fan=1+1", "finite number"),
        ("fan=1@20:10", "covers no step"),
        ("fan=1@a:b", "no range"),
        ("gear+=1", "text column"),
        ("gear=reverse", "lacks"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(ElsewiseError, match=message):
        Intervention.parse(text, COLUMNS)


@given(st.lists(st.sampled_from(["fan", "gear", *"=+*-@: 1.e\n", "inf", "low"])).map("".join))
def test_any_text_is_refused_or_is_a_finite_change_to_the_column_that_it_starts_with(text):
    with contextlib.suppress(ElsewiseError):
        change = Intervention.parse(text, COLUMNS)
        assert text.strip().startswith(change.variable) and "=" in text
        assert math.isfinite(change.value)
        assert (change.first is not None or change.stop is not None) <= ("@" in text)


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 99), st.integers(1, 99))
def test_a_written_change_reads_back(value, first, length):
    change = Intervention.parse(f"fan*={value!r}@{first}:{first + length}", COLUMNS)
    assert change == Intervention("fan", "*=", value, first, first + length)
