"""The stored models, and ways to see what a folder holds."""

from pathlib import Path

STORED = Path(__file__).parent / "stored"
FORMATS = sorted(path.name for path in STORED.glob("format-*"))
# Older models of every other kind, as format 7 writes them. They share the older ones' answers.
REWRITTEN = STORED / "in-format-7"


def contents(folder):
    """Every path in a folder, with the bytes of each file."""
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
        for path in Path(folder).rglob("*")
    }
