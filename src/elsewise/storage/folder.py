"""A model on disk: `model.json`, the safetensors file that it names, and the report.

New arrays go to a new file, and replacing `model.json` switches to them. So whenever a save is
cut off, the folder holds either the earlier model or the new one.
"""

import hashlib
import json
import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from elsewise.core.errors import ElsewiseError
from elsewise.core.ownership import MANIFEST, REPORT, checkpoint_in, is_page, metadata_of
from elsewise.core.storage import DRAFT, atomic_file, is_read_only, real, write_text, writing
from elsewise.fitted.manifest import ActionManifest, AnyManifest, PlannerManifest, WorldManifest
from elsewise.fitted.models import AnyFitted
from elsewise.storage.codecs import decode, encode
from elsewise.storage.legacy.consistency import misfits
from elsewise.storage.legacy.upgrade import upgrade

FORMAT_VERSION = 7
_KINDS: dict[str, type[AnyManifest]] = {"planner": PlannerManifest, "actions": ActionManifest}
_HASH = "[0-9a-f]{16}"
_RECEIPT = re.compile(rf"{re.escape(DRAFT)}({_HASH})\.weights")
_DRAFTS = re.compile(rf"{re.escape(DRAFT)}([0-9a-f]{{12}}\.(safetensors|json|html)|{_HASH}\.html)")
_NOTE = "model.json"
# The weights depend on none of these. A backbone's folder may move, and has a hash of its own.
_FREE = ("warnings", "backbone.source")


class _Head(BaseModel):
    """What `model.json` holds besides the manifest, in every format."""

    format_version: int = Field(ge=1)
    # Names the file of arrays, and shows whether that is whole.
    weights_sha256: str = Field(default="", pattern="^[0-9a-f]*$")


def write_model(folder: Path, fitted: AnyFitted, report: str | None) -> None:
    """Replace the model in a folder that the caller has claimed and checked."""
    tensors = {name: np.ascontiguousarray(array) for name, array in encode(fitted).items()}
    content = safetensors.save(tensors, seal(fitted.manifest))
    digest, place = hashlib.sha256(content).hexdigest(), real(folder)
    head = _Head(format_version=FORMAT_VERSION, weights_sha256=digest).model_dump()
    stored = head | json.loads(fitted.manifest.model_dump_json())
    weights, earlier = _weights_path(place, digest), _named_weights(place)
    with writing(folder):
        try:
            if earlier:
                _receipt(place, earlier).touch()
            if not _is_whole(weights):
                _receipt(place, digest).touch()
                with atomic_file(weights, _weights_path(place, earlier or digest)) as draft:
                    draft.write_bytes(content)
            # The page is written first, so a full disk stops the save before the switch.
            page = _pending_page(place, digest)
            if report is not None:
                write_text(page, report, like=place / REPORT)
            write_text(place / MANIFEST, json.dumps(stored, ensure_ascii=False, indent=1))
            if report is not None:
                page.replace(place / REPORT)
            elif is_page(place / REPORT):
                (place / REPORT).unlink()
        finally:
            _tidy(place)


def read_model(folder: Path) -> tuple[AnyFitted, str | None]:
    if not (folder / MANIFEST).is_file():
        unfinished = checkpoint_in(folder).exists()
        remedy = (
            "Its fit was cut off: repeat it with `resume=True`"
            if unfinished
            else "Run `elsewise fit`"
        )
        raise ElsewiseError(f"{folder} is not a model: it has no {MANIFEST}. {remedy} first.")
    try:
        while True:
            text = (folder / MANIFEST).read_bytes()
            try:
                return _read(folder, text)
            except FileNotFoundError:
                # A save may have switched models since the first file was read.
                if (folder / MANIFEST).read_bytes() == text:
                    raise
    except ElsewiseError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, ValidationError):
            problem = error.errors()[0]
            reason = f"{MANIFEST}, {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        raise ElsewiseError(
            f"The model in {folder} is damaged ({reason}). Restore the folder, or fit it again."
        ) from error


def _read(folder: Path, text: bytes) -> tuple[AnyFitted, str | None]:
    stored = json.loads(text)
    head = _Head.model_validate(stored)
    if head.format_version > FORMAT_VERSION:
        raise ElsewiseError(
            f"{folder} has format version {head.format_version}, and this elsewise reads up to "
            f"{FORMAT_VERSION}. Upgrade elsewise."
        )
    weights = _weights_path(folder, head.weights_sha256)
    content = weights.read_bytes()
    if hashlib.sha256(content).hexdigest() != head.weights_sha256:
        raise ValueError(f"{weights.name} is not as it was saved")
    body = {key: value for key, value in stored.items() if key not in _Head.model_fields}
    arrays = original = safetensors.load(content)
    if old := head.format_version < FORMAT_VERSION:
        body, arrays = upgrade(body, original)
    manifest = _KINDS.get(str(body.get("kind")), WorldManifest).model_validate(body)
    found = misfits(manifest, original) if old else edits(manifest, metadata_of(content))
    if edit := next(found, None):
        raise ElsewiseError(
            f"{folder / MANIFEST} no longer fits its weights: {edit}. Undo the edit, or fit again."
        )
    pages = _pending_page(folder, head.weights_sha256), folder / REPORT
    page = next(filter(is_page, pages), None)
    report = page.read_text(encoding="utf-8", errors="replace") if page else None
    return decode(manifest, arrays), report


def _tidy(folder: Path) -> None:
    """Remove the weights and drafts of earlier saves, whether those ended or were killed."""
    current = _named_weights(folder)
    for path in list(folder.iterdir()):
        if receipt := _RECEIPT.fullmatch(path.name):
            weights = _weights_path(folder, receipt[1])
            if receipt[1] != current and _is_whole(weights) and not is_read_only(weights):
                weights.unlink()
            path.unlink()
        elif _DRAFTS.fullmatch(path.name) and path != _pending_page(folder, current):
            path.unlink()


def _named_weights(folder: Path) -> str:
    """Return the start of the hash that the folder's `model.json` names, if it can be read."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        if found := re.match(_HASH, json.loads((folder / MANIFEST).read_bytes())["weights_sha256"]):
            return found[0]
    return ""


def _is_whole(weights: Path) -> bool:
    """Say whether a file holds just what its name says."""
    if weights.is_symlink() or not weights.is_file():
        return False
    with weights.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return weights == _weights_path(weights.parent, digest)


def _weights_path(folder: Path, digest: str) -> Path:
    return folder / f"weights-{digest[:16]}.safetensors"


def _receipt(folder: Path, digest: str) -> Path:
    """An empty file, which shows that a save wrote these weights or is replacing them."""
    return folder / f"{DRAFT}{digest[:16]}.weights"


def _pending_page(folder: Path, digest: str) -> Path:
    """Where a model's page waits for the switch. It is still there if a save was killed then."""
    return folder / f"{DRAFT}{digest[:16]}.html"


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
