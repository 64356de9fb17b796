"""Decides which columns are set by feedback.

An exact law can be solved for any of its columns, so the data alone cannot name its output. What
does is its form: a controller drives a difference to zero, its terms pull the same way, and it
passes on the noise of the sensor that it reads.
"""

from collections.abc import Collection, Mapping
from itertools import chain
from typing import NamedTuple

import networkx as nx
import numpy as np
from jaxtyping import Bool

from elsewise.core.controllers import ENOUGH_EVIDENCE, EXACT, Controller
from elsewise.core.episodes import Episodes, Layout
from elsewise.feedback.describing import controller_of, in_units
from elsewise.feedback.laws import FLAWLESS, D, I, Law, P, plainest_law
from elsewise.feedback.policies import find_policy, with_curves
from elsewise.feedback.relays import fit_relay
from elsewise.feedback.sample import Sample
from elsewise.feedback.screening import Lead, Screen

MOST_VARIABLES, _LEAST_ROWS = 128, 100
# Shares of a column's surprises: explained by a rough law, and one under much dither.
_ROUGH, _FAINT = 0.5, 0.02
_ANSWERING, _DEEPEST, _FEW, _NEARLY = 60.0, 3, 3, 0.95
# The deviance in each row by which a relay that is not listed must move what it reads.
_DRIVING = 0.03
_TIE, _MANY = 0.01, 8


class _Candidate(NamedTuple):
    lead: Lead
    law: Law | None = None
    # Of two laws that are one relation, the higher is taken.
    rank: tuple[bool, int, bool] = (False, 0, False)


_NONE = _Candidate(Lead([], 0, 0))


def is_searched(episodes: Episodes) -> bool:
    few = 1 < len(episodes.layout.variables) <= MOST_VARIABLES
    seen = np.isfinite(episodes.variables).any(axis=0).all()
    return bool(few and seen and np.sum(episodes.ages > 3) >= _LEAST_ROWS)


def find_controllers(
    sample: Sample,
    layout: Layout,
    reacting: Collection[int],
    forbidden: Bool[np.ndarray, "cause effect"],
) -> list[Controller]:
    """The states' past is known to foretell the `reacting` controls. Outer loops come first."""
    names, n_states = layout.variables, len(layout.states)
    screen, columns = Screen(sample, n_states), layout.columns[: len(names)]
    usable = (np.ptp(sample.values, axis=1) > 0) & np.array([not own.categories for own in columns])
    two = (sample.saturated(k).all() for k in range(len(names)))
    switches = usable & np.fromiter(two, bool)
    settings = [k for k in np.flatnonzero(usable).tolist() if k >= n_states or sample.stepped(k)]
    moving = [k for k in settings if not sample.stepped(k)]
    others = usable & ~np.isin(np.arange(len(names)), moving)
    driven = [k for k in moving if screen.lead(k, others).explained > _NEARLY]

    def attempt(output: int, barred: Collection[int]) -> _Candidate:
        allowed, listed = usable & ~forbidden[:, output], output >= n_states
        allowed[[output, *barred]], lead, law = False, _NONE.lead, None
        if switches[output]:
            sources = np.flatnonzero(allowed & ~switches).tolist()
            measured = [k for k in sources if k not in settings]
            law = fit_relay(sample, output, measured, [k for k in sources if k in settings])
        elif not sample.stepped(output):
            lead = screen.lead(output, allowed)
            # Two outputs that move as one would each explain all of the other.
            twins = [k for k in lead.inputs[:1] if k in moving and sample.alike(k, output)]
            if listed and twins:
                return attempt(output, {*barred, *twins})
            # Among many inputs, only an exact law is more than a description of the log.
            least = 0 if listed and len(lead.inputs) <= _FEW else _NEARLY
            if lead.explained > least and any(k < n_states for k in lead.inputs):
                law = plainest_law(sample, output, lead, n_states, least, settings)
            siblings = {*driven} & {*law.inputs} - {*chain(*law.pairs)} if law else ()
            # Outputs that read the same sensors stand in for each other's inputs.
            if siblings and len(lead.inputs) > _FEW:
                return attempt(output, {*barred, *driven}) if listed else _Candidate(lead)
        if law is None or all(k in settings for k in law.inputs):
            return _Candidate(lead)
        # Any size will do for a listed control that passes on its sensors' noise.
        noisy = listed and lead.answering > _ANSWERING and not sample.smooth(output)
        small = len(law.inputs) <= _FEW or noisy
        if law.hysteresis is not None:
            fits = True
        elif (law.explained > EXACT) + small + law.agreed(settings) < 2:
            # Two of three make a law credible: it is exact, small, or of the usual form.
            fits = False
        elif law.explained < EXACT and law.memory == 1 and not law.pairs:
            # A lasting remainder may be an answer to something unlogged, and so no excitation.
            fits = False
        elif output in reacting:
            fits = law.explained > _FAINT
        else:
            fits = _answers(sample, law, lead) if listed else _is_pid(sample, law, settings)
        # A second attempt has the less likely inputs, so only an exact law counts.
        fits = fits and (law.explained > EXACT or not barred)
        rank = bool(law.pairs) or law.integrates, _passes_on(sample, law), listed
        return _Candidate(lead, law if fits else None, rank)

    outputs = np.flatnonzero(usable & [not own.wraps for own in columns]).tolist()
    candidates = {output: attempt(output, ()) for output in outputs}
    for _ in range(_DEEPEST):
        # The setpoint of an inner loop may have read that loop backwards.
        reads = nx.DiGraph([(k, law.output) for law in _acyclic(candidates) for k in law.inputs])
        for own in reads:
            if (later := nx.descendants(reads, own)) & {*candidates.get(own, _NONE).lead.inputs}:
                candidates[own] = attempt(own, later)
    laws = _acyclic(candidates)
    outputs = [law.output for law in laws]
    readable = others & ~np.isin(np.arange(len(names)), outputs)
    laws = [
        with_curves(sample, law, readable & ~forbidden[:, law.output])
        if readable[law.inputs].all()
        else law
        for law in laws
    ]
    found = [controller_of(sample, law, {*settings, *outputs}, names, n_states) for law in laws]
    # A lamp switches at a threshold too, but moves nothing.
    needed = max(_DRIVING * len(sample.age), ENOUGH_EVIDENCE)
    controllers, late = [], {*names[:n_states]} - {names[k] for k in outputs}
    for own in found:
        if own and (own.listed or own.hysteresis is None or own.excitation.evidence > needed):
            prompt = all(one.delay or one.name not in late for one in own.inputs)
            controllers.append(own.model_copy(update={"prompt": prompt}))
            late |= set() if prompt else {own.output}
    known = np.isin(names, [own.output for own in controllers])
    plain = usable & ~known & ~switches & [not own.wraps for own in columns]
    # Among many states, the test of which controls react is blunt. Where there are loops, a faint
    # sign of one more is then enough.
    faint = _ANSWERING / 2 if controllers and n_states > _MANY else np.inf
    read = np.isin(names, [one.name for own in controllers for one in own.inputs])
    for output in sorted({*moving} & {*np.flatnonzero(plain).tolist()}):
        allowed = others & ~forbidden[:, output] & ~known
        least = 0 if output in reacting else np.inf if read[output] else faint
        controllers += find_policy(screen, output, allowed, least, names)
    return controllers


