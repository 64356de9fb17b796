"""The README and the tutorials run as written, on fewer episodes and with brief training."""

import re
import shlex
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise.cli import main
from tests.acting import brief_planning
from tests.billiards import brief_keypoints
from tests.scenes import brief_causes, brief_training, shortened, where_disc

pytestmark = pytest.mark.slow


def sections(page):
    text = (Path(__file__).parents[1] / page).read_text(encoding="utf-8")
    return dict(re.findall(r"^## (.+?)\n(.*?)(?=^## |\Z)", text, re.MULTILINE | re.DOTALL))


SECTIONS, README = sections("docs/tutorials.md"), sections("README.md")
SMALL = {
    "greenhouse": "--episodes 5",
    "mixture": "--episodes 16 --steps 60",
    "fall": "--episodes 12",
    "bounce": "--episodes 30 --steps 20",
    "wind": "--episodes 80 --steps 30",
    "balls": "--episodes 5 --steps 12 --size 32",
    "one-object": "--episodes 24 --size 56",
    "point-wind": "--episodes 10",
}
# The first has few steps already, and the second must find the parameter that it then borrows.
SHARES = {"Another first frame": 1, "Runs that differ": 0.15}


def follow(text):
    """Run a section's commands and code, and return what the code defined."""
    names = {}
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for line in block.splitlines():
            if world := re.match(r"elsewise simulate (\S+)", line):
                line = re.sub(r" --episodes \d+", "", line) + " " + SMALL[world[1]]
            words = shlex.split(re.sub("--episodes 20$", "--episodes 2", line), comments=True)
            main(words[1:])
            assert "--out" not in words or Path(words[words.index("--out") + 1]).exists()
    return names


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("title", list(SECTIONS)[1:-1])
def test_a_tutorial_runs(title, closed_form_only, request):
    if title in ("Another first frame", "What was done"):
        request.getfixturevalue("opengl")
    few = {"picture_steps": 4, "motion_steps": (2, 1, 1)}
    with (
        shortened(SHARES.get(title, 0.03)),
        brief_keypoints(**few),
        brief_planning(),
        mock.patch("elsewise.observation.backbones.registry.find_spec", return_value=None),
    ):
        follow(SECTIONS[title])
    assert (Path("model") / "model.json").exists()


def test_the_readme_runs_from_top_to_bottom(closed_form_only, opengl):
    with shortened(0.02), brief_planning():
        follow("".join(README.values()))
    assert len(list(Path("out").glob("*/model.json"))) == 4
    assert pl.read_csv("out/states.csv").shape == (12 * 24, 2 + 6)


def test_the_whole_chain(closed_form_only):
    with brief_training(330, pictures=True), brief_causes(120), brief_planning(120):
        names = follow(SECTIONS["The whole chain"])
    states, log = pl.read_csv("states.csv"), pl.read_csv("puck/log.csv")
    alike = [abs(np.corrcoef(states[f"state_{k}"], log["rightwards"])[0, 1]) for k in range(2)]
    assert max(alike) > 0.97
    sideways = f"state_{2 + np.argmax(alike)}"
    assert {("push", sideways), ("parameter_0", sideways)} <= set(
        pl.read_csv("graph.csv")[:, :2].rows()
    )
    assert abs(np.corrcoef(*pl.read_csv("gains.csv").to_numpy().T)[0, 1]) > 0.9
    own = elsewise.load("world").whatif("puck", 20, do="parameter_0=episode:0", episode=0).table
    assert own["mean"].equals(own["recorded"], check_names=False)
    recorded, stronger = (
        where_disc([*elsewise.read(path).footage[0].frames((40, 48))][-20:])
        for path in ("puck/0.mp4", "stronger.mp4")
    )
    gained, speed = [0.0], 0.0
    for push in log["push"][20:39]:
        speed = 0.85 * speed - 0.06 * gained[-1] + (0.9 - 0.1) * push
        gained.append(gained[-1] + speed)
    assert np.std(48 * (stronger - recorded)[:, 0] - gained) < np.std(gained) / 2
    assert np.mean(names["path"][5:]) > 2
    with pytest.raises(elsewise.ElsewiseError, match=r"shaped \(40, 48, 3\)"):
        names["pilot"].act(np.zeros((20, 24, 3), np.uint8), 0)
