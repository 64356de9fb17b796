"""A model on disk: `model.json`, the safetensors file that it names, and the report.

New arrays go to a new file, and replacing `model.json` switches to them. So whenever a save is
cut off, the folder holds either the earlier model or the new one.
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import DRAFT, atomic_file, write_text, writing
from elsewise.model.manifest import FORMAT_VERSION, KINDS, AnyManifest, Manifest

MANIFEST, REPORT, CHECKPOINT = "model.json", "report.html", "checkpoint.safetensors"
Arrays = dict[str, np.ndarray]


def check_destination(
    folder: Path, overwrite: bool, names: tuple[str, ...] = (MANIFEST, REPORT)
) -> None:
    """Refuse, before any long work, a folder that cannot be written or would lose `names`."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ElsewiseError(f"--out {folder}: {nearest} is not a writable folder. Pick another.")
    for name in names:
        if (folder / name).exists() and not overwrite:
            raise ElsewiseError(
                f"{folder} already holds {name}. Pick another --out, or pass --overwrite."
            )


def write_model(folder: Path, manifest: AnyManifest, arrays: Arrays, report: str | None) -> None:
    content = safetensors.save({name: np.ascontiguousarray(a) for name, a in arrays.items()})
    manifest = manifest.model_copy(update={"weights_sha256": hashlib.sha256(content).hexdigest()})
    weights = _weights_path(folder, manifest)
    with atomic_file(weights) as draft:
        draft.write_bytes(content)
    # The page is written first, so a full disk stops the save before the switch.
    page = _pending_page(folder, manifest)
    if report is not None:
        write_text(page, report)
    write_text(folder / MANIFEST, manifest.model_dump_json(indent=1))
    with writing(folder):
        if report is None:
            (folder / REPORT).unlink(missing_ok=True)
        else:
            page.replace(folder / REPORT)
        # Earlier weights, and whatever killed saves left behind.
        for pattern in f"weights-{'[0-9a-f]' * 16}.safetensors", f"{DRAFT}{'[0-9a-f]' * 12}*.*":
            for earlier in set(folder.glob(pattern)) - {weights}:
                earlier.unlink()


def read_model(folder: Path) -> tuple[AnyManifest, Arrays, str | None]:
    if not (folder / MANIFEST).is_file():
        unfinished = (folder / CHECKPOINT).exists()
        remedy = (
            "Its fit was cut off: repeat it with --resume" if unfinished else "Run `elsewise fit`"
        )
        raise ElsewiseError(f"{folder} is not a model: it has no {MANIFEST}. {remedy} first.")
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ElsewiseError(
                f"{folder} has format version {version}, and this elsewise reads up to "
                f"{FORMAT_VERSION}. Upgrade elsewise."
            )
        kind = "" if version is None else str(stored.get("kind"))
        manifest = KINDS.get(kind, Manifest).model_validate(stored)
        weights = _weights_path(folder, manifest)
        content = weights.read_bytes()
        if hashlib.sha256(content).hexdigest() != manifest.weights_sha256:
            raise ValueError(f"{weights.name} is not as it was saved")
        pending = _pending_page(folder, manifest)
        page = pending if pending.is_file() else folder / REPORT
        report = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else None
        return manifest, safetensors.load(content), report
    except ElsewiseError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error)
        if isinstance(error, ValidationError):
            problem = error.errors()[0]
            reason = f"{MANIFEST}, {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        raise ElsewiseError(
            f"The model in {folder} is damaged ({reason}). Restore the folder, or fit it again."
        ) from error


def _weights_path(folder: Path, manifest: AnyManifest) -> Path:
    return folder / f"weights-{manifest.weights_sha256[:16]}.safetensors"


def _pending_page(folder: Path, manifest: AnyManifest) -> Path:
    """Where a model's page waits for the switch. It is still there if a save was killed then."""
    return folder / f"{DRAFT}{manifest.weights_sha256[:16]}.html"
