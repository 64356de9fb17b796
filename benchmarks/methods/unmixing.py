"""States from other libraries: scikit-learn's PCA and FastICA, and the cebra package."""

from dataclasses import replace

import numpy as np

from benchmarks.problems import Encoder, Observed, Unmixer, flat


def pca(training: Observed, states: int, seed: int) -> Encoder:
    from sklearn.decomposition import PCA

    fitted = PCA(states, random_state=seed).fit(flat(training.inputs))
    return lambda observed: fitted.transform(flat(observed.inputs))


def fastica(training: Observed, states: int, seed: int) -> Encoder:
    from sklearn.decomposition import FastICA

    fitted = FastICA(states, max_iter=1000, random_state=seed)
    fitted.fit(flat(training.inputs).astype(float))
    return lambda observed: fitted.transform(flat(observed.inputs))


def with_rates(unmix: Unmixer) -> Unmixer:
    """Find half of the states in single frames, and add their changes, as elsewise does."""

    def frames(observed: Observed) -> Observed:
        # The second half of a video's inputs is the change of the first.
        return replace(observed, inputs=np.split(observed.inputs, 2, axis=2)[0])

    def fit(training: Observed, states: int, seed: int) -> Encoder:
        coordinates = unmix(frames(training), -(-states // 2), seed)

        def encode(observed: Observed) -> np.ndarray:
            places = coordinates(frames(observed)).reshape(*observed.inputs.shape[:2], -1)
            rates = np.pad(np.diff(places, axis=1), ((0, 0), (1, 0), (0, 0)), mode="edge")
            return flat(np.dstack([places, rates]))[:, :states]

        return encode

    return fit


def cebra(training: Observed, states: int, seed: int, steps: int = 2500) -> Encoder:
    """CEBRA-Time, in Euclidean space: on its default sphere, one of the states would be lost."""
    import torch
    from cebra import CEBRA

    torch.manual_seed(seed)
    fitted = CEBRA(
        model_architecture="offset1-model-mse",
        distance="euclidean",
        conditional="time",
        output_dimension=states,
        num_hidden_units=128,
        batch_size=256,
        learning_rate=2e-3,
        max_iterations=steps,
        device="cpu",
    )
    fitted.fit(flat(training.inputs).astype(np.float32))
    return lambda observed: fitted.transform(flat(observed.inputs).astype(np.float32))
