"""Predicting the video that follows a changed first frame, on held-out experiments."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.suites import restaging
from benchmarks.suites.restaging import Attempt
from benchmarks.suites.suite import COUNTERFACTUAL_CAP, Heading, Method, Suite, by_family

WORLDS = ("blocktower", "balls", "collision")
RED = tuple(f"red_{world}" for world in WORLDS)
KINDS = {
    "blocktower": ("remove", "rotate", "shift"),
    "balls": ("remove", "shift"),
    "collision": ("rotate", "shift"),
}
ABLATIONS = {
    "no_coefficients": "no shape coefficients",
    "learned_filters": "learned filters",
    "no_state_encoder": "no state encoder",
    "double_keypoints": "twice the keypoints",
    "no_sprites": "no sprites",
}
TOWERS: dict[str, tuple[str, Attempt]] = {
    "filtered": ("filtered towers", partial(restaging.weigh, filtered=True)),
    "unfiltered": ("without the identifiability test", partial(restaging.weigh, filtered=False)),
    "any_towers": ("random towers", restaging.weigh_any),
}


def _instances(family: str, data: Path) -> list[str]:
    if family != "real_towers":
        return ["test"]
    return [str(fold) for fold in range(restaging.FOLDS) if (data / restaging.REAL_TOWERS).is_dir()]


def _method(
    label: str, attempt: Attempt, families: Sequence[str] = WORLDS, seeds: int | None = None
) -> Method[Attempt]:
    return Method((label,), attempt, random=True, seeds=seeds, families=tuple(families))


def _fixed(label: str, attempt: Attempt, families: Sequence[str] = WORLDS) -> Method[Attempt]:
    return Method((label,), attempt, families=tuple(families))


def _each_world(form: str, **titles: str) -> list[Heading]:
    return [
        Heading(f"{world}, {title}", world, metric, form)
        for metric, title in titles.items()
        for world in WORLDS
    ]


def _by_kind(metric: str, form: str) -> list[Heading]:
    return [
        Heading(f"{world}, {kind}", world, f"{metric} {kind}", form)
        for world, kinds in KINDS.items()
        for kind in kinds
    ]


_OURS = ("elsewise",)
_KEYPOINTS = (*_OURS, "no_confounders")
_PLACES = (*_KEYPOINTS, "copy_b", "copy_c")
_PICTURES = (*_PLACES, "pixels")

# Each table's methods and columns.
_TABLES: dict[str, tuple[Sequence[str], list[Heading]]] = {
    "MSE of keypoints and coefficients, over the better copy's": (
        _KEYPOINTS,
        by_family(WORLDS, "keypoint_mse_ratio"),
    ),
    "Pixels from the true centres": (
        _PLACES,
        by_family(WORLDS, "centre_distance"),
    ),
    "The same two from the hidden parameters alone, as in the paper, without the guide": (
        _KEYPOINTS,
        _each_world(
            ".2f", keypoint_mse_unguided_ratio="MSE ratio", centre_distance_unguided="pixels"
        ),
    ),
    "L-PSNR in dB, and its margin over the better copy": (
        _PICTURES,
        by_family(WORLDS, "l_psnr") + _each_world("+.2f", l_psnr_margin="margin"),
    ),
    "MSE of the foreground over the better copy's, in which still frames weigh little": (
        _PICTURES,
        by_family(WORLDS, "foreground_mse_ratio"),
    ),
    "PSNR of the predicted video, in dB": (_PICTURES, by_family(WORLDS, "psnr")),
    "Tracking in the predicted video": (_PLACES, _each_world(".2f", mota="MOTA", motp="MOTP")),
    "Reconstruction": (
        _OURS,
        _each_world(
            ".2f",
            reconstruction_psnr="PSNR",
            reconstruction_mota="MOTA",
            reconstruction_motp="MOTP",
        ),
    ),
    "Unguided keypoint MSE with another experiment's confounders, over that with its own": (
        _OURS,
        _each_world(
            ".2f", keypoint_mse_swapped_ratio="steady ones", keypoint_mse_all_swapped_ratio="all"
        ),
    ),
    "Lighter, equal or heavier from the confounders, balanced accuracy (chance: 0.33)": (
        _OURS,
        by_family(WORLDS, "mass_probe"),
    ),
    "The heavier of two by the model's own masses, where the observed run shows it (chance: 50%)": (
        _OURS,
        by_family((*WORLDS, *RED), "heavier", ".0%"),
    ),
    "With all objects of one colour": (
        _OURS,
        [
            Heading(f"{world}, {title}", f"red_{world}", metric, form)
            for title, metric, form in (
                ("L-PSNR margin", "l_psnr_margin", "+.2f"),
                ("reconstruction MOTA", "reconstruction_mota", ".2f"),
            )
            for world in WORLDS
        ],
    ),
    "Pixels from the true centres, by intervention": (_PLACES, _by_kind("centre_distance", ".2f")),
    "L-PSNR in dB, by intervention": (_PICTURES, _by_kind("l_psnr", ".2f")),
    "Ablations on blocktower": (
        (*_KEYPOINTS, *ABLATIONS),
        [
            Heading("reconstruction PSNR", "blocktower", "reconstruction_psnr"),
            Heading("reconstruction MOTA", "blocktower", "reconstruction_mota"),
            Heading("PSNR", "blocktower", "psnr"),
            Heading("L-PSNR", "blocktower", "l_psnr"),
            Heading("keypoint MSE ratio", "blocktower", "keypoint_mse_ratio"),
            Heading("pixels from centres", "blocktower", "centre_distance"),
        ],
    ),
    "Each cube's mass from the observed run, supervised on ground truth (paper: 84% and 56%)": (
        tuple(TOWERS),
        [Heading("accuracy", "tower_masses", "accuracy", ".1%")],
    ),
    "PSNR on held-out real towers, in dB; the first third of a clip gives its confounders": (
        ("fine_tuned", "first_frame"),
        [
            Heading("reconstruction", "real_towers", "reconstruction_psnr"),
            Heading("prediction", "real_towers", "psnr"),
            Heading("prediction, after the first third", "real_towers", "psnr_unseen"),
        ],
    ),
    f"Seconds to predict and write {restaging.TIMED_FRAMES} frames (real time: 6)": (
        _OURS,
        by_family(WORLDS, "whatif_seconds"),
    ),
    "CPU seconds to fit": ((*_OURS, "pixels"), by_family(WORLDS, "fit_cpu_seconds", ".0f")),
}

COUNTERFACTUAL = Suite(
    (*WORLDS, *RED, "tower_masses", "real_towers"),
    _instances,
    {
        "elsewise": _method("elsewise", restaging.ours, (*WORLDS, *RED)),
        "no_confounders": _method(
            "elsewise without confounders",
            partial(restaging.varied, variant="no_confounders"),
            seeds=1,
        ),
        **{
            name: _method(label, partial(restaging.varied, variant=name), ["blocktower"], seeds=1)
            for name, label in ABLATIONS.items()
        },
        "pixels": _method("convolutional GRU on pixels", restaging.pixels, seeds=1),
        "copy_b": _fixed("copy B (trivial)", partial(restaging.copy, name="copy_b")),
        "copy_c": _fixed("copy C (trivial)", partial(restaging.copy, name="copy_c")),
        **{
            name: _method(
                f"graph network on true states, {label}", attempt, ["tower_masses"], seeds=3
            )
            for name, (label, attempt) in TOWERS.items()
        },
        "fine_tuned": _method("elsewise, fine-tuned", restaging.fine_tuned, ["real_towers"], 1),
        "first_frame": _fixed("the first frame (trivial)", restaging.first_frame, ["real_towers"]),
    },
    lambda attempt, job, bench: [attempt(job, bench)],
    tables={caption: headings for caption, (_, headings) in _TABLES.items()},
    rows={caption: methods for caption, (methods, _) in _TABLES.items()},
    seeds=3,
    cap=COUNTERFACTUAL_CAP,
    paper_seeds=1,
)
