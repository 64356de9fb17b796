"""Which of a source's cameras are read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from elsewise.core.errors import ElsewiseError, listing, match_name
from elsewise.recordings.video.film import SOLE_CAMERA


@dataclass(frozen=True)
class CameraChoice:
    """The cameras that `camera` or a fitted model asks for. None asks for all."""

    names: tuple[str, ...] | None = None
    by_model: bool = False

    @classmethod
    def of(cls, camera: str | Iterable[str] | None) -> "CameraChoice":
        """Read the value of `camera`."""
        items = [camera] if isinstance(camera, str) else camera or ()
        names = tuple(part.strip() for item in items for part in str(item).split(",") if part)
        return cls(() if [name.casefold() for name in names] == ["none"] else names or None)

    @property
    def blind(self) -> bool:
        """Whether no frames are wanted."""
        return self.names == ()

    def among(self, known: Sequence[str], holder: str, notes: list[str]) -> list[str]:
        """Return the wanted ones of the cameras that `holder` has, from left to right."""
        if self.names is None or not known:
            return list(known)
        if self.by_model and len(self.names) == len(known) == 1:
            if known[0] != self.names[0] and SOLE_CAMERA not in (*known, *self.names):
                notes.append(
                    f"The model was fitted on the camera '{self.names[0]}', "
                    f"and is shown '{known[0]}'."
                )
            return list(known)
        if self.by_model and not set(self.names) <= set(known):
            raise ElsewiseError(
                f"The model sees through {listing(self.names)}, but {holder} has "
                f"{listing(known)}. Pass recordings from the same cameras."
            )
        return list(dict.fromkeys(_spelled(name, known, holder) for name in self.names))


def complete_cameras(
    lacking: Mapping[str, Sequence[str]],
    episodes: int,
    choice: CameraChoice,
    holder: str,
    notes: list[str],
) -> list[str]:
    """Choose among a data set's cameras, given the episodes that each one lacks."""
    present = [camera for camera, own in lacking.items() if len(own) < episodes]
    if choice.names is None:
        if absent := [camera for camera in lacking if camera not in present]:
            notes.append(f"{holder} declares cameras that it has no frames of: {listing(absent)}.")
        chosen = [camera for camera in present if not lacking[camera]] or present
        if patchy := [camera for camera in present if camera not in chosen]:
            notes.append(
                f"Left out because some episodes lack them: the cameras {listing(patchy)}."
            )
    else:
        chosen = choice.among(present if choice.by_model else list(lacking), holder, notes)
    for camera in chosen:
        if lacking[camera]:
            raise ElsewiseError(
                f"{holder} has no video from '{camera}' for episodes {listing(lacking[camera])}. "
                "Copy those again, or choose with `camera`."
            )
    return chosen


def _spelled(name: str, known: Sequence[str], holder: str) -> str:
    """Let `wrist` stand for `observation.images.wrist`."""
    ends = [camera for camera in known if camera.casefold().endswith(f".{name.casefold()}")]
    short = len(ends) == 1 and name not in known
    return ends[0] if short else match_name(name, known, "`camera`", holder)
