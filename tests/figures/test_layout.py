from itertools import combinations, pairwise

import polars as pl

from elsewise.figures.layout import lay_out

NAMES = [*"abcdefghijklmnop"]


def spots(pairs):
    edges = pl.DataFrame([*pairs], ["cause", "effect"], orient="row")
    return [lay_out(edges.with_columns(kind=pl.lit("lagged")), NAMES).spots[own] for own in NAMES]


def test_a_chain_runs_from_left_to_right():
    assert spots(pairwise(NAMES)) == [(k, 0) for k in range(16)]


def test_a_dense_graph_is_not_drawn_on_one_line():
    found = spots(combinations(NAMES, 2))
    across = [x for x, _ in found]
    assert len({*found}) == 16 and across == sorted(across) and across[-1] == 4
