"""The weights carry a copy of `model.json`, so that an edit to it shows."""

import json
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from elsewise.fitted.manifest import AnyManifest
from elsewise.storage.consistency import misfits

_NOTE = "model.json"
# The weights depend on none of these. A backbone's folder may move, and has a hash of its own.
_FREE = ("weights_sha256", "warnings", "backbone.source")


def seal(manifest: AnyManifest) -> dict[str, str]:
    """Return the metadata for the weights. It is one note, since several have no fixed order."""
    return {_NOTE: manifest.model_dump_json(exclude={"weights_sha256"})}


def first_edit(
    manifest: AnyManifest, metadata: Mapping[str, str], arrays: Mapping[str, np.ndarray]
) -> str | None:
    """Name a field that does not fit the weights. Those without a copy are asked their sizes."""
    if _NOTE not in metadata:
        return next(misfits(manifest, arrays), None)
    saved = json.loads(metadata[_NOTE])
    if saved["kind"] != manifest.kind:
        return f"kind is '{manifest.kind}', and was saved as '{saved['kind']}'"
    # Validating both fills in the same defaults.
    now, then = (json.loads(own.model_dump_json()) for own in (manifest, type(manifest)(**saved)))
    return next(_differences("", now, then), None)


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
