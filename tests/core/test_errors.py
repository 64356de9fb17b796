"""Messages name Python's arguments, and the command line respells them."""

import ast
import re
from pathlib import Path

import pytest

import elsewise
from elsewise.core.errors import as_flags
from tests.systems import chain


@pytest.mark.parametrize(
    ("python", "terminal"),
    [
        ("Use `from_=3`, or fewer `steps`.", "Use --from 3, or fewer --steps."),
        ("Pass `overwrite=True`.", "Pass --overwrite."),
        ("Try `time_unit='ms'` or `do='a = 1'`.", "Try --time-unit ms or --do 'a = 1'."),
        ("'`x`' in logs/`y`/a.csv. Run `elsewise fit`.",) * 2,
    ],
)
def test_arguments_become_flags_and_the_users_text_stays(python, terminal):
    assert as_flags(python) == terminal


def test_no_message_of_the_library_spells_a_flag():
    root, found = Path(elsewise.__file__).parent, []
    # Those two speak to the command line alone.
    for path in {*root.rglob("*.py")} - {*root.glob("cli/*.py"), root / "sim/simulation.py"}:
        tree = ast.parse(path.read_text(encoding="utf-8"))
        prose = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = (n for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in prose)
        found += [
            n.value for n in texts if re.search(r"(^|\s)--[a-z]", re.sub("`.*", "", str(n.value)))
        ]
    assert [text for text in found if not text.startswith(" --")] == []


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(elsewise.ElsewiseWarning) as caught:
        elsewise.fit(chain(rows=20, episodes=2), graph_only=True)
    assert {own.filename for own in caught} == {__file__}
