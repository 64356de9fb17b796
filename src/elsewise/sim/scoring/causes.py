"""Scores of learned parameters, context and local graphs, on a world with hidden causes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from elsewise.core.episodes import Episodes
from elsewise.model.world import WorldModel
from elsewise.sim import metrics
from elsewise.sim.scoring.states import Learned, Scores, arrange_states
from elsewise.sim.worlds import Counterfactual, HiddenCauses, Truth
from elsewise.sim.worlds.truth import BORROWS

# Each true hidden cause's learned ones: a parameter's match, or all of the context.
Partners = dict[str, tuple[str, ...]]

# Regressions are fitted and scored on different episodes, and need a few of each.
LEAST_EPISODES = 10
# An online estimate has seen next to nothing before this step.
_SETTLED = 5


def cause_scores(model: WorldModel, truth: Truth, episodes: Episodes) -> tuple[Scores, Partners]:
    """Score a model's hidden causes. A true one that it lacks scores as if nothing were known."""
    causes, kept = truth.causes, model.fitted.manifest.hidden
    assert causes is not None and kept is not None
    parameters: np.ndarray = np.empty((len(causes.parameter_values), 0))
    if kept.parameters:
        table = model.parameters(episodes).table.with_columns(step=0)
        parameters = _arrange(table, kept.parameters, truth, steps=1)[:, 0]
    matched = metrics.match_states(causes.parameter_values, parameters, rank=True).learned
    partners = dict.fromkeys(causes.context, kept.context) | {
        name: (kept.parameters[place],) if place >= 0 else ()
        for name, place in zip(causes.parameters, matched, strict=True)
    }
    scores = _parameter_scores(causes, parameters)
    chosen = set(model.graph(all=True).table.filter("selected")["cause", "effect"].rows())
    selected = [
        [any((own, state) in chosen for own in partners[name]) for state in truth.states]
        for name in causes.parameters + causes.context
    ]
    scores |= _edge_scores(causes, truth.states, np.array(selected))
    if causes.contacts:
        scores |= _contact_scores(causes, _opened(causes, model.graph(episodes).table, partners))
    if causes.context:
        smoothed, online = (
            _context(model, kept.context, truth, episodes, online) for online in (False, True)
        )
        scores |= _context_scores(causes, smoothed, online)
    if model.fitted.manifest.dynamics is not None:
        errors = {}
        for true in causes.borrowings:
            names, lenders = zip(
                *(change.split(BORROWS) for change in true.question.do), strict=True
            )
            do = [f"{own}{BORROWS}{lenders[0]}" for own in partners[names[0]]]
            errors[_borrowed(true)] = whatif_error(model, episodes, true, do)
        scores |= with_mean("borrowing_error", errors)
    return scores, partners


def trivial_scores(truth: Truth) -> Scores:
    """Score another episode's hidden causes, edges that are always open, and 'no change'."""
    causes = truth.causes
    assert causes is not None
    everything = np.ones((len(causes.parameters + causes.context), len(truth.states)), dtype=bool)
    scores = _parameter_scores(causes, np.roll(causes.parameter_values, 1, axis=0))
    scores |= _edge_scores(causes, truth.states, everything)
    if causes.contacts:
        scores |= _contact_scores(causes, np.ones_like(causes.touching))
    if causes.context:
        other = np.roll(causes.context_values, 1, axis=0)
        scores |= _context_scores(causes, other, other)
    return scores | with_mean("borrowing_error", {_borrowed(b): 1.0 for b in causes.borrowings})


def whatif_error(
    model: WorldModel, episodes: Episodes, true: Counterfactual, do: Sequence[str]
) -> float:
    """Ask a question in the model's own names, of the episodes that have a true answer."""
    if not do:
        return true.error(true.recorded)
    answered = set(map(str, range(len(true.values))))
    episodes = episodes.select([k for k, label in enumerate(episodes.ids) if label in answered])
    answer = model.whatif(episodes, true.question.start, steps=true.question.steps, do=do)
    return true.error(true.arrange(answer.table))


