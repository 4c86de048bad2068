"""Tiles as short unit vectors, in which to find neighbours, clusters and a map."""

import numpy as np

_WIDTH = 128
_FITTED_ON = 4000
_MAPPED_EXACTLY = 3000  # t-SNE takes seconds for these, and others are put beside their nearest
_NEAREST = 3
_ROWS_AT_ONCE = 16384


class Projection:
    """Standardises features, and keeps their main directions. A dot product is then a cosine."""

    def __init__(self, sample: np.ndarray) -> None:
        sample = sample[:: len(sample) // _FITTED_ON + 1].astype(np.float32)
        self._mean, scale = sample.mean(0), sample.std(0) + 1e-3
        standard = (sample - self._mean) / scale
        row_count, feature_count = standard.shape
        if row_count < feature_count / 4:  # several times as fast as decomposing the covariance
            axes = np.linalg.svd(standard).Vh[::-1].T
        else:
            axes = np.linalg.eigh(standard.T @ standard).eigenvectors
        self._axes = np.ascontiguousarray(axes[:, -_WIDTH:] / scale[:, None])

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Columns past the features, such as attention, are ignored."""
        return unit_rows((features[:, : len(self._mean)].astype(np.float32) - self._mean) @ self._axes)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def most_similar(vectors: np.ndarray, query: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their cosines, best first."""
    cosines = vectors @ query
    rows = np.argpartition(-cosines, min(count, len(cosines)) - 1)[:count]
    rows = rows[np.argsort(-cosines[rows], kind="stable")]
    return rows, cosines[rows]


def cluster_centres(vectors: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Of k-means, largest cluster first."""
    from sklearn.cluster import KMeans  # slow to import

    sample = vectors[:: len(vectors) // (5 * _FITTED_ON) + 1]
    model = KMeans(min(count, len(np.unique(sample, axis=0))), n_init=4, random_state=seed).fit(sample)
    return unit_rows(model.cluster_centers_[np.argsort(-np.bincount(model.labels_), kind="stable")])


def map_of(vectors: np.ndarray, seed: int) -> np.ndarray:
    """(n, 2), by t-SNE."""
    from sklearn.manifold import TSNE  # slow to import

    if len(vectors) < 5:
        return vectors[:, -2:]
    chosen = np.sort(np.random.default_rng(seed).permutation(len(vectors))[:_MAPPED_EXACTLY])
    anchors = vectors[chosen]
    mapped = TSNE(perplexity=min(30, (len(anchors) - 1) / 3), max_iter=500, random_state=seed).fit_transform(anchors)
    places = np.empty((len(vectors), 2), np.float32)
    for start in range(0, len(vectors) * (len(vectors) > len(chosen)), _ROWS_AT_ONCE):
        nearest = np.argpartition(-vectors[start : start + _ROWS_AT_ONCE] @ anchors.T, _NEAREST, axis=1)[:, :_NEAREST]
        places[start : start + _ROWS_AT_ONCE] = np.median(mapped[nearest], axis=1)  # a mean could fall between clusters
    places[chosen] = mapped
    return places
