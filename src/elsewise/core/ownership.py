"""Tells the files that elsewise wrote in a model folder from a user's own of the same names."""

import json
import os
import re
from itertools import count
from pathlib import Path
from typing import Any

from elsewise.core.errors import ElsewiseError
from elsewise.core.inputs import Inputs, spare_inputs
from elsewise.core.storage import PathLike, check_file, check_folder, first_bytes, real

# The one note of a checkpoint.
FINGERPRINT = "fingerprint"
_LONGEST_HEADER = 1 << 24
MANIFEST, REPORT, CHECKPOINT = "model.json", "report.html", "checkpoint.safetensors"
_WEIGHTS = re.compile(r"weights-[0-9a-f]{16}\.safetensors")
_CHECKPOINTS = re.compile(r"checkpoint(-elsewise-\d+)?\.safetensors")
_SEARCHED_BYTES = 1 << 26


def metadata_of(start: bytes) -> dict[str, Any]:
    """Return the metadata in a file's first bytes, or none if they are no such header."""
    try:
        return dict(json.loads(start[8 : 8 + int.from_bytes(start[:8], "little")])["__metadata__"])
    except (ValueError, KeyError, TypeError):
        return {}


def is_checkpoint(path: Path) -> bool:
    """Say whether a fit wrote this file. It writes no links."""
    length = int.from_bytes(first_bytes(path, 8), "little")
    if length > _LONGEST_HEADER or path.is_symlink():
        return False
    return metadata_of(first_bytes(path, 8 + length)).keys() == {FINGERPRINT}


def is_page(path: Path) -> bool:
    return b"<title>elsewise report</title>" in first_bytes(path, 4096)


def holds_model(folder: Path) -> bool:
    """A damaged model counts too: its weights show what its `model.json` was."""
    if not (folder / MANIFEST).is_file():
        return False
    named = b'"weights_sha256"' in first_bytes(folder / MANIFEST, _SEARCHED_BYTES)
    return named or any(_WEIGHTS.fullmatch(path.name) for path in folder.glob("weights-*"))


def checkpoint_in(folder: Path) -> Path:
    """Return the folder's checkpoint, or else a name for one that no file of the user's has."""
    for path in sorted(folder.glob("checkpoint*")):
        if _CHECKPOINTS.fullmatch(path.name) and is_checkpoint(path):
            return path
    names = (f"checkpoint-elsewise-{k}.safetensors" if k else CHECKPOINT for k in count())
    return next(folder / name for name in names if not os.path.lexists(folder / name))


def check_destination(folder: Path, overwrite: bool, inputs: Inputs, paged: bool = True) -> None:
    """Refuse a folder in which a model, if `paged` with its report, would cost something."""
    check_folder(folder, folder)
    spare_inputs(folder, inputs)
    for name in MANIFEST, REPORT:
        if not os.path.lexists(path := real(folder) / name):
            continue
        own = holds_model(path.parent) if name == MANIFEST else is_page(path)
        if name == REPORT and not (own or paged):
            continue
        spare_inputs(folder / name, inputs)
        # Writing through a link would spoil the model that it leads to.
        if not own or path.is_symlink():
            raise not_ours(folder / name)
        if not overwrite:
            raise ElsewiseError(
                f"{folder} already holds {name}. Pick another `out`, or pass `overwrite=True`."
            )
        check_file(folder / name)


def check_output(path: PathLike, inputs: Inputs) -> None:
    """Refuse a file for a result if it is an input, a part of any model, or not to be written."""
    spare_inputs(path, inputs)
    target = real(path)
    name = target.name.casefold()
    part = name in (MANIFEST, REPORT) or _WEIGHTS.fullmatch(name)
    if (part and holds_model(target.parent)) or is_checkpoint(target):
        raise ElsewiseError(
            f"Cannot write {path}: it is a part of the model in {target.parent}. Pick another path."
        )
    check_file(Path(path))


def not_ours(path: Path) -> ElsewiseError:
    what = "is a link" if path.is_symlink() else "was not written by elsewise"
    return ElsewiseError(f"{path} {what}, and would be lost. Move it, or pick another `out`.")
