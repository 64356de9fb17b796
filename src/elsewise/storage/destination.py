"""The folder that a fit or a simulation writes, held from before its work until after."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from elsewise.core.errors import ElsewiseError
from elsewise.core.inputs import Inputs
from elsewise.core.locking import claim
from elsewise.core.ownership import check_destination, checkpoint_in
from elsewise.core.storage import PathLike, check_file, real
from elsewise.fitted.models import AnyFitted
from elsewise.storage.folder import write_model
from elsewise.training.process_group import process_group


@dataclass(frozen=True)
class Destination:
    """Where a fit writes its model, and its checkpoint until then."""

    checkpoint: Path | None = None
    resume: bool = False
    overwrite: bool = False

    @property
    def writes(self) -> bool:
        return self.checkpoint is not None and process_group().is_main

    def save(self, fitted: AnyFitted, report: str | None) -> None:
        if self.checkpoint is not None and self.writes:
            folder = self.checkpoint.parent
            check_destination(folder, self.overwrite, (), report is not None)
            write_model(folder, fitted, report)


@contextmanager
def model_destination(
    out: PathLike | None, resume: bool, overwrite: bool, inputs: Inputs, paged: bool = True
) -> Iterator[Destination]:
    """Refuse, before any long work, a folder that will not do. `paged` models have a report."""
    if out is None:
        if resume:
            raise ElsewiseError("`resume=True` needs the `out` folder of the fit that was cut off.")
        yield Destination()
        return
    folder = Path(out)

    def destination() -> Destination:
        checkpoint = checkpoint_in(real(folder))
        return Destination(checkpoint, resume, overwrite or (resume and checkpoint.exists()))

    def check() -> None:
        check_destination(folder, destination().overwrite, inputs, paged)
        check_file(checkpoint_in(real(folder)))

    with held(folder, check):
        yield destination()


@contextmanager
def held(folder: Path, check: Callable[[], None]) -> Iterator[None]:
    """Claim a folder that passes `check`. The main process does so for all, and tells the rest."""
    with ExitStack() as stack:
        refusal = ""
        if process_group().is_main:
            try:
                # First so as to touch no folder that is refused, then when no one can change it.
                check()
                stack.enter_context(claim(folder))
                check()
            except ElsewiseError as error:
                refusal = str(error)
        if refusal := process_group().from_main(refusal) if process_group().size > 1 else refusal:
            raise ElsewiseError(refusal)
        yield