def with_mean(measure: str, parts: Scores) -> Scores:
    """Name each part after the measure, below the mean of those that are defined."""
    defined = [value for value in parts.values() if not np.isnan(value)]
    mean = {measure: float(np.mean(defined))} if defined else {}
    return mean | {f"{measure} {name}": float(value) for name, value in parts.items()}


def _parameter_scores(
    causes: HiddenCauses, learned: Float[np.ndarray, "episode learned"]
) -> Scores:
    matching = metrics.match_states(causes.parameter_values, learned, rank=True)
    sizes = dict(zip(causes.parameters, np.abs(matching.correlation), strict=True))
    by_pairs = metrics.best_pair_r2(causes.parameter_values, learned)
    return with_mean("parameter_mcc", sizes) | {"parameter_mcc_mlp": float(by_pairs.mean())}


def _edge_scores(
    causes: HiddenCauses, states: Sequence[str], selected: Bool[np.ndarray, "cause state"]
) -> Scores:
    pairs = (edge[:2] for edge in causes.edges)
    true = metrics.adjacency(pairs, causes.parameters + causes.context, states)
    return {"hidden_graph_f1": metrics.precision_recall(true, selected, own=True).f1}


def _opened(
    causes: HiddenCauses, edges: pl.DataFrame, partners: Partners
) -> Bool[np.ndarray, "episode time contact"]:
    """Mark the rows where the local graph holds any edge of each contact."""

    def learned(names: Iterable[str]) -> list[str]:
        return [own for name in names for own in partners.get(name, (name,))]

    members = []
    for number, contact in enumerate(causes.contacts):
        for cause, effect in product(learned(contact.causes), contact.effects):
            members += [(cause, effect, number)] + [(effect, cause, number)] * contact.either_way
    schema = {"cause": pl.String, "effect": pl.String, "contact": pl.Int64}
    rows = edges.join(pl.DataFrame(members, schema, orient="row"), on=["cause", "effect"])
    opened = np.zeros_like(causes.touching)
    opened[tuple(rows["episode", "step", "contact"].cast(pl.Int64).to_numpy().T)] = True
    return opened


def _contact_scores(
    causes: HiddenCauses, opened: Bool[np.ndarray, "episode time contact"]
) -> Scores:
    # An episode's last row moves nothing.
    true, found = (np.moveaxis(rows[:, :-1], 2, 0) for rows in (causes.touching, opened))
    each = {
        contact.name: metrics.precision_recall(acts, claimed, own=True).f1
        for contact, acts, claimed in zip(causes.contacts, true, found, strict=True)
    }
    return with_mean("contact_f1", each)


def _context(
    model: WorldModel, names: Sequence[str], truth: Truth, episodes: Episodes, online: bool
) -> Learned:
    assert truth.causes is not None
    count, steps, _ = truth.causes.context_values.shape
    if not names:
        return np.zeros((count, steps, 1))
    return _arrange(model.context(episodes, online=online).table, names, truth, steps)


def _context_scores(causes: HiddenCauses, smoothed: Learned, online: Learned) -> Scores:
    def probe(learned: Learned, first: int) -> float:
        true, learned = causes.context_values[:, first:-1], learned[:, first:-1]
        if not true.size:
            return float("nan")
        episode = np.indices(true.shape[:2])[0].ravel()
        rows = np.concatenate(true), np.concatenate(learned)
        return float(metrics.block_r2(*rows, episode, linear=True).mean())

    return {
        "context_r2": probe(smoothed, 0),
        "context_r2_online": probe(online, 0),
        f"context_r2_online_from_step_{_SETTLED}": probe(online, _SETTLED),
    }


def _arrange(table: pl.DataFrame, names: Sequence[str], truth: Truth, steps: int) -> Learned:
    assert truth.causes is not None
    like = truth.causes.context_values[:, :steps]
    return arrange_states(table, names, replace(truth, values=like))


def _borrowed(true: Counterfactual) -> str:
    return " ".join(change.partition(BORROWS)[0] for change in true.question.do)
