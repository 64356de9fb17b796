"""Where a fit's states come from: the columns, mixed channels, frames or keypoints."""

from dataclasses import replace
from typing import Literal, NamedTuple

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.options import Names, TableReading
from elsewise.core.settings import Settings, StateSettings

_KEYPOINT_FLAGS = ("keypoints", "large")


class Source(NamedTuple):
    # "kept" are those of the model that is fine-tuned.
    kind: Literal["none", "channels", "video", "tracks", "keypoints", "kept"]
    settings: StateSettings
    # Which of time and episode serve as auxiliary variables.
    clocks: tuple[str, ...] = ()
    # Whether states are learned from the frames where tracks tell too little.
    optional: bool = False


def choose_source(
    episodes: Episodes, settings: StateSettings, clocks: list[str], others: Settings
) -> tuple[Source, Episodes]:
    """Return where the states come from, and the episodes without what that leaves unused."""
    layout, source, notes = episodes.layout, settings.perception, []
    asked = [name for name in settings.given if name != "perception"]
    for_keypoints = [flag for flag in asked if flag in _KEYPOINT_FLAGS]
    for_tracks = [flag for flag in asked if flag in ("point", "scale")]
    for_tracks += ["stabilize"] * (not settings.stabilize)
    # Auxiliary variables serve only to learn states.
    learns = bool(asked or clocks or layout.names("auxiliary"))
    optional = source == "auto" and not (learns or for_tracks or layout.states or episodes.pairs)
    if (source == "auto" and for_tracks) or (optional and episodes.footage):
        source = "tracks"
    if (
        flags := [flag for flag in asked if flag not in for_tracks]
        if source == "tracks"
        else for_tracks
    ):
        raise ElsewiseError(
            f"`{flags[0]}` does not go with `perception='{source}'`. `point`, `scale` and "
            "`stabilize` serve tracks, and the other options learned states."
        )
    bare = not (asked or layout.states or others.hidden or others.forbid or others.require)
    if source == "auto" and (for_keypoints or (bare and episodes.pairs)):
        source = "keypoints"
    elif source == "auto" and episodes.footage and (asked or not layout.states):
        source = "video"
    elif source == "auto":
        source = "channels" if settings.states else "none"
        if episodes.footage:
            notes.append("The columns are the states. `perception='video'` would use the frames.")
    if source == "keypoints":
        _refuse_beside_keypoints([flag for flag in asked if flag not in for_keypoints], others)
    elif for_keypoints:
        raise ElsewiseError(f"`{for_keypoints[0]}` serves `perception='keypoints'`, not {source}.")
    if source != "video" and settings.backbone:
        raise ElsewiseError("`backbone` reads frames, and none are used. Give videos, or drop it.")
    if source == "none" and asked:
        raise ElsewiseError(
            f"`{asked[0]}` is for learned states, and here the columns are the states. "
            "Give `states=K` or `perception='channels'`, or drop it."
        )
    if source not in ("video", "tracks", "keypoints"):
        if not layout.states:
            raise ElsewiseError(f"`perception='{source}'` needs columns of numbers. Use video.")
        layout = layout.model_copy(update={"cameras": ()})
        warnings = (*episodes.warnings, *notes)
        return Source(source, settings, tuple(clocks)), replace(
            episodes, layout=layout, footage=(), warnings=warnings
        )
    if not episodes.footage:
        raise ElsewiseError(
            f"`perception='{source}'` needs videos or pictures, and these data have none."
        )
    if unused := layout.states:
        notes.append(
            f"The states come from the frames, so these are left out: {listing(unused)}. "
            "`controls` or `auxiliary` can use them."
        )
    return Source(source, settings, tuple(clocks), optional), replace(
        episodes,
        layout=layout.model_copy(update={"columns": layout.columns[len(unused) :]}),
        values=episodes.values[:, len(unused) :],
        warnings=(*episodes.warnings, *notes),
    )


def _refuse_beside_keypoints(flags: list[str], others: Settings) -> None:
    if "states" in flags:
        raise ElsewiseError("Each keypoint gives several states. Use `keypoints=N`, not `states`.")
    # Any object may strike any other, so the dynamics cannot leave an edge out.
    unused = [
        "context",
        "objects",
        *(["parameters"] if others.graph_only else ["forbid", "require"]),
    ]
    if given := [*flags, *(flag for flag in unused if getattr(others, flag))]:
        raise ElsewiseError(
            f"`{given[0]}` does not go with keypoints. Drop it, or use `perception='video'`."
        )


def names_in(names: Names) -> list[str]:
    parts = (
        part
        for item in ([names] if isinstance(names, str) else names or ())
        for part in str(item).split(",")
    )
    return [name.strip() for name in parts if name.strip()]


def first_change(reading: TableReading, layout: Layout) -> str | None:
    """Return the first option that is set. Repeating the model's own controls changes nothing."""
    asked, own = ({*map(str.casefold, names_in(x))} for x in (reading.controls, layout.controls))
    found = {column.name.casefold() for column in layout.columns if column.regulated}
    same = asked - found == own - found
    return next((name for name in reading.given if name != "controls" or not same), None)
