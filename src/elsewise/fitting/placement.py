"""Whether a fit can use the device that was named. It is used or refused, never just replaced."""

from elsewise.core.errors import ElsewiseError, warn
from elsewise.core.settings import Settings
from elsewise.fitted.models import FittedWorld
from elsewise.fitting.source import Source

_UNNAMED = ("auto", "cpu")


def require_device(name: str, doubles: bool = False) -> None:
    """Refuse a device that this machine lacks, or that lacks the `doubles` that are needed."""
    if name not in _UNNAMED:
        from elsewise.training.devices import choose_device

        choose_device(name, doubles=doubles)


def training_device(
    name: str, settings: Settings, source: Source, earlier: FittedWorld | None
) -> str:
    """Return where states and mechanisms train, and say what a named GPU will not do."""
    if name in _UNNAMED:
        return name
    from elsewise.observation.backbones.registry import is_network

    manifest = earlier.manifest if earlier else None
    kept = manifest.perception.backbone if manifest and manifest.perception else None
    backbone = is_network(kept.name if kept else source.settings.backbone)
    attends = manifest and manifest.dynamics and manifest.dynamics.kind == "attention"
    trains = source.kind in ("video", "channels") or not (settings.graph_only or attends)
    if name == "mps" and trains and backbone:
        warn(
            [
                "`device='mps'` runs the backbone. The rest needs double precision, and "
                "trains on the processor."
            ]
        )
        return "cpu"
    if not (trains or backbone):
        raise ElsewiseError(
            f"`device='{name}'` would have nothing to do: the graph and hidden causes are found on "
            "the processor. Drop it."
        )
    require_device(name, trains)
    if settings.hidden:
        warn([f"Hidden causes train on the processor. `device='{name}'` does the other work."])
    return name if trains else "cpu"
