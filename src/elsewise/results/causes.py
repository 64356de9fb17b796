"""Hidden causes as tables. The episodes are already the model's states."""

import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.core.errors import listing
from elsewise.core.estimator import Gaussian, Posterior
from elsewise.core.hidden import HiddenSummary
from elsewise.results.tables import state_table

# A posterior this wide is mostly the prior.
_VAGUE = 0.8


def parameter_table(
    posterior: Posterior, hidden: HiddenSummary, episodes: Episodes
) -> pl.DataFrame:
    """List each episode's parameters, and then their standard deviations."""
    ids = pl.Series("episode", episodes.ids, dtype=pl.String)
    return ids.to_frame().hstack(_columns(posterior.parameters, hidden.parameters).get_columns())


def context_table(
    posterior: Posterior, hidden: HiddenSummary, episodes: Episodes, online: bool
) -> pl.DataFrame:
    """List each row's context, and then its standard deviations."""
    belief = posterior.filtered_context if online else posterior.context
    keys = state_table(episodes.values[:, :0], [], episodes)
    return keys.hstack(_columns(belief, hidden.context).get_columns())


def without_spread(table: pl.DataFrame) -> pl.DataFrame:
    return table.drop(pl.selectors.starts_with("sd_"))


def vague_parameters(table: pl.DataFrame, hidden: HiddenSummary) -> tuple[str, ...]:
    """Name the episodes that say next to nothing about a parameter."""
    return tuple(
        f"These episodes hardly show '{name}', so it stays near its mean of 0: {listing(ids)}."
        for name in hidden.parameters
        if (ids := table.filter(pl.col(f"sd_{name}") > _VAGUE)["episode"].to_list())
    )


def _columns(belief: Gaussian, names: tuple[str, ...]) -> pl.DataFrame:
    means = dict(zip(names, belief.mean.T.numpy(), strict=True))
    spreads = zip(names, belief.std.T.numpy(), strict=True)
    return pl.DataFrame(means | {f"sd_{name}": spread for name, spread in spreads})
