"""One codec for each family of dynamics, with its estimator."""

from collections.abc import Callable
from functools import partial
from typing import Any

from elsewise.core.estimator import FullyObserved
from elsewise.core.graph import Graph
from elsewise.core.norm import Norm
from elsewise.core.observation import Observation
from elsewise.core.storage import under
from elsewise.core.system import NoiseModel, System
from elsewise.dynamics.attention.base import LinearBase
from elsewise.dynamics.attention.heads import Heads
from elsewise.dynamics.attention.model import SparseAttention
from elsewise.dynamics.autoregression import Autoregression
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.dynamics.objects.model import KeypointScaling, ObjectDynamics
from elsewise.dynamics.objects.network import Cody
from elsewise.dynamics.objects.static import StaticObjectClassifier
from elsewise.fitted.manifest import WorldManifest
from elsewise.inference.autoregression import WeightEstimator
from elsewise.inference.coefficients import CoefficientEstimator
from elsewise.inference.confounders import ConfounderEstimator, with_parameters
from elsewise.inference.smoothing import Smoother, with_causes
from elsewise.inference.variational.drift import new_drift
from elsewise.inference.variational.estimator import VariationalEstimator
from elsewise.inference.variational.transitions import Prior
from elsewise.storage.arrays import Arrays, load_weights, optional, pack, tensors
from elsewise.storage.equations import (
    decode_equations,
    decode_sensors,
    encode_equations,
    encode_sensors,
)
from elsewise.training.loop import seeded

# Some of the fields of a `System`.
Fields = dict[str, Any]


def decode_system(
    family: str, manifest: WorldManifest, arrays: Arrays, observation: Observation
) -> System:
    own = under(f"{family}.", arrays)
    graph = Graph(**under("graph.", arrays)).with_causes(len(manifest.layout.variables))
    return System(
        observation,
        controls=manifest.controls,
        calibration=optional(NoiseModel, "noise", own),
        norm=optional(Norm, "norm", own),
        **CODECS[family][1](manifest, own, graph),
    )


def _encode_equations(own: Any) -> Arrays:
    return pack(dynamics=encode_equations(own.dynamics), rival=encode_equations(own.rival))


def _decode_equations(manifest: WorldManifest, arrays: Arrays, graph: Graph) -> Fields:
    dynamics, rival = (
        decode_equations(manifest, under(f"{part}.", arrays)) for part in ("dynamics", "rival")
    )
    return {
        "graph": graph,
        "refitted": True,
        "dynamics": dynamics,
        "rival": rival,
        "estimator": Smoother(dynamics.sensors),
        "rival_estimator": Smoother(rival.sensors),
    }


def _decode_coefficients(manifest: WorldManifest, arrays: Arrays, graph: Graph) -> Fields:
    fields = _decode_equations(manifest, arrays, Graph(**under("graph.", arrays)))
    for part in "estimator", "rival_estimator":
        fields[part] = CoefficientEstimator(fields[part].sensors)
    return fields | {"hidden": manifest.hidden}


def _encode_on_readings(own: Any) -> Arrays:
    sensors = encode_sensors(own.estimator.sensors) if isinstance(own.estimator, Smoother) else None
    return pack(
        dynamics=own.dynamics, rival=own.rival, single_step=own.single_step, sensors=sensors
    )


def _decode_autoregression(manifest: WorldManifest, arrays: Arrays, graph: Graph) -> Fields:
    return _on_readings(manifest, arrays, graph, partial(Autoregression, manifest.scaling))


def _encode_varying(own: Any) -> Arrays:
    causes = getattr(own.estimator, "causes", own.estimator)
    return _encode_on_readings(own) | pack(causes=causes, graph=own.graph)


