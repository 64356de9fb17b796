"""`elsewise actions ...` in Python. These names are public, and so are the model's methods."""

from elsewise.fitting.actions import fit

__all__ = ["fit"]
