"""How far back the tests and mechanisms may look."""

from elsewise.core.channels import Series
from elsewise.core.errors import ElsewiseError, counted

# With one more row for an angle's change, twenty rows of history always suffice.
DEFAULT_MAX_LAG = 19
_LEAST_ROWS = 20
_PLENTY = 3000


def choose_max_lag(series: Series, lags: int | None) -> int:
    """Return the longest lag that costs few of the rows; the user's `lags` if given."""
    channels = series.channels.shape[1]
    needed = max(_LEAST_ROWS, 2 * channels + 5)
    available = len(series.rows_after(lags or 1))
    if available < needed:
        remedy = "lower `lags`" if (lags or 1) > 1 else "leave out columns with `ignore`"
        raise ElsewiseError(
            f"Only {available} rows follow {counted(lags or 1, 'complete row')} of their episode, "
            f"and {len(series.scaling.variables)} variables need at least {needed}. "
            f"Record more or longer episodes, or {remedy}."
        )
    if lags is not None:
        return lags

    def affordable(max_lag: int) -> bool:
        left = len(series.rows_after(max_lag))
        share = 0.55 if max_lag <= 3 or left >= _PLENTY else 0.95
        return left >= max(needed, share * available)

    return next(max_lag for max_lag in range(DEFAULT_MAX_LAG, 0, -1) if affordable(max_lag))
