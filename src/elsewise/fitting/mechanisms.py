"""The second half of a fit: the dynamics, their noise, and how they do on held-out rows."""

from dataclasses import replace

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.graph import Graph, Kind
from elsewise.dynamics.mechanisms.fitting import Candidate, MechanismFit
from elsewise.dynamics.mechanisms.jacobian_screening import screen_edges
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.dynamics.mechanisms.starts import closed_form_starts
from elsewise.dynamics.mechanisms.uncertainty import with_variants
from elsewise.fitted.manifest import DynamicsSummary, WorldManifest
from elsewise.fitting.structure import Structure, select
from elsewise.model.world import WorldModel
from elsewise.queries.assessment import assess
from elsewise.queries.calibration import calibrate, noise_stretches, window_spread
from elsewise.report.exhibits import ReportData, gather_exhibits
from elsewise.storage.codecs import has_part, pack, unpack_answerer, unpack_mechanisms
from elsewise.storage.folder import Arrays
from elsewise.training.loop import Trainer
from elsewise.training.windows import Split, Windows

LEAST_HORIZON = 25
_FREE_RUNS = "training on free runs"


def learn_dynamics(
    manifest: WorldManifest,
    episodes: Episodes,
    structure: Structure,
    split: Split,
    trainer: Trainer,
) -> tuple[WorldManifest, Arrays, ReportData]:
    """Return the manifest and arrays of the whole model, and what its report shows."""
    seed = trainer.seed
    graph, starts = _starts(manifest, structure, split, trainer)
    fit = MechanismFit(starts, split, trainer)
    fit.learn()
    dynamics = with_variants(fit.on_all_rows(fit.best), split.everything, seed)
    single_step = None
    if fit.best.on_free_runs and any(control.reacts for control in manifest.controls):
        first, source = replace(fit.first, on_free_runs=False), structure.source
        if isinstance(source, WorldModel) and has_part(source._arrays, "single_step"):
            first = Candidate(unpack_mechanisms(source._manifest, source._arrays, "single_step"))
        single_step = with_variants(fit.on_all_rows(first), split.everything, seed)
    graph = _as_used(graph, single_step or dynamics, split.everything)
    graph = replace(graph, used=graph.used | dynamics.reads() | fit.best.mechanisms.reads())

    # All that claims to be held out comes from the mechanisms that never saw those rows.
    trainer.progress("bands", 0, 1)
    tested = with_variants(fit.best.mechanisms, split.training, seed)
    stretches = noise_stretches(tested, split.everything)
    horizon = min(max(fit.horizon, LEAST_HORIZON), split.held_out.longest())
    spread, actual = window_spread(tested, stretches, split.held_out, horizon)
    noise = calibrate(stretches, spread, actual, len(split.held_out.rows))
    summary = DynamicsSummary(
        slots=dynamics.slots,
        warmup=max(one.warmup for one in (dynamics, tested, single_step) if one is not None),
        parts=(*dynamics.parts(), *[_FREE_RUNS] * fit.best.on_free_runs),
        held_out=assess(tested, graph, split.held_out, spread.band(noise), actual),
        cut_short=trainer.cut_short,
    )
    warnings = tuple(dict.fromkeys(manifest.warnings + trainer.pause_if_late()))
    manifest = manifest.model_copy(update={"dynamics": summary, "warnings": warnings})
    earlier = replace(tested, head_shifts=tested.head_shifts[..., :1])
    arrays = pack(
        graph=graph, dynamics=dynamics, earlier=earlier, single_step=single_step, noise=noise
    )
    final = unpack_answerer(manifest, arrays)
    exhibits = gather_exhibits(final, replace(final, dynamics=tested), episodes, split, horizon)
    return manifest, arrays, exhibits


def _starts(
    manifest: WorldManifest, structure: Structure, split: Split, trainer: Trainer
) -> tuple[Graph, list[Candidate]]:
    """Return the final graph, and what training may start from."""
    source = structure.source
    if isinstance(source, WorldModel):
        mechanisms = unpack_mechanisms(source._manifest, source._arrays)
        return structure.graph, [Candidate(mechanisms, _FREE_RUNS in source._dynamics.parts)]
    evidence = screen_edges(*source, split, trainer)
    selection = select(evidence, manifest.layout, manifest.settings, manifest.perception)
    starts = closed_form_starts(split, evidence, selection, trainer)
    return selection.graph, [Candidate(start.mechanisms, start=start) for start in starts]


def _as_used(graph: Graph, mechanisms: Mechanisms, windows: Windows) -> Graph:
    """Mark the edges that the mechanisms read, and size the lagged ones by their Jacobians."""
    n_states, used = mechanisms.scaling.n_states, mechanisms.reads()
    history, future = windows.evenly(1, 500)
    influence = mechanisms.influence(
        mechanisms.start(history), history[:, -1, :n_states], future[:, 0, n_states:]
    )
    size = influence.square().mean(dim=0).sqrt().numpy()
    of_states = np.arange(len(used))[:, None] < n_states
    linked = mechanisms.links.numpy() != 0
    unfollowed = ((graph.kind == Kind.SAME_STEP) & graph.selected)[:n_states] & ~linked
    return replace(
        graph,
        used=used,
        strength=np.where(used & ~(of_states & (graph.lag == 0)), size, graph.strength),
        correlated=graph.correlated | unfollowed | unfollowed.T,
    )
