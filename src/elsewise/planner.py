"""`elsewise planner ...` in Python. These names are public."""

from elsewise.workflows.evaluation import environment, evaluate
from elsewise.workflows.planning import fit

__all__ = ["environment", "evaluate", "fit"]
