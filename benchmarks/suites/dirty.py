"""Plants with known wiring, logged through each fault of real sensors, alone and mixed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.dirt import FAULTS, Dirt, Rig, empty
from benchmarks.methods import cleaning, ours
from benchmarks.plants import PLANTS, Plant, Rows, network, unrelated
from benchmarks.problems import FreeRun, GraphEstimate, Predictor, Recording
from benchmarks.suites.suite import Bench, Heading, Job, Method, Scores, Suite, system_seeds
from elsewise.sim import metrics
from elsewise.sim.worlds import Question

ROWS, LATER_ROWS = 2000, 1000
_QUESTIONS, _FORECASTS, _STEPS = 4, 20, 40
# Families with a plant of their own.
_SPECIAL: dict[str, tuple[Callable[[np.random.Generator], Plant], Dirt, int]] = {
    "sparse": (partial(network, size=18), Dirt((), (partial(empty, share=0.3),)), 5),
    "unrelated_cycle": (unrelated, FAULTS["cycle"], 20),
    "unrelated_trend": (unrelated, FAULTS["trend"], 20),
}

Contestant = Callable[[Recording, FreeRun, int], tuple[GraphEstimate, Predictor]]


@dataclass(frozen=True)
class Trial:
    """One long log. Methods are fitted on its first `ROWS`, and asked about the rest."""

    plant: Plant
    draws: tuple[Rows, Rows]
    truth: Rows
    # As sound sensors would read it, and as it is logged.
    sound: Rows
    log: Rows

    @classmethod
    def of(cls, family: str, instance: str) -> "Trial":
        name, _, seed = instance.rpartition("-")
        make, dirt = _SPECIAL[family][:2] if family in _SPECIAL else (PLANTS[name], FAULTS[family])
        plant = make(rng := np.random.default_rng(int(seed)))
        truth = plant.run(*(draws := plant.draw(ROWS + LATER_ROWS, rng)))
        rig, sound = Rig.of(truth[:ROWS, : len(plant.states)], rng), truth.copy()
        for fault in dirt.added:
            fault(sound, rig, rng)
        log = sound.copy()
        for part in log[:ROWS], log[ROWS:]:
            for fault in dirt.spoiled:
                fault(part, rig, rng)
        return cls(plant, draws, truth, sound, log)

    @property
    def training(self) -> Recording:
        return Recording([self.log[:ROWS]], tuple(self.plant.states), self.plant.controls)

    def effect(self, question: Question) -> Rows:
        controls = self.draws[0].copy()
        controls[question.start - len(self.truth) :, 0] += self.plant.shift
        return (self.plant.run(controls, self.draws[1]) - self.truth)[
            question.rows, : len(self.plant.states)
        ]


def on_graph(trial: Trial, estimate: GraphEstimate) -> Scores:
    recording = trial.training
    truth = metrics.adjacency(sorted(trial.plant.edges), recording.variables, recording.states)
    selected = estimate.selected[:, : len(recording.states)]
    claimed, false = (int(metrics.cross_pairs(own).sum()) for own in (selected, selected & ~truth))
    found = 2 * (claimed - false) / max(claimed + len(trial.plant.edges), 1)
    return {"false_share": false / max(claimed, 1), "f1": found, "any_edge": float(claimed > 0)}


def on_answers(trial: Trial, predictor: Predictor) -> Scores:
    plant, n = trial.plant, len(trial.plant.states)
    scale, last = trial.truth[:ROWS, :n].std(axis=0), len(trial.log) - plant.horizon
    true, found = [], []
    for start in np.linspace(ROWS + 100, last, _QUESTIONS).astype(int).tolist():
        asked = (
            Question(do=(f"{plant.controls[0]}+={size}",), start=start, steps=plant.horizon)
            for size in (plant.shift, 0)
        )
        answer, idle = (predictor.whatif(trial.log[None], question := own) for own in asked)
        true.append(trial.effect(question))
        found.append(
            np.concatenate([answer.mean, *(answer.band or [np.nan * answer.mean] * 2)]) - idle.mean
        )
    effect, (mean, low, high) = np.array(true) / scale, np.stack(found, axis=1) / scale
    moved = np.abs(effect) > 1e-9
    scores = {"whatif_error": float(np.linalg.norm(mean - effect) / np.linalg.norm(effect))}
    if answer.band is None:
        return scores
    inside = []
    for start in np.linspace(ROWS + 20, len(trial.log) - _STEPS, _FORECASTS).astype(int).tolist():
        window = trial.log[None, : start + _STEPS].copy()
        window[0, start:] = np.where(
            np.arange(window.shape[2]) < n, np.nan, trial.sound[start : start + _STEPS]
        )
        band = predictor.forecast(window, start).band
        assert band is not None
        inside.append(metrics.coverage(*band, trial.sound[None, start : start + _STEPS, :n]))
    covered = metrics.coverage(low[moved] - 1e-9, high[moved] + 1e-9, effect[moved])
    return scores | {"whatif_coverage": covered, "forecast_coverage": float(np.mean(inside))}


def _measure(fit: Contestant, job: Job, bench: Bench) -> list[Scores]:
    trial = Trial.of(job.family, job.instance)
    task = FreeRun(200, metrics.rmse, steps=min(trial.plant.horizon, 100), stride=10)
    estimate, predictor = fit(trial.training, task, job.seed)
    return [
        on_graph(trial, estimate) | (on_answers(trial, predictor) if trial.plant.controls else {})
    ]


def _instances(family: str, data: object) -> list[str]:
    if family in _SPECIAL:
        return [f"{family}-{seed}" for seed in system_seeds(_SPECIAL[family][2])]
    return [f"{name}-{seed}" for name in PLANTS for seed in system_seeds(1 + (family == "mixed"))]


def _tables(caption: str, metric: str, form: str) -> dict[str, list[Heading]]:
    halves = list(FAULTS)[:7], list(FAULTS)[7:]
    return {
        caption + ", continued" * k: [Heading(family, family, metric, form) for family in half]
        for k, half in enumerate(halves)
    }


DIRTY: Suite[Contestant] = Suite(
    (*FAULTS, *_SPECIAL),
    _instances,
    {
        "elsewise": Method(("elsewise",), ours.graph_and_predictor, cap=600),
        "cleaned": Method(("cleaned, then PCMCI and ARX",), cleaning.pcmci_and_arx, "tigramite"),
    },
    _measure,
    tables={
        **_tables("False share of the selected edges", "false_share", ".0%"),
        **_tables("F1", "f1", ".2f"),
        **_tables("What-if error as a share of the true effect", "whatif_error", ".0%"),
        **_tables("True effects within the 90% band", "whatif_coverage", ".0%"),
        **_tables("Sound readings within the forecast's 90% band", "forecast_coverage", ".0%"),
        "Twenty columns with 30% of the cells empty; unrelated series": [
            Heading("F1, empty cells", "sparse", "f1"),
            Heading("any edge, shared cycle", "unrelated_cycle", "any_edge", ".0%", spread=False),
            Heading("any edge, shared trend", "unrelated_trend", "any_edge", ".0%", spread=False),
        ],
    },
)