def _decode_varying(manifest: WorldManifest, arrays: Arrays, graph: Graph) -> Fields:
    fields = _decode_autoregression(manifest, arrays, Graph(**under("graph.", arrays)))
    states = fields.get("estimator", FullyObserved())
    for part, dynamics in ("estimator", "dynamics"), ("rival_estimator", "rival"):
        causes = WeightEstimator(fields[dynamics], **under("causes.", arrays))
        fields[part] = with_causes(states, causes)
    return fields | {"hidden": manifest.hidden}


def _decode_mechanisms(manifest: WorldManifest, arrays: Arrays, graph: Graph) -> Fields:
    assert manifest.dynamics is not None
    sizes = manifest.scaling, manifest.dynamics.slots, manifest.dynamics.warmup
    return _on_readings(manifest, arrays, graph, partial(Mechanisms, *sizes))


def _on_readings(
    manifest: WorldManifest, arrays: Arrays, graph: Graph, make: Callable[..., Any]
) -> Fields:
    fields: Fields = {"graph": graph, "refitted": True}
    if manifest.sensors:
        sensors = decode_sensors(manifest, under("sensors.", arrays))
        fields["estimator"] = Smoother(sensors, trusting=True)
    return fields | {
        part: make(**stored)
        for part in ("dynamics", "rival", "single_step")
        if (stored := tensors(part, arrays))
    }


def _encode_attention(own: Any) -> Arrays:
    base, heads, drift = own.dynamics.base, own.dynamics.heads, own.estimator.drift
    return pack(base=base, heads=heads, drift=drift, rival=own.rival.heads, graph=own.graph)


def _decode_attention(manifest: WorldManifest, arrays: Arrays, graph: Graph) -> Fields:
    hidden, drift = manifest.hidden, None
    assert hidden is not None
    if hidden.context:
        drift = new_drift(len(hidden.context), hidden.persistence, hidden.stride)
        load_weights(drift, "drift", arrays)
    base = LinearBase(manifest.scaling, **tensors("base", arrays))
    heads, rival = (Heads(**tensors(part, arrays)) for part in ("heads", "rival"))
    prior = Prior(hidden.n_parameters, hidden.persistence)
    return {
        "graph": Graph(**under("graph.", arrays)),
        "dynamics": SparseAttention(base, heads),
        "rival": SparseAttention(base, rival),
        "estimator": VariationalEstimator(base, heads, prior, drift, hidden.prefiltered),
        "hidden": hidden,
    }


def _encode_objects(own: Any) -> Arrays:
    network, units, static = own.dynamics.network, own.dynamics.units, own.dynamics.static
    return pack(network=network, rival=own.rival.network, static=static, scaling=units)


def _decode_objects(manifest: WorldManifest, arrays: Arrays, graph: Graph) -> Fields:
    spec, hidden, n_controls = manifest.keypoints, manifest.hidden, len(manifest.layout.controls)
    assert spec is not None and hidden is not None
    units, static = KeypointScaling(spec, manifest.scaling, **tensors("scaling", arrays)), None
    with seeded(0):
        network, rival = (
            load_weights(Cody(spec.kind_of, n_controls, spec.recipe), part, arrays)
            for part in ("network", "rival")
        )
        if under("static.", arrays):
            static = load_weights(StaticObjectClassifier(spec.kind_of), "static", arrays)
    return {
        "graph": with_parameters(graph, hidden),
        "dynamics": ObjectDynamics(network, units, static),
        "rival": ObjectDynamics(rival, units),
        "estimator": ConfounderEstimator(network, units),
        "hidden": hidden,
    }


CODECS: dict[str, tuple[Callable[[System], Arrays], Callable[..., Fields]]] = {
    "equations": (_encode_equations, _decode_equations),
    "autoregression": (_encode_on_readings, _decode_autoregression),
    "varying_autoregression": (_encode_varying, _decode_varying),
    "mechanisms": (_encode_on_readings, _decode_mechanisms),
    "attention": (_encode_attention, _decode_attention),
    "coefficients": (
        lambda own: _encode_equations(own) | pack(graph=own.graph),
        _decode_coefficients,
    ),
    "objects": (_encode_objects, _decode_objects),
}
