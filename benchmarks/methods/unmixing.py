"""States from other libraries: scikit-learn's PCA and FastICA, and the cebra package."""

import numpy as np

from benchmarks.problems import Encoder, Observed, flat


def pca(training: Observed, states: int, seed: int) -> Encoder:
    from sklearn.decomposition import PCA

    fitted = PCA(states, random_state=seed).fit(flat(training.inputs))
    return lambda observed: fitted.transform(flat(observed.inputs))


def fastica(training: Observed, states: int, seed: int) -> Encoder:
    from sklearn.decomposition import FastICA

    fitted = FastICA(states, max_iter=1000, random_state=seed)
    fitted.fit(flat(training.inputs).astype(float))
    return lambda observed: fitted.transform(flat(observed.inputs))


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
