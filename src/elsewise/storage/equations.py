"""The codecs of a state-space model and of the equations that answer with it."""

from collections.abc import Sequence

import numpy as np

from elsewise.core.storage import under
from elsewise.dynamics.equations import Equations
from elsewise.fitted.manifest import WorldManifest
from elsewise.statespace.baselines import Baseline, Rest
from elsewise.statespace.coefficients import HiddenTerms
from elsewise.statespace.faults import Habits
from elsewise.statespace.model import Catch, Link, StateSpace
from elsewise.statespace.polishing import Variants
from elsewise.statespace.sensors import Sensors
from elsewise.statespace.terms import Basis, Regressor, Shape
from elsewise.storage.arrays import Arrays, optional, pack


def encode_sensors(sensors: Sensors) -> Arrays:
    model = sensors.model
    numbers = {
        "states": np.array(model.states, np.int64),
        "owners": np.array(model.owners, np.int64),
        "weights": np.array([*model.weights.values()], float),
        "fixed": np.array([own in model.fixed for own in model.weights], bool),
        "links": np.array([(*link, size) for link, size in model.links.items()], float),
        "catches": np.array([(state, *catch) for state, catch in model.catches.items()], float),
        "process": model.process,
        "sensor": model.sensor,
        "initial": model.initial,
        "floor": model.floor + 0 * model.sensor,
        "tolerance": sensors.tolerance,
        "rows": np.array([model.warmup, sensors.memory], np.int64),
    }
    rest, added = sensors.baseline.rest, sensors.baseline.weights
    return pack(
        habits=sensors.habits,
        model=numbers,
        terms=_encode_terms([*model.weights]),
        rest=rest and rest._asdict(),
        hidden=sensors.hidden and sensors.hidden._asdict(),
        baseline=_encode_terms([*added]) | {"weights": np.array([*added.values()], float)},
    )


def decode_sensors(manifest: WorldManifest, arrays: Arrays) -> Sensors:
    assert manifest.sensors is not None
    own, terms = under("model.", arrays), _decode_terms(under("terms.", arrays))
    warmup, memory = own["rows"].tolist()
    model = StateSpace(
        len(manifest.layout.variables),
        tuple(own["states"].tolist()),
        tuple(own["owners"].tolist()),
        dict(zip(terms, own["weights"].tolist(), strict=True)),
        {Link(int(effect), int(other)): size for effect, other, size in own["links"].tolist()},
        own["process"],
        own["sensor"],
        own["initial"],
        warmup,
        frozenset(term for term, fixed in zip(terms, own["fixed"], strict=True) if fixed),
        floor=own["floor"],
        catches={int(k): Catch(bool(dry), *rest) for k, dry, *rest in own["catches"].tolist()},
    )
    added = under("baseline.", arrays)
    weights = dict(zip(_decode_terms(added), added["weights"].tolist(), strict=True))
    baseline = Baseline(optional(Rest, "rest", arrays), weights)
    habits = Habits(**under("habits.", arrays))
    parts = (
        habits,
        model,
        own["tolerance"],
        memory,
        baseline,
        optional(HiddenTerms, "hidden", arrays),
    )
    return Sensors(manifest.scaling, manifest.sensors.clock, *parts)


def encode_equations(equations: Equations) -> Arrays:
    regressors, levels, weights = equations.terms
    numbers = {"levels": np.array(levels, np.int64), "weights": weights}
    return pack(
        sensors=encode_sensors(equations.sensors), terms=_encode_terms(regressors) | numbers
    )


def decode_equations(manifest: WorldManifest, arrays: Arrays) -> Equations:
    own = under("terms.", arrays)
    terms = Variants(_decode_terms(own), own["levels"].tolist(), own["weights"])
    return Equations(decode_sensors(manifest, under("sensors.", arrays)), terms)


def _encode_terms(terms: Sequence[Regressor]) -> Arrays:
    """Each row of `bases` begins with the position of its term."""
    bases = [(k, *basis) for k, own in enumerate(terms) for basis in own.bases]
    return {
        "effects": np.array([own.effect for own in terms], np.int64),
        "bases": np.array(bases, float),
    }


def _decode_terms(arrays: Arrays) -> list[Regressor]:
    bases: list[list[Basis]] = [[] for _ in arrays["effects"]]
    for term, signal, lag, shape, a, b in arrays["bases"].tolist():
        bases[int(term)].append(Basis(int(signal), int(lag), Shape(int(shape)), a, b))
    return [
        Regressor(*own) for own in zip(arrays["effects"].tolist(), map(tuple, bases), strict=True)
    ]
