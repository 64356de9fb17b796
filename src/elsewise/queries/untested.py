"""The doubt about a changed parameter, which no recording can test: in each, it stayed as it was.

The change may carry some of another parameter, a long past may take it up too slowly, and contacts
magnify what a network misses. Neither the variants nor the rival show any of that.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from elsewise.core.estimator import NORMAL_90
from elsewise.queries.query import Query

# The usual error on simulators that can replay such a change, as a share of its effect.
_ERROR = 0.5


def without_untested(query: Query) -> Query | None:
    """Return the query without its changes of parameters, if it has any that are in such doubt."""
    summary, do = query.system.hidden, query.hidden.do
    # A lone parameter in a plant's own equations has none of those troubles.
    if summary is None or (summary.estimator == "coefficients" and summary.n_parameters == 1):
        return None
    others = [change for change in do if change.variable not in summary.parameters]
    return (
        None if len(others) == len(do) else replace(query, hidden=replace(query.hidden, do=others))
    )


def widened(
    band: Float[np.ndarray, "3 case step shown"],
    effect: Float[np.ndarray, "case step shown"],
    switches: list[int],
) -> Float[np.ndarray, "3 case step shown"]:
    """Allow for an error in the parameters' standardised `effect`, wherever that reaches.

    A variable on which it is small, or passes through zero, shares in the error of the others.
    """
    usual = np.sqrt(np.mean(effect**2, axis=-1, keepdims=True))
    reach = NORMAL_90 * _ERROR * np.hypot(effect, usual) * (effect != 0)
    # A switch's band ends at its levels.
    reach[..., switches] = 0
    centre, low, high = band
    return np.stack(
        [centre, centre - np.hypot(centre - low, reach), centre + np.hypot(high - centre, reach)]
    )
