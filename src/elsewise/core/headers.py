"""The notes at the start of a safetensors file, which say what it is without the rest."""

import json
from pathlib import Path
from typing import Any

from elsewise.core.storage import first_bytes

# The one note of a checkpoint.
FINGERPRINT = "fingerprint"
_LONGEST_HEADER = 1 << 24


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
