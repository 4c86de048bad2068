"""A cache of network outputs that all tests of a run share, keyed by the network and by each image's pixels.

Many tests give the same tiles to the same network, each in a new project. The real network computes each result
once. Slide reading, the project's own cache and all later stages run in every test.
"""

import hashlib
import uuid
from functools import cache

import numpy as np

from napari_wsitx.models import encoder as encoder_module
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.project.trained import Segmenter

_encode = Encoder.encode
_get_probabilities = Segmenter.probabilities


class CachedInference:
    """Calls `infer` only on the images that have no result for `network_key` in `directory`."""

    def __init__(self, infer, directory, network_key):
        self._infer = infer
        self._directory = directory
        self._network_key = network_key

    def __getattr__(self, name):
        return getattr(self._infer, name)

    def __call__(self, images):
        paths = [self._get_path(image) for image in images]
        missing_indices = [index for index, path in enumerate(paths) if not path.exists()]
        if missing_indices:
            for index, result in zip(missing_indices, self._infer(images[missing_indices]), strict=True):
                temporary_path = self._directory / f"{uuid.uuid4()}.npy"
                np.save(temporary_path, result)
                temporary_path.replace(paths[index])
        return np.stack([np.load(path) for path in paths])

    def _get_path(self, image):
        digest = hashlib.sha256(repr((self._network_key, image.shape)).encode())
        digest.update(image.tobytes())
        return self._directory / f"{digest.hexdigest()}.npy"


def enable_cache(monkeypatch, directory):
    def encode(encoder, tiles):
        network_key = encoder.recipe, encoder.arithmetic, encoder.runtime.device
        return CachedInference(lambda missing_tiles: _encode(encoder, missing_tiles), directory, network_key)(tiles)

    def get_probabilities(segmenter, runtime):
        infer = _get_probabilities(segmenter, runtime)
        weights_digest = hashlib.sha256()
        for tensor in segmenter.network.state_dict().values():
            weights_digest.update(tensor.cpu().numpy().tobytes())
        return CachedInference(infer, directory, (weights_digest.hexdigest(), runtime.wide_range_dtype, runtime.device))

    # Loading the default encoder takes seconds, and the tests use more encoders than the product keeps loaded.
    monkeypatch.setattr(encoder_module, "_loaded", cache(encoder_module._loaded.__wrapped__))
    monkeypatch.setattr(Encoder, "encode", encode)
    monkeypatch.setattr(Segmenter, "probabilities", get_probabilities)


def disable_cache(monkeypatch):
    monkeypatch.setattr(Encoder, "encode", _encode)
    monkeypatch.setattr(Segmenter, "probabilities", _get_probabilities)
