"""What every kind of model shares: its contents, where they came from, and saving them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from elsewise.core.inputs import Inputs, inputs_of
from elsewise.core.locking import claim
from elsewise.core.ownership import check_destination
from elsewise.core.storage import PathLike
from elsewise.fitted.manifest import ActionManifest, AnyManifest, WorldManifest
from elsewise.fitted.models import AnyFitted
from elsewise.storage.folder import write_model

Contents = TypeVar("Contents", bound=AnyFitted)
# A report, or what draws it when it is first saved.
Page = str | Callable[[], str] | None


class StoredModel(Generic[Contents]):
    def __init__(
        self, fitted: Contents, page: Page = None, *, home: Inputs = (), fitted_on: Inputs = ()
    ) -> None:
        # `home` is the folder that it was loaded from, and `fitted_on` what its fit read.
        self.fitted, self._page, self.home, self._fitted_on = fitted, page, home, fitted_on

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the model and any report. An earlier model there survives any failure.

        Args:
            folder: The model folder to write.
            overwrite: Replace the model in it.
        """
        folder, report = Path(folder), self._report
        # An input must not even hold the lock for a moment.
        check_destination(folder, overwrite, self._fitted_on, report is not None)
        with claim(folder):
            check_destination(folder, overwrite, (), report is not None)
            write_model(folder, self.fitted, report)

    @cached_property
    def _report(self) -> str | None:
        self._page = self._page() if callable(self._page) else self._page
        return self._page


def inputs_for(model: StoredModel[Any], *data: Any) -> Inputs:
    """Return all that a question to `model` about `data` reads."""
    return inputs_of(*model.home, *_backbones(model.fitted.manifest), *data)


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
