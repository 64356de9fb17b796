"""Finding a pretrained model's files, in a folder or on the Hugging Face hub."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elsewise.core.errors import ElsewiseError

_CONFIGS = ("*config.json", "model_index.json")


def refusal(source: str, reason: str) -> ElsewiseError:
    return ElsewiseError(f"The backbone '{source}' cannot be used: {reason}")


@dataclass(frozen=True)
class Pretrained:
    """A model whose configuration is at hand. Its weights come when they are asked for."""

    source: str
    folder: Path
    # None for a folder of the user's own.
    revision: str | None = None

    def config(self, part: str = "", name: str = "config.json") -> dict[str, Any]:
        """Return what this JSON file holds, or nothing if the model has no such file."""
        path = self.folder / part / name
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (OSError, ValueError, TypeError) as error:
            raise refusal(self.source, f"{path} is not readable. Get a fresh copy.") from error

    @property
    def scheduler(self) -> dict[str, Any]:
        name = "scheduler_config.json"
        return self.config("scheduler", name) or self.config(name=name)

    @property
    def preprocessor(self) -> dict[str, Any]:
        return self.config(name="preprocessor_config.json")

    def fetch(self, parts: Iterable[str]) -> list[Path]:
        """Return the safetensors files in these subfolders, downloading them if need be."""
        files = []
        for part in parts:
            patterns = [
                Path(part, f"{stem}{ending}").as_posix()
                for stem in ("model", "diffusion_pytorch_model")
                for ending in (".safetensors", "-?????-of-?????.safetensors")
            ]
            if self.revision:
                index = Path(part, "*model.safetensors.index.json").as_posix()
                _download(self.source, self.revision, [*patterns, index])
            found = sorted(path for pattern in patterns for path in self.folder.glob(pattern))
            if not found:
                raise refusal(
                    self.source,
                    f"it has no weights in safetensors{f' for its {part}' if part else ''}, and "
                    "pickled ones can run code. If you trust them, convert them with "
                    "save_pretrained, and give that folder as `backbone`.",
                )
            files += found
        return files

    def digest(self, parts: Collection[str]) -> str:
        """Hash all that the features depend on."""
        configs = [self.scheduler, self.preprocessor, *map(self.config, parts)]
        whole = hashlib.sha256(json.dumps(configs, sort_keys=True).encode())
        for path in self.fetch(parts):
            with self.loading(), path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()

    @contextmanager
    def loading(self, *logs: Any) -> Iterator[None]:
        """Silence these libraries' logs, and name the backbone in whatever they raise."""
        try:
            with ExitStack() as restore:
                for log in logs:
                    restore.callback(log.set_verbosity, log.get_verbosity())
                    log.set_verbosity(log.CRITICAL)
                    if log.is_progress_bar_enabled():
                        restore.callback(log.enable_progress_bar)
                        log.disable_progress_bar()
                yield
        except ElsewiseError:
            raise
        except Exception as error:
            raise refusal(
                self.source,
                f"its files do not load ({_first_line(error)}). "
                "Get a fresh copy, or pick another `backbone`.",
            ) from error


def find_weights(source: str, revision: str | None = None) -> Pretrained:
    """Look in the folder `source` if that is an absolute path, and else on the hub."""
    if not Path(source).is_absolute():
        folder = _download(source, revision, _CONFIGS)
        return Pretrained(source, folder, revision=folder.name)
    if not Path(source).is_dir():
        raise refusal(
            source, "that folder is gone. Put it back, or correct its `source` in model.json."
        )
    return Pretrained(source, Path(source))


def _download(source: str, revision: str | None, patterns: Iterable[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

    try:
        return Path(
            snapshot_download(
                source, revision=revision, allow_patterns=list(patterns), tqdm_class=Silent
            )
        )
    # Which errors a failed request raises depends on the release's HTTP client.
    except Exception as error:
        raise refusal(
            source,
            f"it is not a folder here, and the Hugging Face hub did not give it "
            f"({_first_line(error)}). Check the name, the network and, for a gated model, your "
            "login; or download it elsewhere and give its folder as `backbone`.",
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().split("\n")[0].split(". ")[0][:160].rstrip(".") or repr(error)
