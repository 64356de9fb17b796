"""Learns states from frames or channels, and the way back to frames."""

from dataclasses import replace

from elsewise.core.episodes import Episodes
from elsewise.core.errors import counted
from elsewise.core.observation import learned_layout
from elsewise.core.split import Mask
from elsewise.fitting.run import Run
from elsewise.fitting.source import Source
from elsewise.observation.backbones.cache import extract
from elsewise.observation.backbones.flow import camera_moves, is_restless
from elsewise.observation.backbones.registry import create_backbone
from elsewise.observation.backbones.spec import usual_size
from elsewise.observation.learned.channels import ChannelScale
from elsewise.observation.learned.decoder import fit_decoder
from elsewise.observation.learned.fitting import Alignment
from elsewise.observation.learned.identification import Perception
from elsewise.observation.learned.observation import LearnedStates
from elsewise.observation.learned.sample import FeatureRows, draw_sample
from elsewise.training.devices import one_thread

_CHOSEN = {
    "flow": "Most of the picture moves, so the states are learned from its motion. "
    "`backbone='colours'` would learn them from what it shows.",
    "textures": "Most of the picture changes in place, so the states are learned from its texture.",
}


def learn_states(
    recordings: Episodes, held: Mask, source: Source, run: Run, drawn: bool
) -> tuple[LearnedStates, Episodes]:
    """Return the observation model and the states. Only those to be `drawn` get a decoder."""
    settings, trainer, notes = source.settings, run.trainer, list[str]()
    features: FeatureRows
    spec, size, scale, weights = None, None, None, {}
    if recordings.footage:
        name = settings.backbone
        if name is None and camera_moves(recordings):
            name = "textures" if is_restless(recordings) else "flow"
            notes.append(_CHOSEN[name])
        backbone = create_backbone(name or "colours", recordings, trainer, run.device, held)
        features = extract(backbone, recordings.footage, trainer.progress)
        spec, size, weights = backbone.spec, usual_size(recordings), backbone.arrays
        usable = ~(recordings.starts & bool(backbone.looks_back))
    else:
        scale = ChannelScale.of(recordings)
        features = channels = scale.features(recordings)
        usable = channels.complete
    with one_thread():
        sample = draw_sample(
            features,
            recordings,
            usable & ~held,
            source.clocks,
            settings.plain,
            trainer.seed,
            trainer.device,
        )
        still = spec is not None and spec.kind != "flow"
        if spec is not None and spec.kind not in ("flow", "colours") and spec.tap != "layout":
            # These features curve so much with the pose that each short episode has its own.
            sample = sample.pooled()
        alignment = Alignment(sample, still, settings.objective, settings.plain, trainer)
        encoder, identification = alignment.fit(settings.states)
    perception = Perception(
        first_rates=True,
        source=recordings.layout,
        backbone=spec,
        frame_size=size,
        objective=settings.objective,
        plain=settings.plain,
        identification=identification,
    )
    layout = learned_layout(recordings.layout, len(identification.states))
    observation = LearnedStates(perception, layout, encoder, scale, weights)
    episodes = observation.with_states(recordings, encoder.encode(features, recordings.starts))
    if drawn and recordings.footage:
        # A frame shows no rates, and a decoder that read them would fail on new combinations.
        shown = episodes.values[:, : len(layout.states) - len(identification.rates)]
        with one_thread():
            decoder = fit_decoder(shown, recordings, trainer, held)
        perception = perception.model_copy(
            update={"explained": decoder.explained if still else None}
        )
        observation = replace(observation, spec=perception, decoder=decoder)
    if settings.states is None:
        found = counted(len(layout.states), "state")
        notes.append(f"The data suggest {found}. `states` sets another number.")
    episodes = replace(episodes, warnings=(*episodes.warnings, *notes))
    return observation.fitted_to(episodes), episodes
