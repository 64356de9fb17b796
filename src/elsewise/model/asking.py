"""What a world model's questions share: reading the recordings, and the user's words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

from elsewise.core.controllers import Controller
from elsewise.core.episodes import Column, Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.goals import Texts, names_of, texts_of
from elsewise.core.graph import controllers_of
from elsewise.core.intervention import Intervention
from elsewise.core.storage import PathLike, format_of
from elsewise.core.system import System
from elsewise.fitted.identified import doubts
from elsewise.fitted.manifest import WorldManifest
from elsewise.fitted.models import FittedWorld
from elsewise.queries.request import Request
from elsewise.results.results import Answer
from elsewise.results.settled import with_settled
from elsewise.results.video import VIDEOS, VideoAnswer

if TYPE_CHECKING:
    from elsewise.observation.tracks.observation import TrackedThings

AnyAnswer = TypeVar("AnyAnswer", bound=Answer)


def read_states(fitted: FittedWorld, data: Any, episode: str | None = None) -> Episodes:
    """Return recordings, or one episode of them, as the model's states and controls."""
    return fitted.encode(read_recordings(fitted, data, episode))


def read_recordings(
    fitted: FittedWorld,
    data: Any,
    episode: str | None,
    lenders: Sequence[str] = (),
    partial: bool = False,
) -> Episodes:
    from elsewise.recordings import read_like

    recordings = read_like(fitted.manifest.source, data, partial=partial)
    if episode is None:
        return recordings
    wanted = [(episode, "`episode`"), *((label, "`do`") for label in lenders)]
    return recordings.select(sorted({recordings.position_of(*ask) for ask in wanted}))


def label_of(episode: str | int | None) -> str | None:
    return None if episode is None else str(episode)


def variables_of(manifest: WorldManifest) -> tuple[Column, ...]:
    return manifest.layout.columns[: len(manifest.layout.variables)]


def tracks_of(fitted: FittedWorld) -> "TrackedThings | None":
    return cast(
        "TrackedThings | None", fitted.parts.observation if fitted.manifest.tracks else None
    )


def changes_of(manifest: WorldManifest, do: Texts) -> list[Intervention]:
    columns = variables_of(manifest) + (manifest.hidden.columns if manifest.hidden else ())
    columns += tuple(Column(name=name, role="control") for name in _gains(manifest))
    return [Intervention.parse(text, columns) for text in texts_of(do, "do", "fan=0.8")]


def asking(manifest: WorldManifest, request: Request, do: Texts, react: Texts) -> Request:
    changes, laws = changes_of(manifest, do), _gains(manifest)
    for change in (own for own in changes if own.variable in laws):
        if change.operation != "*=" or laws[change.variable].hysteresis is not None:
            raise ElsewiseError(
                f"A gain can only be scaled, as in `do='{change.variable}*=2'`, and on/off "
                "control has none."
            )
    return replace(
        request,
        do=[own for own in changes if own.variable not in laws],
        gains=[
            replace(own, variable=laws[own.variable].output)
            for own in changes
            if own.variable in laws
        ],
        react=names_of(react, variables_of(manifest), "react"),
    )


def finished(
    fitted: FittedWorld,
    system: System,
    answer: AnyAnswer,
    recordings: Episodes,
    changed: Sequence[str],
    asked: str,
    out: PathLike | None,
) -> AnyAnswer:
    """Add what the states' source adds to an answer, and the way to its page."""
    if tracks := tracks_of(fitted):
        table = with_settled(answer.table, tracks, recordings)
        answer = replace(answer, table=table, _video=VideoAnswer(tracks, None, recordings))
    manifest, warnings = fitted.manifest, list(answer.warnings)
    if manifest.perception:
        warnings += doubts(manifest.perception, manifest.layout.states, [*changed])
    if out is not None and format_of(out) in VIDEOS and not system.observation.draws_clearly:
        warnings.append("These states say little about the picture, so the video hardly moves.")
    answer = replace(answer, warnings=tuple(warnings))

    def page() -> str:
        from elsewise.report.answers import answer_page

        return answer_page(fitted, answer, recordings, changed, asked)

    return replace(answer, _page=page)


def _gains(manifest: WorldManifest) -> dict[str, Controller]:
    """A column that has such a name keeps it."""
    named = {f"{own.output}.gain": own for own in controllers_of(manifest.controls)}
    return {name: own for name, own in named.items() if name not in manifest.layout.variables}
