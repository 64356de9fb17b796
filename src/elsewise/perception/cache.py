"""Features are computed once for each footage, and read from disk as they are needed."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
from jaxtyping import Float32, Int

from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Footage, Frames, Size
from elsewise.perception.cache_folder import SUFFIX, Lease, cache_folder, trim
from elsewise.perception.feature_files import FeatureFile
from elsewise.perception.spec import Backbone, Rows
from elsewise.training.progress import Progress

# Raise this whenever a backbone computes something else from the same spec.
_VERSION = 1
_BATCH_FRAMES = 32


class Features:
    """One backbone's rows for all episodes, end to end."""

    def __init__(self, files: Sequence[FeatureFile], lease: Lease) -> None:
        self._files, self._lease = [file for file in files if file.rows], lease
        self._bounds = np.cumsum([0, *(file.rows for file in self._files)])
        self.width = self._files[0].width() if self._files else 0

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def take(self, rows: Int[np.ndarray, "*row"]) -> Float32[np.ndarray, "*row feature"]:
        """Return these rows, in any order and with any repeats."""
        wanted = np.ravel(rows)
        if len(wanted) and not 0 <= wanted.min() <= wanted.max() < len(self):
            raise IndexError(f"Rows run from 0 to {len(self) - 1}.")
        order = np.argsort(wanted, kind="stable")
        cuts = np.searchsorted(wanted[order], self._bounds)
        taken = np.empty((len(wanted), self.width), np.float32)
        for k in np.flatnonzero(np.diff(cuts)):
            places = order[cuts[k] : cuts[k + 1]]
            taken[places] = self._files[k].read(wanted[places] - self._bounds[k], self.width)
        return taken.reshape(*np.shape(rows), self.width)

    def chunks(self, size: int) -> Iterator[Rows]:
        """Yield all rows in order, `size` at a time."""
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))


def extract(
    backbone: Backbone, footage: Sequence[Footage], progress: Progress = lambda *_: None
) -> Features:
    """Return the features of every frame, computing those that the cache lacks."""
    return extract_together([backbone], footage, progress)[0]


def extract_together(
    backbones: Sequence[Backbone], footage: Sequence[Footage], progress: Progress = lambda *_: None
) -> list[Features]:
    """Return each backbone's features. Backbones of one size share one decoding."""
    folder = cache_folder()
    files = [[_file(folder, backbone, clip) for clip in footage] for backbone in backbones]
    leases = [Lease(folder, (file.path.name for file in own)) for own in files]
    sizes = list(dict.fromkeys(backbone.size for backbone in backbones))
    done, total = 0, len(sizes) * sum(map(len, footage))

    def advance(frames: int) -> None:
        nonlocal done
        done += frames
        progress("features", done, total)

    try:
        for size in sizes:
            for k, clip in enumerate(footage):
                missing = [
                    (backbone, own[k])
                    for backbone, own in zip(backbones, files, strict=True)
                    if backbone.size == size and len(clip) and not own[k].is_whole()
                ]
                if missing:
                    _compute(missing, clip, size, advance)
                else:
                    advance(len(clip))
    finally:
        trim(folder)
    return [Features(own, lease) for own, lease in zip(files, leases, strict=True)]


def _file(folder: Path, backbone: Backbone, clip: Footage) -> FeatureFile:
    key = (
        ascii((_VERSION, backbone.spec.model_dump(), clip.identity, len(clip))) + backbone.precision
    )
    name = hashlib.sha256(key.encode()).hexdigest()[:32] + SUFFIX
    return FeatureFile(folder / name, len(clip), in_bytes=backbone.spec.kind == "pixels")


def _compute(
    missing: Sequence[tuple[Backbone, FeatureFile]],
    clip: Footage,
    size: Size,
    advance: Callable[[int], None],
) -> None:
    context = max(backbone.looks_back for backbone, _ in missing)
    with ExitStack() as stack:
        writers = [(backbone, stack.enter_context(file.writing())) for backbone, file in missing]
        for frames in _batches(clip, size, context):
            for backbone, append in writers:
                back = backbone.looks_back
                rows = backbone.features(frames[context - back :])[back:]
                if not np.abs(rows).max() <= np.finfo(np.float16).max:
                    raise ElsewiseError(
                        f"The backbone '{backbone.spec.name}' gives huge or missing numbers for "
                        f"{clip.name}. Check its weights, or pick another --backbone."
                    )
                append(rows)
            advance(len(frames) - context)


def _batches(clip: Footage, size: Size, context: int) -> Iterator[Frames]:
    """Yield all frames in batches, each led by the `context` frames before it."""
    decoded, count = iter(clip.frames(size)), 0
    frames: list[np.ndarray] = []
    while batch := list(islice(decoded, _BATCH_FRAMES)):
        frames = (frames[len(frames) - context :] if frames else batch[:1] * context) + batch
        count += len(batch)
        yield np.stack(frames)
    if count != len(clip):
        raise ElsewiseError(
            f"{clip.name} gave {count:,} frames, not the {len(clip):,} it had when it was opened. "
            "Check that it is whole, and run again."
        )
