"""What a planner takes from its logs, and the user's words about their columns."""

import re
from dataclasses import replace

import numpy as np

from elsewise.control.endings import ended
from elsewise.control.settings import Limits
from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import ElsewiseError, listing, match_name
from elsewise.core.options import Names
from elsewise.fitting.source import names_in

_ENDINGS = {
    "terminated": r"(is_)?termina(ted|ls?|tions?)",
    "truncated": r"(is_)?(truncat(ed|ions?)|time_?outs?)",
    "done": r"(is_)?dones?",
}


def with_endings(episodes: Episodes) -> Episodes:
    """Take the columns that flag an episode's end out of the states, and keep what they say."""
    layout, last, flags, kept = episodes.layout, episodes.bounds[1:] - 1, {}, []
    for k, column in enumerate(layout.columns):
        kind = next((x for x, own in _ENDINGS.items() if re.fullmatch(own, column.name, re.I)), "")
        values = episodes.values[:, k]
        if kind and column.role == "state" and not np.nan_to_num(np.delete(values, last)).any():
            flags[kind] = np.nan_to_num(values[last]) != 0
        else:
            kept.append(k)
    truncated = flags.get("truncated", episodes.truncated)
    terminated = flags.get("terminated", episodes.terminated)
    # Where all are done, that may as well be by the clock.
    if terminated is None and "done" in flags and not flags["done"].all():
        terminated = flags["done"] & ~np.asarray(False if truncated is None else truncated)
    return replace(
        episodes,
        layout=layout.model_copy(update={"columns": tuple(layout.columns[k] for k in kept)}),
        values=episodes.values[:, kept],
        terminated=terminated,
        truncated=truncated,
    )


def to_act_on(episodes: Episodes, reward: str | None) -> Episodes:
    """Keep the states, the controls and the reward, and refuse what cannot be acted on."""
    layout, split = episodes.layout, len(episodes.layout.variables)
    if not layout.controls:
        raise ElsewiseError("A planner needs actions to learn from. Name them with `controls`.")
    kept = list(range(split))
    if reward:
        names = [column.name.casefold() for column in layout.columns]
        # A vector of one number, such as `reward.0`, answers to its shorter name.
        wanted = " ".join(reward.split()).casefold()
        kept += [k for k in range(split, len(names)) if f"{names[k]}.".startswith(f"{wanted}.")][:1]
        if len(kept) == split or np.isnan(episodes.values[:, kept[-1]]).all():
            raise ElsewiseError(f"`reward` names '{reward}', but the logs hold no numbers there.")
        if np.nanmin(rewards := episodes.values[:, kept[-1]]) == np.nanmax(rewards) and not (
            np.nanmax(rewards) and ended(episodes).any()
        ):
            raise ElsewiseError(
                f"`reward` names '{reward}', which is {np.nanmax(rewards):g} in every row, so no "
                "action did better than another. Drop `reward` to imitate, or log one that varies."
            )
    used = (layout.columns[k] for k in kept)
    if words := [own.name for own in used if own.categories and own.role != "control"]:
        raise ElsewiseError(f"Only actions may be words, but {listing(words)} are. Code them.")
    # An action is given as it was logged, never unwrapped.
    columns = tuple(
        column if column.role == "state" else column.model_copy(update={"wraps": None})
        for column in (layout.columns[k] for k in kept)
    )
    layout = layout.model_copy(update={"columns": columns})
    return replace(episodes, layout=layout, values=episodes.values[:, kept])


def goal_columns(goal: Names, episodes: Episodes) -> tuple[str, ...]:
    states = episodes.layout.states
    found = (match_name(name, states, "`goal`", "the list of states") for name in names_in(goal))
    return tuple(dict.fromkeys(found))


def parse_limits(given: Names, layout: Layout) -> Limits:
    limits = {}
    for text in [given] if isinstance(given, str) else given or ():
        name, _, ends = text.rpartition("=")
        try:
            low, high = ends.split(":")
            span = float(low.strip() or "-inf"), float(high.strip() or "inf")
        except ValueError:
            span = np.nan, np.nan
        if not (name and span[0] <= span[1]):
            raise ElsewiseError(f"`limit='{text}'` is no range. Write NAME=LOW:HIGH, as u=-1:0.5.")
        name = match_name(name, layout.controls, "`limit`", "the list of controls")
        if layout.columns[layout.variables.index(name)].categories:
            raise ElsewiseError(f"`limit` names '{name}', whose values are words. Drop it.")
        limits[name] = span
    return limits