def _answers(sample: Sample, law: Law, lead: Lead) -> bool:
    """Say whether a listed control follows the states, and not they it within the row."""
    if law.pairs or law.integrates or lead.answering > _ANSWERING:
        return law.explained > (_FAINT if lead.answering > _ANSWERING else _ROUGH)
    # It may be either way round, unless the column looks made up or is only read back.
    own = sample.values[law.output]
    white = np.mean(own * own[sample.back(1)]) < 0.1 and (len(law.inputs) > 1 or law.gains[0, D])
    copied = np.isclose(in_units(sample, law)[:, P], 1, atol=0.01).any()
    return law.explained > EXACT and not (white or sample.smooth(law.output) or copied)


def _passes_on(sample: Sample, law: Law) -> int:
    """Return 1 if the output is rougher than any input makes it, and -1 if it is smoother.

    The surprises of inputs add up. Solved for one of those, a law would have them cancel.
    """
    changes = sample.changes[[law.output, *law.inputs]]
    own, *others = np.std(changes - changes[:, sample.back(1)], axis=1)
    ratio = own / np.max(abs(law.gains @ [1, 1, 1 - law.filter]) * others)
    return int(ratio > 1 + _TIE) - int(ratio < 1 - _TIE)


def _is_pid(sample: Sample, law: Law, settings: Collection[int]) -> bool:
    """Tell a controller among the states from a sum, a rate, an integral or a lag of others."""
    every, setting = in_units(sample, law), np.array([k in settings for k in law.inputs])
    gains, given = every[~setting], every[setting]
    if law.explained < EXACT or not law.agreed(settings):
        return False
    if law.integrates:
        return bool(gains[:, I].any() and (abs(gains[:, I]) < abs(gains[:, P])).all())
    # A joint nearly obeys a law that trails its command, and among many gains two pair by chance.
    trails = -given[:, D] * given[:, P] > (1 + _TIE) * given[:, P] ** 2
    if (trails.any() and law.explained < FLAWLESS) or len(gains) > _FEW:
        return False
    follows = any(k in settings for pair in law.pairs for k in pair)
    return follows and bool(gains[:, D].any() or not np.allclose(abs(gains[:, P]), 1, atol=1e-3))


def _acyclic(candidates: Mapping[int, _Candidate]) -> list[Law]:
    """Drop each law that is a better one read backwards, and put the rest in order."""
    reads, kept = nx.DiGraph(), dict[int, Law]()
    ranked = sorted(candidates.values(), key=lambda own: own.rank, reverse=True)
    for law in (own.law for own in ranked if own.law):
        trial = nx.compose(reads, nx.DiGraph([(own, law.output) for own in law.inputs]))
        if nx.is_directed_acyclic_graph(trial):
            reads, kept[law.output] = trial, law
    return [kept[own] for own in nx.topological_sort(reads) if own in kept]
