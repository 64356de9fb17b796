"""What all pages share: templates that escape everything, and pictures that need no files."""

import base64
import io
import shlex
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from elsewise.core.errors import as_flags, counted
from elsewise.figures.style import render


class Script(NamedTuple):
    text: str
    # By this, the page allows it and no other.
    digest: str


@cache
def scripts() -> list[Script]:
    from plotly.offline import get_plotlyjs

    texts = get_plotlyjs(), (files("elsewise.report") / "explore.js").read_text(encoding="utf-8")
    return [Script(own, base64.b64encode(sha256(own.encode()).digest()).decode()) for own in texts]


def fill(template: str, content: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("elsewise.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": number,
        "percent": "{:.0%}".format,
        "shell": shlex.quote,
        "flags": as_flags,
        "counted": counted,
    }
    return templates.get_template(template).render(
        content, scripts=scripts, scripted="graph" in content
    )


def number(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e7 else f"{value:{sign}.3g}"


def embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def drawn(draw: Callable[[], Figure]) -> str:
    return embedded(render(draw, "svg"), "svg+xml")


def tinted(scene: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Lay magenta over a picture, to show where something is left."""
    return (scene + opacity[..., None] * (np.array([255, 0, 200]) - scene)).astype(np.uint8)


def photo(picture: Image.Image, kind: str = "png") -> str:
    picture.save(content := io.BytesIO(), kind, quality=90)
    return embedded(content.getvalue(), kind)
