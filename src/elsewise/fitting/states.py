"""The step before the graph, where the states are not among the columns: learning them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from elsewise.core.episodes import Column, Episodes, Layout
from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.core.settings import Settings, StateSettings
from elsewise.fitted.manifest import Perception
from elsewise.model.perceiver import Perceiver
from elsewise.observation.learned.channels import ChannelScale
from elsewise.observation.sizes import usual_size
from elsewise.recordings import twins
from elsewise.storage.codecs import pack
from elsewise.storage.folder import Arrays

if TYPE_CHECKING:
    from elsewise.observation.backbones.spec import Backbone
    from elsewise.training.loop import Trainer

_PAINTER_BLOCK, _PAINTER_HELD_OUT = 12, 8
_KEYPOINT_FLAGS = ("keypoints", "large")


@dataclass(frozen=True)
class Learned:
    perceiver: Perceiver
    # With the learned states as columns.
    episodes: Episodes


def choose_source(
    episodes: Episodes, settings: StateSettings, others: Settings
) -> tuple[str, Episodes]:
    """Return where the states come from, and the episodes without what that leaves unused."""
    layout, source, notes = episodes.layout, settings.perception, []
    asked = settings.model_dump(exclude_defaults=True, exclude={"perception"})
    for_keypoints = [flag for flag in asked if flag in _KEYPOINT_FLAGS]
    bare = not (asked or layout.states or others.hidden or others.forbid or others.require)
    if source == "auto" and (for_keypoints or (bare and twins(episodes.ids))):
        source = "keypoints"
    elif source == "auto" and episodes.footage and (asked or not layout.states):
        source = "video"
    elif source == "auto":
        source = "channels" if settings.states else "none"
        if episodes.footage:
            notes.append("The columns are the states. --perception video would use the frames.")
    if source == "keypoints":
        _refuse_beside_keypoints([flag for flag in asked if flag not in for_keypoints], others)
    elif for_keypoints:
        raise ElsewiseError(f"--{for_keypoints[0]} serves --perception keypoints, not {source}.")
    if source != "video" and settings.backbone:
        raise ElsewiseError("--backbone reads frames, and none are used. Give videos, or drop it.")
    if source == "none" and asked:
        raise ElsewiseError(
            f"--{next(iter(asked))} is for learned states, and here the columns are the states. "
            "Give --states K or --perception channels, or drop it."
        )
    if source not in ("video", "keypoints"):
        if not layout.states:
            raise ElsewiseError(f"--perception {source} needs columns of numbers. Use video.")
        layout = layout.model_copy(update={"cameras": ()})
        warnings = (*episodes.warnings, *notes)
        return source, replace(episodes, layout=layout, footage=(), warnings=warnings)
    if not episodes.footage:
        raise ElsewiseError(
            f"--perception {source} needs videos or pictures, and these data have none."
        )
    if unused := layout.states:
        notes.append(
            f"The states are learned from the frames, so these are left out: {listing(unused)}. "
            "--controls or --auxiliary can use them."
        )
    return source, replace(
        episodes,
        layout=layout.model_copy(update={"columns": layout.columns[len(unused) :]}),
        values=episodes.values[:, len(unused) :],
        warnings=(*episodes.warnings, *notes),
    )


def _refuse_beside_keypoints(flags: list[str], others: Settings) -> None:
    if "states" in flags:
        raise ElsewiseError("Each keypoint gives several states. Use --keypoints N, not --states.")
    # Any object may strike any other, so the dynamics cannot leave an edge out.
    unused = [
        "context",
        "objects",
        *(["parameters"] if others.graph_only else ["forbid", "require"]),
    ]
    if given := [*flags, *(flag for flag in unused if getattr(others, flag))]:
        raise ElsewiseError(
            f"--{given[0]} does not go with keypoints. Drop it, or use --perception video."
        )


def learn_states(
    recordings: Episodes,
    settings: StateSettings,
    clocks: list[str],
    trainer: "Trainer",
    device: str,
    drawn: bool,
) -> Learned:
    from elsewise.observation.backbones.cache import extract
    from elsewise.observation.learned.fitting import Alignment
    from elsewise.observation.learned.sample import FeatureRows, draw_sample
    from elsewise.training.threads import one_thread

    observations: FeatureRows
    spec, size, notes = None, None, list[str]()
    if recordings.footage:
        backbone = _backbone(recordings, settings.backbone, trainer, device, notes)
        observations = extract(backbone, recordings.footage, trainer.progress)
        spec, usable = backbone.spec, ~(recordings.starts & bool(backbone.looks_back))
        size = usual_size(recordings)
        arrays: Arrays = {f"backbone.{name}": array for name, array in backbone.arrays.items()}
    else:
        scale = ChannelScale.of(recordings)
        observations = channels = scale.features(recordings)
        usable, arrays = channels.complete, pack(channels=scale)
    with one_thread():
        sample = draw_sample(
            observations, recordings, usable, clocks, settings.plain, trainer.seed, trainer.device
        )
        still = spec is not None and spec.kind != "flow"
        if spec is not None and spec.kind not in ("flow", "colours"):
            # These features curve so much with the pose that each short episode has its own.
            sample = sample.pooled()
        alignment = Alignment(sample, still, settings.objective, settings.plain, trainer)
        encoder, identification = alignment.fit(settings.states)
    perception = Perception(
        source=recordings.layout,
        backbone=spec,
        frame_size=size,
        objective=settings.objective,
        plain=settings.plain,
        identification=identification,
    )
    layout = learned_layout(recordings.layout, len(identification.states))
    names = layout.states
    perceiver = Perceiver(perception, layout, arrays | pack(encoder=encoder))
    episodes = perceiver.as_states(recordings, encoder.encode(observations, recordings.starts))
    if drawn and recordings.footage:
        from elsewise.observation.learned.decoder import fit_decoder

        held_out = np.arange(len(usable)) // _PAINTER_BLOCK % _PAINTER_HELD_OUT == 1
        # A frame shows no rates, and a painter that read them would fail on new combinations.
        shown = episodes.values[:, : len(names) - len(identification.rates)]
        with one_thread():
            decoder = fit_decoder(shown, recordings, trainer, held_out)
        perceiver = replace(perceiver, arrays=perceiver.arrays | pack(painter=decoder))
    if settings.states is None:
        notes.append(
            f"The data suggest {counted(len(names), 'state')}. --states sets another number."
        )
    notes += trainer.pause_if_late()
    return Learned(perceiver, replace(episodes, warnings=(*episodes.warnings, *notes)))


def _backbone(
    recordings: Episodes, name: str | None, trainer: "Trainer", device: str, notes: list[str]
) -> "Backbone":
    from elsewise.observation.backbones.flow import camera_moves
    from elsewise.observation.backbones.registry import create_backbone

    if name is None and camera_moves(recordings):
        name = "flow"
        notes.append(
            "Most of the picture moves, so the states are learned from its motion. "
            "--backbone colours would learn them from what it shows."
        )
    return create_backbone(name or "colours", recordings, trainer, device)


def learned_layout(source: Layout, count: int) -> Layout:
    """Put `count` learned states in place of the frames or channels."""
    others = source.columns[len(source.states) :]
    names = [f"state_{k}" for k in range(count)]
    if taken := [column.name for column in others if column.name.casefold() in names]:
        raise ElsewiseError(
            f"Learned states need the names {listing(taken)}. Rename those columns."
        )
    columns = (*(Column(name=name, role="state") for name in names), *others)
    return source.model_copy(update={"columns": columns, "cameras": ()})
