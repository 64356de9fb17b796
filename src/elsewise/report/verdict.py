"""In plain words: what to trust, and what not."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from elsewise.core.assessment import StateFit
from elsewise.core.errors import counted, listing
from elsewise.core.graph import ControlUse, Graph, Kind, controllers_of
from elsewise.core.hidden import ENOUGH_EPISODES_EACH, HiddenSummary
from elsewise.core.keypoints import Keypoints, OutcomeErrors
from elsewise.core.tracks import Tracks
from elsewise.fitted.identified import doubts, standings
from elsewise.fitted.manifest import DynamicsSummary, WorldManifest
from elsewise.observation.learned.identification import Perception
from elsewise.queries.caveats import LITTLE_VARIATION, is_tangled, loop_caveats

if TYPE_CHECKING:
    from elsewise.report.exhibits import ShownWhatIf

Level = Literal["trust", "care", "doubt"]
_LEAST_COVERAGE = 0.8
# Forecasts must cut the baseline's error to this share to count as useful.
_USEFUL = 0.9
# A hidden cause with this standard deviation keeps half the variance that it has unseen.
_VAGUE = 0.7
# Decibels that keypoints add to the empty scene: enough, and next to nothing.
_REDRAWN, _UNDRAWN = 6, 2
# A what-if with this share of a copy's squared error is clearly better.
_CLEAR = 0.7
# States that explain less of the motion than this miss a moving part.
_COVERED = 0.9


@dataclass(frozen=True)
class Finding:
    topic: str
    level: Level
    text: str


def verdict(manifest: WorldManifest, graph: Graph, trials: list["ShownWhatIf"]) -> list[Finding]:
    findings = [_on_graph(manifest, graph)]
    if manifest.perception is not None:
        findings.insert(0, _on_states(manifest.perception, manifest.layout.states))
    if manifest.tracks is not None:
        findings.insert(0, _on_tracks(manifest.tracks))
    if manifest.keypoints is not None:
        findings.insert(0, _on_keypoints(manifest.keypoints))
    if manifest.tested_hidden is not None:
        findings.append(_on_hidden(manifest, manifest.tested_hidden))
    if manifest.dynamics is not None:
        findings.append(_on_forecasts(manifest.forecast_fits, manifest.dynamics))
        outcomes = manifest.dynamics.outcomes
        findings.append(
            _on_outcomes(outcomes) if outcomes else _on_whatifs(manifest, graph, trials)
        )
    missed = manifest.perception is not None and _misses(manifest.perception)
    if missed or (manifest.tracks and manifest.tracks.explained < _COVERED):
        # What is missed may move all the rest.
        return [replace(own, level="care") if own.level == "trust" else own for own in findings]
    return findings


def _misses(perception: Perception) -> bool:
    return perception.explained is not None and perception.explained < _COVERED


def _on_tracks(tracks: Tracks) -> Finding:
    text = f"In held-out frames, they cover {tracks.explained:.0%} of what moves. "
    if tracks.explained >= _COVERED:
        return Finding("The tracks", "trust", text + "Check below that each is one thing.")
    text += (
        f"Principal components of the rest, shown below, redraw {tracks.redrawn:.0%} more, "
        "and are no physical quantities. "
        if tracks.redrawn
        else "The rest, shown below, is in no state. "
    )
    text += "If it matters, follow it with `point`."
    return Finding(
        "The tracks", "care" if tracks.explained + tracks.redrawn >= 0.5 else "doubt", text
    )


def _on_states(perception: Perception, names: list[str]) -> Finding:
    single, said = standings(perception, names)["single"], doubts(perception, names, names)
    text = f"Identified singly: {len(single)} of {len(names)}. "
    if said:
        text += " ".join([*said, "Edges and what-ifs that touch them may not be physical."])
    else:
        text += "Another seed finds the same ones, and no part of the data mixes them."
    if perception.explained is not None:
        text += f" They redraw {perception.explained:.0%} of what moves in held-out frames."
        text += " The rest is shown below." * _misses(perception)
    return Finding("The states", "trust" if not said else "care" if single else "doubt", text)


def _on_keypoints(keypoints: Keypoints) -> Finding:
    gain = keypoints.psnr - keypoints.empty_psnr
    text = (
        f"Held-out frames, drawn from {counted(len(keypoints.kind_of), 'keypoint')}, reach "
        f"{keypoints.psnr:.1f} dB, and the empty scene {keypoints.empty_psnr:.1f} dB. "
    )
    if gain >= _REDRAWN:
        return Finding("The keypoints", "trust", text + "Check below that each object has one.")
    text += "Much that moves is not drawn. Try more `keypoints`, or crop the videos."
    return Finding("The keypoints", "care" if gain >= _UNDRAWN else "doubt", text)


def _on_outcomes(outcomes: OutcomeErrors) -> Finding:
    paired = outcomes.repeated is not None
    copy = "copying the observed run or the start" if paired else "holding the objects still"
    text = (
        f"Over {outcomes.steps} steps of {counted(outcomes.runs, 'held-out run')}, the keypoints' "
        f"squared error is {outcomes.ratio:.0%} of that of {copy}. With another run's hidden "
        f"parameters it is {outcomes.swapped / max(outcomes.error, 1e-12):.2f} times as large. "
    )
    if outcomes.ratio > _USEFUL:
        return Finding("What-ifs", "doubt", text + "That is little or no gain. Record more runs.")
    text += (
        "An answer is one likely outcome, and has no band."
        if paired
        else "There were no paired runs, so answers to a changed first frame are untested."
    )
    return Finding("What-ifs", "trust" if paired and outcomes.ratio < _CLEAR else "care", text)


def _on_graph(manifest: WorldManifest, graph: Graph) -> Finding:
    across = graph.selected & graph.across
    rate = manifest.settings.false_discovery_rate
    from_hidden = across[len(manifest.layout.variables) :].sum()
    found = counted(across.sum(), "edge") + f", {from_hidden} from hidden causes" * bool(
        from_hidden
    )
    regressed = manifest.dynamics is not None and manifest.dynamics.regressed
    chance = "" if regressed else f"; about {rate * 100:g}% may be chance"
    text = (
        f"The test selects {found}{chance}. "
        if across.any()
        else "No edge between variables passes the test. Weak ones may need more data. "
    )
    worries = ["Some may only make up for the sensors' noise."] if regressed else []
    if unoriented := np.sum(across & (graph.kind == Kind.UNORIENTED)):
        worries.append(
            f"For {unoriented} of them, which act within a step, the direction is unknown."
        )
    if shared := np.sum(np.triu((graph.kind == Kind.SHARED_CAUSE)[: graph.kind.shape[1]])):
        worries.append(
            f"A cause that was not logged seems to join {counted(shared, 'pair')} of states."
        )
    if manifest.perception or manifest.keypoints:
        worries.append("Small errors in learned states add weak edges, so go by the strongest.")
    laws = controllers_of(manifest.controls)
    text += f"{counted(len(laws), 'column')} set by feedback: see the controllers. " * bool(laws)
    if _tangled(manifest) or not all(own.excitation.enough for own in laws):
        worries.append("Under feedback, an edge may show the controller's habits, not physics.")
    unseen = "neither logged nor learned" if from_hidden else "not logged"
    text += " ".join([*worries, f"An edge can also come from a slow cause that was {unseen}."])
    return Finding("The graph", "care" if worries else "trust", text)


def _tangled(manifest: WorldManifest) -> list[ControlUse]:
    modelled = manifest.dynamics is not None and manifest.dynamics.models_disturbances
    return [own for own in manifest.controls if is_tangled(own, modelled)]


def _on_hidden(manifest: WorldManifest, hidden: HiddenSummary) -> Finding:
    if not hidden.causes:
        text = "None was found, so all were dropped. A weak one may need more or longer episodes."
        return Finding("Hidden causes", "care", text)
    entangled = [cause.name for cause in hidden.causes if cause.entangled_locally]
    idle = [cause.name for cause in hidden.causes if not cause.children]
    vague = [cause.name for cause in hidden.causes if cause.std > _VAGUE]
    single = len(hidden.causes) - len({*entangled, *idle})
    said = [f"Identifiable: {single} of {len(hidden.causes)}."]
    if (ratio := hidden.error_ratio) is not None:
        said.append(f"With them, the held-out forecast error is {ratio:.0%} of that without.")
    worries = [
        f"{worry}: {listing(names)}."
        for worry, names in (
            ("Entangled, and so perhaps mixtures of several quantities", entangled),
            ("Driving next to nothing", idle),
            ("Usually left vague by the recording", vague),
        )
        if names
    ]
    if manifest.episodes < ENOUGH_EPISODES_EACH * len(hidden.parameters):
        worries.append(
            f"{manifest.episodes} episodes are few: parameters may only tell them apart."
        )
    unused = manifest.dynamics is not None and not manifest.dynamics.reads_hidden
    if unused:
        worries.append("Answers use them only when `do` changes one.")
    elif ratio is not None and ratio >= 1:
        worries.append("They may describe the recordings, but they do not help to predict them.")
    level: Level = "doubt" if unused and not single else "care" if worries else "trust"
    return Finding("Hidden causes", level, " ".join(said + worries))


def _on_forecasts(fits: dict[str, StateFit], dynamics: DynamicsSummary) -> Finding:
    ratios = {name: fit.error / fit.baseline_error for name, fit in fits.items()}
    weak = [name for name, ratio in ratios.items() if ratio > _USEFUL]
    narrow = [name for name, fit in fits.items() if fit.coverage < _LEAST_COVERAGE]
    text = (
        f"Over {dynamics.held_out.horizon} held-out steps, the median state's error is "
        f"{np.median([*ratios.values()] or [0]):.0%} of that of repeating the last value. "
        "Longer forecasts are untested."
    )
    if weak:
        text += f" Do not rely on those of {listing(weak)}: they are little or no better than that."
    if narrow:
        text += f" The bands of {listing(narrow)} are too narrow."
    level: Level = "doubt" if 2 * len(weak) > len(fits) else "care" if weak or narrow else "trust"
    return Finding("Forecasts", level, text)


def _on_whatifs(manifest: WorldManifest, graph: Graph, trials: list["ShownWhatIf"]) -> Finding:
    learned = manifest.tested_hidden is not None and bool(manifest.tested_hidden.causes)
    laws = controllers_of(manifest.controls)
    if weak := loop_caveats(laws):
        return Finding("What-ifs", "doubt", " ".join(weak))
    if not trials:
        text = (
            "No edge between variables is used, so only a change to a hidden cause moves another."
            if learned
            else "No edge is used, so a change moves nothing else."
        )
        return Finding("What-ifs", "care", text)
    if reacting := _tangled(manifest):
        free = [control.unexplained for control in reacting]
        unsigned = sum(
            t.most_moved["low"] < t.most_moved["recorded"] < t.most_moved["high"]
            for t in trials
            if t.most_moved["low"] is not None
        )
        text = (
            "The logs are closed-loop: history and the states predict "
            f"{1 - np.mean(free):.1%} of what the controls did, so a control's effect is tangled "
            "with whatever it answered. The true effects may lie far outside "
            "the bands, however good the forecasts are. "
        )
        if unsigned:
            text += f"In {unsigned} of the {len(trials)} what-ifs below, even the sign is open. "
        text += "To pin them down, record runs with random offsets on the controls."
        return Finding("What-ifs", "doubt", text)
    worries = []
    looped = {own.name for own in manifest.layout.columns if own.looped}
    free_controls = [own for own in manifest.controls if own.name not in looped]
    if smooth := [c.name for c in free_controls if c.unexplained < LITTLE_VARIATION]:
        worries.append(
            f"{listing(smooth)} varied smoothly or not at all, so sudden changes are untested."
        )
    if graph.correlated.any():
        worries.append("Some states move together within a step, and no change travels that way.")
    inferred = learned and manifest.dynamics is not None and manifest.dynamics.reads_hidden
    instruments = dict.fromkeys(name for own in laws for name in own.excitation.instruments)
    opening = (
        f"The logs are closed-loop. The plant is known from {', '.join(instruments) or 'dither'}."
        if laws
        else "The controls did not answer the states, so their effects can be read from these logs."
        if manifest.controls
        else "No control was logged, so these rest on there being no further hidden causes."
        if inferred
        else "No control was logged, so these rest on the graph being free of hidden causes."
    )
    text = " ".join([opening, *worries, "Stay within the recorded ranges."])
    return Finding("What-ifs", "trust" if manifest.controls and not worries else "care", text)
