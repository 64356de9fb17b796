"""Kills fits and saves at random moments, and prints what the folder held after each.

Children are forked, so that they need no imports. That is safe only before Polars starts its
threads, so the parent itself computes nothing.
"""

import json
import multiprocessing
import random
import sys
import time
import warnings
from importlib import import_module
from itertools import cycle
from pathlib import Path
from unittest import mock

import elsewise
from elsewise.storage.codecs import encode
from elsewise.storage.folder import read_model
from tests.scenes import shortened, without_sensors


def fit(out):
    elsewise.fit("log.csv", controls="u", out=out, overwrite=True, resume=True)


def save_forever():
    for model in cycle([elsewise.load("earlier"), elsewise.load("unbroken")]):
        model.save("saved", overwrite=True)


def run(work, *arguments, seconds=None, ready=None):
    child = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    child.start()
    while ready and child.is_alive() and not ready():
        time.sleep(0.01)
    child.join(seconds)
    child.kill()
    child.join()
    return child.exitcode


def held(folder):
    """Name the model whose description, weights and report are all in `folder`."""

    def contents(place):
        fitted, page = read_model(Path(place))
        return fitted.manifest, {name: x.tobytes() for name, x in encode(fitted).items()}, page

    return next((own for own in ("earlier", "unbroken") if contents(folder) == contents(own)), None)


if __name__ == "__main__":
    for module in "fitting.world", "fitting.mechanisms", "report.page", "report.exhibits":
        import_module(f"elsewise.{module}")
    import_module("torch._dynamo")
    warnings.simplefilter("ignore")
    rng, kills, seen = random.Random(0), int(sys.argv[1]), {"fit": [], "save": []}
    with shortened(0.1), without_sensors(), mock.patch("elsewise.training.loop._SAVE_SECONDS", 0):
        run(fit, "unbroken")
        checkpoint = Path("fitted/checkpoint.safetensors")
        while len(seen["fit"]) < kills // 3:
            # Every other fit gets as far as its training.
            ready = checkpoint.exists if len(seen["fit"]) % 2 else None
            if status := run(fit, "fitted", seconds=rng.uniform(0, 1.2), ready=ready):
                seen["fit"].append([status, held("fitted"), checkpoint.exists()])
        run(fit, "fitted")
    for _ in range(kills - kills // 3):
        seen["save"].append([run(save_forever, seconds=rng.uniform(0.02, 0.12)), held("saved")])
    print(json.dumps(seen | {"resumed": held("fitted")}))
