"""The part of a fit that learns hidden causes, and decides which dynamics answer."""

from dataclasses import replace

import numpy as np

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.core.hidden import (
    ENOUGH_EPISODES_EACH,
    HiddenSummary,
    hidden_flag,
    hidden_names,
    require_attendable,
)
from elsewise.core.settings import Settings
from elsewise.dynamics.attention.model import SparseAttention
from elsewise.dynamics.attention.objects import parse_objects
from elsewise.fitted.manifest import DynamicsSummary, WorldManifest
from elsewise.fitting.mechanisms import LEAST_HORIZON
from elsewise.fitting.structure import Structure
from elsewise.graph.knowledge import Knowledge
from elsewise.inference.variational.edges import attention_graph, describe_causes
from elsewise.inference.variational.estimator import VariationalPosterior
from elsewise.inference.variational.fitting import LearnedCauses, learn_causes, tune_causes
from elsewise.inference.variational.tokens import LatentProblem
from elsewise.model.world import WorldModel
from elsewise.queries.assessment import assess
from elsewise.queries.calibration import calibrate, noise_stretches, window_spread
from elsewise.report.exhibits import ReportData, gather_exhibits
from elsewise.storage.codecs import pack, pack_encoder, unpack_answerer, unpack_graph
from elsewise.storage.folder import Arrays
from elsewise.training.loop import Trainer
from elsewise.training.threads import without_denormals
from elsewise.training.windows import Split, Windows

_LEAST_LENGTH, _LEAST_ROWS = 10, 400
# A fifth of the episodes is held out, so there must be five.
_LEAST_EPISODES, _LEAST_EACH = 5, 2
# Attention answers unless its held-out error is clearly larger: its what-ifs are the sounder ones.
_TOLERATED = 1.05


def check_recordings(episodes: Episodes, series: Series, settings: Settings) -> None:
    """Refuse, before any long work, recordings that cannot show the hidden causes asked for."""
    layout, flag = episodes.layout, hidden_flag(settings)
    require_attendable(settings, len(layout.variables))
    ours = hidden_names(settings.parameters, settings.context)
    if taken := [name for name in layout.variables if name.casefold() in ours]:
        raise ElsewiseError(f"Hidden causes get the names {listing(taken)}. Rename those columns.")
    parse_objects(settings.objects, layout, series.scaling)
    long = np.maximum.reduceat(series.run_lengths, episodes.bounds[:-1]) >= _LEAST_LENGTH
    needed = max(_LEAST_EPISODES, _LEAST_EACH * settings.parameters) if settings.parameters else 1
    if long.sum() < needed:
        remedy = "Record more or longer episodes" + (
            ", or use --context for what changes within one." if settings.parameters else "."
        )
        raise ElsewiseError(
            f"{flag} needs at least {counted(needed, 'episode')} of {_LEAST_LENGTH} or more "
            f"complete rows in a row, and these recordings have {long.sum()}. {remedy}"
        )
    if (rows := len(series.rows_after(1))) < _LEAST_ROWS:
        raise ElsewiseError(
            f"{flag} needs at least {_LEAST_ROWS} rows that follow a complete one, and these "
            f"recordings have {rows}. Record more or longer episodes."
        )


def find_causes(
    manifest: WorldManifest,
    episodes: Episodes,
    structure: Structure,
    split: Split,
    trainer: Trainer,
) -> LearnedCauses:
    settings, layout, source = manifest.settings, manifest.layout, structure.source
    knowledge = Knowledge.parse(layout, settings.forbid, settings.require)
    objects = parse_objects(settings.objects, layout, manifest.scaling)
    task = LatentProblem(structure.series, episodes.bounds, split.held, knowledge, objects)
    with without_denormals():
        if isinstance(source, WorldModel):
            return tune_causes(
                replace(task, objects=source._hidden.objects), source._encoder, trainer
            )
        wanted = settings.parameters, settings.context
        return learn_causes(task, *wanted, structure.graph, structure.max_lag, trainer)


