"""A short name for all the code that a figure depends on."""

import hashlib
import re
import sys
import tomllib
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

import elsewise

REPOSITORY = Path(__file__).resolve().parent.parent
# The product is taken from where it is imported, which need not be this repository.
SOURCES = (Path(elsewise.__file__).parent, REPOSITORY / "benchmarks")


def fingerprint(results: Path, sources: Sequence[Path] = SOURCES) -> str:
    """Hash the product's source, the benchmark's, and the versions of the libraries and peers."""
    parts = [sys.version.split()[0], *_versions()]
    for folder in sources:
        for path in sorted(_files(folder.resolve(), results.resolve())):
            content = hashlib.sha256(path.read_bytes()).hexdigest()
            parts.append(f"{path.relative_to(folder.resolve()).as_posix()} {content}")
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


def _files(folder: Path, results: Path) -> Iterator[Path]:
    """Yield templates and scenes as well as modules, and no docs nor what running leaves behind."""
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name in ("__pycache__", "results") or path == results:
            continue
        if path.suffix == ".md":
            continue
        yield from _files(path, results) if path.is_dir() else [path]


def _versions() -> Iterator[str]:
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = (own for name, own in project["optional-dependencies"].items() if name != "test")
    lines = (line for group in (project["dependencies"], *extras) for line in group)
    for name in sorted({re.split(r"[^\w.-]", line)[0] for line in lines} - {project["name"]}):
        try:
            yield f"{name} {metadata.version(name)}"
        except metadata.PackageNotFoundError:
            continue
