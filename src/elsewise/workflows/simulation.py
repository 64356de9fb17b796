"""Simulated worlds: recording them, scoring a model against their truth, and the demo."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl

from elsewise import metrics
from elsewise.core.errors import ElsewiseError, ElsewiseWarning, listing, match_name
from elsewise.core.storage import PathLike, write_text
from elsewise.model.folder import REPORT, check_destination
from elsewise.model.parts import unpack_graph
from elsewise.model.results import Result
from elsewise.model.world_model import WorldModel
from elsewise.workflows.fitting import fit, load
from elsewise.worlds import WORLDS, Truth, read_truth, write_world

_DEMO_WORLD = "greenhouse"


def simulate(
    world: str,
    *,
    out: PathLike,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    system_seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Record a simulated world as `out/data.csv`, with its ground truth apart in `out/truth/`.

    Args:
        world: network, greenhouse, thermostat or unrelated.
        out: The folder to write.
        episodes: How many episodes to record.
        steps: The rows in each episode.
        seed: Picks the episodes. Change it alone for held-out episodes of the same system.
        system_seed: Picks the system's equations.
        overwrite: Replace the recordings in `out`.
    """
    chosen = WORLDS[match_name(world, WORLDS, "simulate", "the list of worlds")](system_seed)
    check_destination(Path(out), overwrite, ("data.csv", "truth"))
    write_world(chosen, out, episodes, seed, steps)
    return Path(out) / "data.csv"


def score(model: WorldModel | PathLike, folder: PathLike) -> Result:
    """Score a model against the ground truth in `folder`, beside a trivial baseline."""
    model, truth = model if isinstance(model, WorldModel) else load(model), read_truth(folder)
    names = [*model.states, *model.controls]
    if differing := set(names) ^ set(truth.variables) or set(truth.states) - set(model.states):
        raise ElsewiseError(
            f"The model and {folder} differ in {listing(sorted(differing))}. Fit it on recordings "
            f"of that world, with --controls '{','.join(truth.controls)}'."
        )
    rows = _graph_scores(model, truth)
    if model._manifest.dynamics is not None:
        with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
            rows += _answer_scores(model, truth)
    schema = {"measure": pl.String, "value": pl.Float64, "baseline": pl.Float64}
    table = pl.DataFrame(rows, schema=schema, orient="row").fill_nan(None)
    note = "Baselines: selecting every edge, repeating the last value, and answering 'no change'."
    return Result(table, notes=(note,))


def demo(*, out: PathLike, overwrite: bool = False) -> Result:
    """Simulate a greenhouse, fit it, ask a what-if and write `out/report.html`.

    Returns the model's scores on episodes that it never saw.
    """
    out = Path(out)
    # An earlier demo is ours to replace; other files of these names are not.
    overwrite = overwrite or (out / "held-out/truth/world.json").is_file()
    check_destination(out, overwrite, (REPORT, "recordings", "held-out", "model"))
    recordings = simulate(_DEMO_WORLD, out=out / "recordings", overwrite=True)
    held_out = simulate(_DEMO_WORLD, out=out / "held-out", episodes=5, seed=1, overwrite=True)
    controls = WORLDS[_DEMO_WORLD].controls
    model = fit(recordings, controls=controls, out=out / "model", overwrite=True)
    model.whatif(held_out, 50, steps=50, do="fan=0.9@60:80", episode=0, out=out / "whatif.png")
    write_text(out / REPORT, (out / "model" / REPORT).read_text(encoding="utf-8"))
    return score(model, held_out.parent)


Row = tuple[str, float, float | None]


def _graph_scores(model: WorldModel, truth: Truth) -> list[Row]:
    graph, names = unpack_graph(model._arrays), [*model.states, *model.controls]
    causes, effects = ([names.index(n) for n in part] for part in (truth.variables, truth.states))
    true, everything = truth.adjacency, np.ones_like(truth.adjacency)

    def measures(scores: np.ndarray, selected: np.ndarray) -> dict[str, float]:
        chosen = metrics.precision_recall(true, selected)
        return {
            "graph_auprc": metrics.average_precision(true, scores),
            "graph_f1": chosen.f1,
            "graph_precision": chosen.precision,
            "graph_recall": chosen.recall,
            "graph_shd": float(metrics.structural_hamming_distance(true, selected)),
        }

    ours = measures(graph.score[causes][:, effects], graph.selected[causes][:, effects])
    baseline = measures(everything * 1.0, everything)
    return [(measure, ours[measure], baseline[measure]) for measure in ours]


def _answer_scores(model: WorldModel, truth: Truth) -> list[Row]:
    episodes = model._read(truth.data)
    check = model.check(episodes).table
    scale = model._manifest.scaling.scale[: len(check)]
    error, baseline = (
        metrics.rmse(check[c].to_numpy() / scale, 0 * scale) for c in ("error", "baseline_error")
    )
    rows: list[Row] = [
        ("forecast_error", error, baseline),
        ("forecast_coverage", float(check["coverage"].to_numpy().mean()), None),
    ]
    errors = []
    for true in truth.counterfactuals:
        question = true.question
        answer = model.whatif(episodes, question.start, steps=question.steps, do=question.do)
        errors.append(true.error(true.arrange(answer.table)))
    return rows + ([("whatif_error", float(np.mean(errors)), 1.0)] if errors else [])
