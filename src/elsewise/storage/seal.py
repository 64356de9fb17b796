"""The weights carry a copy of `model.json`, so that an edit to it shows."""

import json
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from elsewise.fitted.manifest import AnyManifest

_NOTE = "model.json"
# The weights depend on none of these. A backbone's folder may move, and has a hash of its own.
_FREE = ("warnings", "backbone.source")


def seal(manifest: AnyManifest) -> dict[str, str]:
    """Return the metadata for the weights. It is one note, since several have no fixed order."""
    return {_NOTE: manifest.model_dump_json()}


def edits(manifest: AnyManifest, metadata: Mapping[str, str]) -> Iterator[str]:
    """Name the fields that are not as they were saved."""
    saved = json.loads(metadata[_NOTE])
    if saved["kind"] != manifest.kind:
        yield f"kind is '{manifest.kind}', and was saved as '{saved['kind']}'"
        return
    # Validating both fills in the same defaults.
    now, then = (json.loads(own.model_dump_json()) for own in (manifest, type(manifest)(**saved)))
    yield from _differences("", now, then)


def _differences(field: str, now: Any, then: Any) -> Iterator[str]:
    if now == then or field.endswith(_FREE):
        return
    if isinstance(now, dict) and isinstance(then, dict):
        for key in now | then:
            yield from _differences(f"{field}.{key}".lstrip("."), now.get(key), then.get(key))
    elif not (isinstance(now, list) and isinstance(then, list)):
        yield f"{field} is {reprlib.repr(now)}, and was saved as {reprlib.repr(then)}"
    elif len(now) != len(then):
        yield f"{field} lists {len(now)}, and was saved with {len(then)}"
    else:
        for position, pair in enumerate(zip(now, then, strict=True)):
            yield from _differences(f"{field}.{position}", *pair)
