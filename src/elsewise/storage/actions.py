"""The codec of a model of actions. Of its backbone, only fine-tuned blocks are stored."""

from elsewise.core.storage import under
from elsewise.deltas.classifier import DeltaClassifier
from elsewise.deltas.fitting import tuned_parameters
from elsewise.deltas.network import DeltaNetwork
from elsewise.fitted.manifest import ActionManifest
from elsewise.observation.backbones.registry import restore_patches
from elsewise.storage.arrays import Arrays, load_weights, pack


def encode(manifest: ActionManifest, own: DeltaClassifier) -> Arrays:
    return pack(deltas=own.network, tuned=tuned_parameters(own.backbone, manifest.settings))


def decode(manifest: ActionManifest, arrays: Arrays) -> DeltaClassifier:
    backbone = restore_patches(manifest.backbone, under("tuned.", arrays))
    sizes = backbone.grid, len(arrays["deltas.centre"]), len(manifest.actions)
    network = DeltaNetwork(manifest.settings, *sizes)
    return DeltaClassifier(backbone, load_weights(network, "deltas", arrays))
