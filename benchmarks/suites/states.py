"""Finding hidden states and their graph, on held-out episodes of simulated worlds."""

from functools import partial
from typing import Any

from benchmarks.methods import unmixing
from benchmarks.problems import Unmixer
from benchmarks.suites import attempts
from benchmarks.suites.attempts import FAMILIES, Attempt
from benchmarks.suites.suite import (
    LEARNING_CAP,
    Heading,
    Method,
    Suite,
    by_family,
    system_seeds,
)
from elsewise.sim.worlds.walker import COMPARISONS

_DDPM = "google/ddpm-cifar10-32"
WORLDS = ("mixture", "fall", "arm", "walker")
# Those that also get our features: the label, the method, and its seeds if not the suite's.
_PEERS: dict[str, tuple[str, Unmixer, int | None]] = {
    "pca": ("PCA", unmixing.pca, None),
    "fastica": ("FastICA", unmixing.fastica, None),
    "ivae": ("iVAE", attempts.variational("ivae"), 1),
    "temporal_vae": ("temporal VAE", attempts.variational("temporal_vae"), 1),
}


def _once(label: str, attempt: Attempt, needs: str | None = None) -> Method[Attempt]:
    return Method((label,), attempt, needs, random=True, seeds=1)


def _on(backbone: str, label: str, unmix: Unmixer, seeds: int | None = None) -> Method[Attempt]:
    """Give a peer the backbone that elsewise takes: flow where the camera moves, else colours."""
    attempt = partial(attempts.peer, unmix=unmix, backbone=backbone)
    families = ("walker",) if backbone == "flow" else ("fall", "arm")
    return Method((f"{label}, on our {backbone}",), attempt, "sklearn", True, seeds, families)


def _choice(label: str, *families: str, **options: Any) -> Method[Attempt]:
    return Method((label,), partial(attempts.ours, **options), random=True, families=families)


def _columns(family: str) -> list[Heading]:
    return [
        Heading("R²", family, "r2", ".3f"),
        Heading("MCC", family, "mcc", ".3f"),
        Heading("F1, true parent count", family, "graph_f1_given_parent_count"),
        Heading("CPU seconds", family, "fit_cpu_seconds", ".0f", spread=False),
    ]


def _recovery(world: str) -> list[Heading]:
    columns = {"R²": "r2", "linear R²": "r2_linear", "MCC": "mcc", "rank MCC": "mcc_rank"}
    if world == "arm":
        columns["MCC, independent coordinates"] = "mcc_independent"
    if world != "mixture":
        columns["R² without first frames"] = "r2_without_first_frame"
        columns["MCC without first frames"] = "mcc_without_first_frame"
    return [Heading(title, world, metric, ".3f") for title, metric in columns.items()]


def _graph(world: str) -> list[Heading]:
    columns = {
        "F1†": "f1_given_parent_count",
        "cross F1†": "cross_f1_given_parent_count",
        "accuracy†": "accuracy_given_parent_count",
        "SHD†": "shd_share_given_parent_count",
        "SID†": "sid_given_parent_count",
        "F1": "f1",
        "cross F1": "cross_f1",
        "AUPRC": "auprc",
    }
    return [Heading(title, world, f"graph_{metric}") for title, metric in columns.items()]


STATES = Suite(
    WORLDS,
    lambda family, data: system_seeds(1),
    {
        "elsewise": Method(("elsewise",), attempts.ours, random=True),
        "elsewise_plain": _once("elsewise, plain", partial(attempts.ours, plain=True)),
        "pca": _once("PCA", partial(attempts.peer, unmix=unmixing.pca), "sklearn"),
        "fastica": _once("FastICA", partial(attempts.peer, unmix=unmixing.fastica), "sklearn"),
        "ivae": _once(
            "iVAE", partial(attempts.peer, unmix=attempts.variational("ivae")), "sklearn"
        ),
        "temporal_vae": _once(
            "temporal VAE",
            partial(attempts.peer, unmix=attempts.variational("temporal_vae")),
            "sklearn",
        ),
        "cebra": _once("CEBRA", partial(attempts.peer, unmix=unmixing.cebra), "cebra"),
        **{
            f"{name}_{backbone}": _on(backbone, *peer)
            for backbone in ("colours", "flow")
            for name, peer in _PEERS.items()
        },
        "pca_rates": _on("colours", "PCA with rates", unmixing.with_rates(unmixing.pca)),
        "fastica_rates": _on(
            "colours", "FastICA with rates", unmixing.with_rates(unmixing.fastica)
        ),
        "trivial": _once("another episode, self-edges (trivial)", attempts.trivial),
        "true_states": _once("the true states", attempts.true_states, "sklearn"),
    },
    attempts.measure,
    tables={
        **{f"States of {world}": _recovery(world) for world in WORLDS},
        **{
            f"Graph of {world}; † is given the true parent count": _graph(world) for world in WORLDS
        },
        "The walker's mean response over 25 steps, as a multiple of the simulator's": [
            Heading(f"{name}={level:g}", "walker", f"response_ratio {name}={level:g}")
            for name, level, _ in COMPARISONS
        ],
        "CPU seconds to find the states": by_family(WORLDS, "fit_cpu_seconds", ".0f", spread=False),
    },
    seeds=3,
    cap=LEARNING_CAP,
    paper_seeds=5,
)

CHOICES = Suite(
    ("fall_small", "fall_tiny", "arm", "mixture"),
    lambda family, data: system_seeds(1),
    {
        "colours": _choice("colours", "fall_small", "fall_tiny", "arm", backbone="colours"),
        "pixels": _choice("pixels", "fall_small", "fall_tiny", backbone="pixels"),
        "diffusion": _choice("diffusion", "fall_small", backbone="diffusion"),
        "dinov2": _choice("dinov2", "fall_small", backbone="dinov2"),
        "ddpm": _choice(f"{_DDPM}:denoiser", "fall_tiny", backbone=f"{_DDPM}:denoiser"),
        "layout": _choice(_DDPM, "fall_small", "fall_tiny", "arm", backbone=_DDPM),
        **{
            f"{objective}_{form}": _choice(
                f"{objective}, {form}", "mixture", objective=objective, plain=form == "plain"
            )
            for objective in ("tcl", "gcl", "infonce")
            for form in ("plain", "pinned")
        },
    },
    attempts.measure,
    tables={
        # Cached features would make the backbones' times mean nothing.
        **{
            f"Backbones on {own.episodes[0] or 'all'} episodes of {own.world}": _columns(family)[
                :-1
            ]
            for family in ("fall_small", "fall_tiny", "arm")
            for own in [FAMILIES[family]]
        },
        "Objectives on the mixture": _columns("mixture"),
    },
    cap=LEARNING_CAP,
)