def with_causes(
    learned: LearnedCauses,
    plain: tuple[WorldManifest, Arrays, ReportData | None],
    episodes: Episodes,
    split: Split,
    trainer: Trainer,
) -> tuple[WorldManifest, Arrays, ReportData | None]:
    """Add hidden causes to a model that was fitted without, or let them replace its dynamics."""
    (manifest, arrays, exhibits), encoder, series = plain, learned.encoder, split.everything.series
    settings, dynamics = manifest.settings, SparseAttention(encoder.base, encoder.heads)
    trainer.progress("local graphs", 0, 1)
    inference = VariationalPosterior(encoder, series, episodes.bounds)
    graph = attention_graph(
        dynamics,
        inference,
        Windows.of(series, encoder.base.max_lag, split.held),
        Knowledge.parse(manifest.layout, settings.forbid, settings.require),
        settings.false_discovery_rate,
    )
    summary = HiddenSummary(
        causes=describe_causes(dynamics, inference),
        n_parameters=encoder.prior.n_parameters,
        persistence=encoder.prior.persistence,
        stride=encoder.drift.stride if encoder.drift else 1,
        objects=tuple(map(tuple, learned.objects)),
    )
    own = pack_encoder(encoder) | pack(earlier_heads=learned.earlier, attention_graph=graph)
    answering = manifest.dynamics
    if not settings.graph_only:
        horizon = (
            answering.held_out.horizon
            if answering
            else min(LEAST_HORIZON, split.held_out.longest())
        )
        stretches = noise_stretches(dynamics, split.everything, inference)
        spread, actual = window_spread(dynamics, stretches, split.held_out, horizon, inference)
        noise = calibrate(stretches, spread, actual, len(split.held_out.rows))
        found = assess(dynamics, graph, split.held_out, spread.band(noise), actual, inference)
        own |= pack(attention_noise=noise)
        ratio = found.error_beside(answering.held_out) if answering else None
        summary = summary.model_copy(update={"error_ratio": ratio})
        if ratio is None or ratio <= _TOLERATED:
            answering = DynamicsSummary(
                kind="attention",
                slots=split.held_out.history,
                warmup=dynamics.warmup,
                parts=("sparse attention",),
                held_out=found,
                cut_short=trainer.cut_short,
            )
    if answering and answering.kind == "mechanisms":
        graph = unpack_graph(arrays).with_causes(len(manifest.layout.variables), graph)
    else:
        arrays = {}
    warnings = (
        manifest.warnings
        + _warnings(settings, summary, len(episodes), trainer.cut_short)
        + trainer.pause_if_late()
    )
    update = {"hidden": summary, "dynamics": answering, "warnings": tuple(dict.fromkeys(warnings))}
    manifest, arrays = manifest.model_copy(update=update), arrays | own | pack(graph=graph)
    if answering and answering.kind == "attention":
        final = unpack_answerer(manifest, arrays)
        exhibits = gather_exhibits(final, final, episodes, split, answering.held_out.horizon)
    return manifest, arrays, exhibits


def _warnings(
    settings: Settings, summary: HiddenSummary, episodes: int, capped: bool
) -> tuple[str, ...]:
    finding = "the time allowed found" if capped else "the recordings need"
    warnings = [
        f"Of --{kind} {asked}, {finding} only {len(kept)}: {asked - len(kept)} went "
        f"unused and {'was' if asked - len(kept) == 1 else 'were'} dropped."
        for kind, asked, kept in (
            ("parameters", settings.parameters, summary.parameters),
            ("context", settings.context, summary.context),
        )
        if len(kept) < asked
    ]
    if episodes < (enough := ENOUGH_EPISODES_EACH * len(summary.parameters)):
        warnings.append(
            f"{episodes} episodes are few for {counted(len(summary.parameters), 'parameter')}, "
            f"which may only tell these runs apart. About {enough} are needed to trust them."
        )
    if summary.error_ratio is not None and summary.error_ratio > _TOLERATED:
        warnings.append(
            f"Held-out forecasts are {summary.error_ratio - 1:.0%} worse with hidden causes than "
            "without, so answers use them only when --do changes one."
        )
    return tuple(warnings)
