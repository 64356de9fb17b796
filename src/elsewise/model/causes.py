"""Hidden causes and local graphs as tables. The episodes are already the model's states."""

from typing import TYPE_CHECKING

import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.core.errors import listing
from elsewise.core.hidden import HiddenSummary
from elsewise.model.tables import state_table

if TYPE_CHECKING:
    from elsewise.inference.variational.estimator import Gaussian, Posterior, VariationalPosterior

# A posterior this wide is mostly the prior.
_VAGUE = 0.8


def parameter_table(
    inference: "Posterior", hidden: HiddenSummary, episodes: Episodes
) -> pl.DataFrame:
    """List each episode's parameters, and then their standard deviations."""
    ids = pl.Series("episode", episodes.ids, dtype=pl.String)
    return ids.to_frame().hstack(_columns(inference.parameters, hidden.parameters).get_columns())


def context_table(
    inference: "VariationalPosterior", hidden: HiddenSummary, episodes: Episodes, online: bool
) -> pl.DataFrame:
    """List each row's context, and then its standard deviations."""
    belief = inference.online_context() if online and hidden.context else inference.context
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


def _columns(belief: "Gaussian", names: tuple[str, ...]) -> pl.DataFrame:
    means = dict(zip(names, belief.mean.T.numpy(), strict=True))
    spreads = zip(names, belief.deviation.T.numpy(), strict=True)
    return pl.DataFrame(means | {f"sd_{name}": spread for name, spread in spreads})
