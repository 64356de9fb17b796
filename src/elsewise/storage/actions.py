"""The codec of a model of actions. Of its backbone, only fine-tuned blocks are stored."""

from elsewise.core.actions import View
from elsewise.core.storage import under
from elsewise.deltas.classifier import DeltaClassifier
from elsewise.deltas.fitting import tuned_parameters
from elsewise.deltas.network import DeltaNetwork
from elsewise.fitted.manifest import ActionManifest
from elsewise.observation.backbones.registry import restore_patches
from elsewise.storage.arrays import Arrays, load_weights, pack


def encode(manifest: ActionManifest, own: DeltaClassifier) -> Arrays:
    networks = {_part(manifest, view): network for view, network in own.networks.items()}
    return pack(**networks, tuned=tuned_parameters(own.backbone, manifest.settings))


def decode(manifest: ActionManifest, arrays: Arrays) -> DeltaClassifier:
    backbone, settings = (
        restore_patches(manifest.backbone, under("tuned.", arrays)),
        manifest.settings,
    )
    shares, networks = manifest.training.shares or {settings.pooling: 1.0}, {}
    for view in sorted(shares, key=lambda view: view != settings.pooling):
        part = _part(manifest, view)
        sizes = backbone.grid, len(arrays[f"{part}.centre"]), len(manifest.actions)
        networks[view] = load_weights(DeltaNetwork(view, settings.patches, *sizes), part, arrays)
    return DeltaClassifier(backbone, networks, shares)


def _part(manifest: ActionManifest, view: View) -> str:
    return "deltas" if view == manifest.settings.pooling else view
