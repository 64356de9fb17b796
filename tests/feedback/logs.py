from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.loops import LOOPS


def logged(kind, seed=0, rows=3000, **changes):
    """Return a loop, what moved it, and its log about an operating point of 50."""
    loop = replace(LOOPS[kind](rng := np.random.default_rng(seed)), **changes)
    drawn = loop.draw(rows, rng)
    return loop, drawn, as_frame(loop.run(drawn))


def as_frame(log):
    return pl.DataFrame({name: (50 + own).round(5) for name, own in log.items()})
