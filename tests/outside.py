"""Recordings that are no part of the project. Tests that read them skip where they are absent."""

import os
from pathlib import Path

DATA = Path(os.environ.get("ELSEWISE_DATA") or os.devnull)
