"""CausalVerse scenes: video/<id>_<view>[_color].mp4, with meta/<id>[_meta].json and <id>.npz."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from elsewise.recordings.files import load_arrays
from elsewise.recordings.robots.runs import RobotEpisode, runs_table
from elsewise.recordings.robots.stored import load_json
from elsewise.recordings.table import Table, check_size, natural_order
from elsewise.recordings.video.cameras import CameraChoice, complete_cameras
from elsewise.recordings.video.decoding import open_video


def is_causalverse(path: Path) -> bool:
    """Say whether `path` is the folder of a scene."""
    return (path / "video").is_dir() and bool(_descriptions(path))


def _descriptions(scene: Path) -> dict[str, Path]:
    files = sorted((scene / "meta").glob("[!.]*.json"), key=lambda file: natural_order(file.name))
    named = {file.stem.removesuffix("_meta"): file for file in files}
    return {key: file for key, file in named.items() if file.with_name(f"{key}.npz").is_file()}


def read_causalverse(scene: Path, cameras: CameraChoice, notes: list[str]) -> Table:
    """Read a scene. Its true variables are states only where no video is read."""
    described = _descriptions(scene)
    views = _views(scene, described)
    lacking = {view: [key for key in described if key not in own] for view, own in views.items()}
    chosen = complete_cameras(lacking, len(described), cameras, str(scene), notes)
    runs, extras, cells = [], set(), 0
    for key, file in described.items():
        reels = {view: open_video(views[view][key]) for view in chosen}
        arrays = _over_time(load_arrays(file.with_name(f"{key}.npz")))
        lengths = [len(own) for own in (arrays or reels).values()]
        rows = min(lengths, default=0)
        cells += sum(array.size for array in arrays.values())
        check_size(str(scene), cells, 1)
        settings = dict(_settings(load_json(file).get("Global", {})))
        extras |= {*settings, *(arrays if reels else ())}
        arrays |= {name: np.repeat([value], rows, axis=0) for name, value in settings.items()}
        if reels:
            arrays["time"] = reels[chosen[0]].times
            if len(arrays["time"]) > rows:
                notes.append(f"{reels[chosen[0]].name} is cut to the length of its variables.")
        runs.append(RobotEpisode(key, rows, arrays, reels))
    return runs_table(scene, runs, extras - {"time"}, notes)


def _views(scene: Path, described: Mapping[str, Path]) -> dict[str, dict[str, Path]]:
    """Return each view's videos by episode. Both an id and a view may hold underscores."""
    views: dict[str, dict[str, Path]] = {}
    for path in sorted((scene / "video").glob("[!.]*.mp4")):
        words = path.stem.removesuffix("_color").split("_")
        cuts = (cut for cut in range(len(words) - 1, 0, -1) if "_".join(words[:cut]) in described)
        if (cut := next(cuts, None)) and words[-1] != "depth":
            views.setdefault("_".join(words[cut:]), {})["_".join(words[:cut])] = path
    return dict(sorted(views.items()))


def _over_time(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Keep what varies in time, and put that axis first. Objects come as (object, time, k)."""
    turned = {
        key: array.swapaxes(0, 1) if array.ndim == 3 else array
        for key, array in arrays.items()
        if 1 <= array.ndim <= 3 and array.size
    }
    steps = max(map(len, turned.values()), default=0)
    return {key: array for key, array in turned.items() if len(array) >= steps - 1}


def _settings(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield what is fixed in an episode, as `Scene.gravity`."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _settings(part, f"{name}.{key}" if name else str(key))
    elif name and value is not None:
        yield name, value
