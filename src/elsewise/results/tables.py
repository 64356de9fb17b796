"""Graphs, states, hidden causes and checks as tables in the user's names."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from elsewise.core.assessment import Assessment
from elsewise.core.controllers import Controller
from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import listing
from elsewise.core.estimator import Gaussian, Posterior
from elsewise.core.graph import Graph, Kind
from elsewise.core.hidden import HiddenSummary
from elsewise.core.tracks import Tracks

# A posterior this wide is mostly the prior.
_VAGUE = 0.8
# Online, parameters are inferred again each time that an episode has grown by this factor.
_GROWTH, _DRAWS = 1.25, 65


def edge_table(
    graph: Graph,
    causes: Sequence[str],
    controllers: Sequence[Controller] = (),
    tracks: Tracks | None = None,
) -> pl.DataFrame:
    """List every cause against every state, and controllers and constraints, by falling score.

    Own pasts come last.
    """
    cause, effect = np.indices(graph.lag.shape).reshape(2, -1)
    names = pl.Series(causes)
    plant = pl.DataFrame(
        {
            "cause": names.gather(cause),
            "effect": names.gather(effect),
            "lag": graph.lag.ravel(),
            "kind": pl.Series([kind.label for kind in Kind]).gather(graph.kind.ravel()),
            "score": graph.score.ravel(),
            "strength": graph.strength.ravel(),
            "p_value": graph.p_value.ravel(),
            "selected": graph.selected.ravel(),
            "used": graph.used.ravel(),
        }
    )
    rows = [
        (one.name, own.output, one.delay, "controller", one.score, one.strength, chance, True, True)
        for own in controllers
        for one in own.inputs
        for chance in [math.erfc(one.score / 2**0.5)]
    ]
    # A constraint is no test's result, and scores as the best that is.
    top = float(graph.score.max(initial=0))
    rows += [
        (cause, name, 0, "constraint", top, 1.0, 0.0, True, True)
        for name, causes in (tracks.settled if tracks else ())
        for cause in causes
    ]
    edges = pl.concat([plant, pl.DataFrame(rows, plant.schema, orient="row")])
    return edges.sort(
        pl.col("cause") != pl.col("effect"), "score", descending=True, maintain_order=True
    )


def state_table(states: np.ndarray, names: list[str], episodes: Episodes) -> pl.DataFrame:
    """List each row's states, by episode and step."""
    episode = episodes.episode_of(np.arange(len(states)))
    columns = {
        "episode": pl.Series(episodes.ids, dtype=pl.String).gather(episode),
        "step": np.arange(len(states)) - episodes.bounds[episode],
    }
    names = [f"{name} (state)" if name in columns else name for name in names]
    return pl.DataFrame(columns | dict(zip(names, states.T, strict=True)), nan_to_null=True)


def check_table(
    found: Assessment, reference: Assessment, layout: Layout, changed: Sequence[str]
) -> pl.DataFrame:
    """List each state's figures on new recordings, judged against those on held-out ones."""
    table = pl.DataFrame(
        {
            "variable": name,
            "steps": found.horizon,
            "error": new.error,
            "baseline_error": new.baseline_error,
            "coverage": new.coverage,
            "noise_ratio": new.noise / old.noise,
            "changed": name in changed,
        }
        for name, new, old in zip(layout.states, found.states, reference.states, strict=True)
    )
    units = pl.Series("unit", [layout.units.get(name) for name in layout.states], pl.String)
    return table.with_columns(units) if layout.units else table


def parameter_table(
    posterior: Posterior, hidden: HiddenSummary, episodes: Episodes
) -> pl.DataFrame:
    """List each episode's parameters, and then their standard deviations."""
    ids = pl.Series("episode", episodes.ids, dtype=pl.String)
    return ids.to_frame().hstack(_columns(posterior.parameters, hidden.parameters).get_columns())


def online_parameter_table(
    posterior: Posterior, hidden: HiddenSummary, episodes: Episodes
) -> pl.DataFrame:
    """List them for each row, as a forecast or a planner's world model would take them there."""
    ages = np.unique(np.floor(_GROWTH ** np.arange(100))).astype(int) - 1
    steps, rows = episodes.steps, np.arange(len(episodes.values))
    known = rows - steps + ages[np.searchsorted(ages, steps, "right") - 1]
    last, back = np.unique(known, return_inverse=True)
    draws = next(posterior.predicted(last, _DRAWS))[..., : hidden.n_parameters]
    spreads = (draws[:, 1:] - draws[:, :1]).square().mean(dim=1).sqrt().diag_embed()
    columns = _columns(Gaussian(draws[back, 0], spreads[back]), hidden.parameters)
    return state_table(episodes.values[:, :0], [], episodes).hstack(columns.get_columns())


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
