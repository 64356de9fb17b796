"""`elsewise planner ...` in Python. These names are public."""

from elsewise.evaluation.playing import environment, evaluate
from elsewise.fitting.planner import fit

__all__ = ["environment", "evaluate", "fit"]
