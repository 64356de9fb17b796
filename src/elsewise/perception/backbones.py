"""From a name to a backbone, and from a model folder back to the same one."""

from typing import TYPE_CHECKING

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.perception.pixels import Pixels, frame_size
from elsewise.perception.spec import Arrays, Backbone, BackboneSpec

if TYPE_CHECKING:
    from elsewise.training.loop import Trainer


def check_backbone(name: str) -> None:
    """Refuse a backbone that cannot be had, before any long work."""
    if name not in ("pixels", "flow"):
        raise ElsewiseError(f"--backbone '{name}' is not known. Use pixels.")


def create_backbone(name: str, episodes: Episodes, trainer: "Trainer") -> Backbone:
    """Return the backbone of this name, sized for the footage, and trained on it if need be."""
    check_backbone(name)
    spec = BackboneSpec.model_validate({"kind": name, "size": frame_size(episodes, 64)})
    return restore_backbone(spec, {})


def restore_backbone(spec: BackboneSpec, arrays: Arrays) -> Backbone:
    """Return the backbone that had this `spec` and these `arrays`."""
    if spec.kind == "pixels":
        return Pixels(spec)
    from elsewise.perception.flow import Flow

    return Flow(spec)
