"""What every kind of model shares: its contents, where they came from, and saving them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elsewise.core.inputs import Inputs, inputs_of
from elsewise.core.locking import claim
from elsewise.core.storage import PathLike
from elsewise.fitted.manifest import ActionManifest, AnyManifest, WorldManifest
from elsewise.storage.folder import Arrays, write_model
from elsewise.storage.ownership import check_destination


class StoredModel:
    _manifest: AnyManifest
    _arrays: Arrays
    # The folder that it was loaded from, and what its fit read.
    _home: Inputs = ()
    _fitted_on: Inputs = ()

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the model and any report. An earlier model there survives any failure."""
        folder, report = Path(folder), self._report
        # An input must not even hold the lock for a moment.
        check_destination(folder, overwrite, self._fitted_on, report is not None)
        with claim(folder):
            check_destination(folder, overwrite, (), report is not None)
            write_model(folder, self._manifest, self._arrays, report)

    @property
    def _report(self) -> str | None:
        return None

    def _inputs(self, *data: Any) -> Inputs:
        """Return all that a question about `data` reads."""
        return inputs_of(*self._home, *_backbones(self._manifest), *data)


def _backbones(manifest: AnyManifest | None) -> Iterator[Path]:
    """Yield the folder of a pretrained backbone, which a model names and does not hold."""
    if isinstance(manifest, WorldManifest):
        spec = manifest.perception.backbone if manifest.perception else None
    elif isinstance(manifest, ActionManifest):
        spec = manifest.backbone
    else:
        yield from _backbones(manifest.world) if manifest else ()
        return
    if spec and Path(spec.source).is_absolute():
        yield Path(spec.source)
