"""Writing training sets of tens of millions of rows, a block at a time."""

import numpy as np
import scipy.ndimage
import scipy.sparse
import zarr
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from real_data import FASHION, read

WIDTH = 128
_CHUNK_ROWS = 10_000


def distorted_fashion():
    """Fashion-MNIST's images, each time under another small turn, zoom, shift and mirroring.

    Returns a function from a block's number, and whether it is for testing, to its rows and labels.
    The rows are reduced to `WIDTH` principal components.
    """
    features, labels = read(FASHION)
    images, unit_images = np.sqrt(features), np.eye(784, dtype=np.float32).reshape(784, 28, 28)

    def distortion(random):
        """As a matrix, which maps flat images."""
        turn, zoom = random.uniform(-0.2, 0.2), random.uniform(0.9, 1.1)
        matrix = zoom * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        matrix[:, 1] *= random.choice([-1, 1])
        offset = 13.5 - matrix @ [13.5, 13.5] + random.uniform(-1.5, 1.5, 2)
        moved = [
            scipy.ndimage.affine_transform(each, matrix, offset, order=1) for each in unit_images
        ]
        return np.reshape(moved, (784, 784))

    random = np.random.default_rng(0)
    mixed = np.concatenate(
        [normalize(part @ distortion(random)) for part in np.split(images[:60_000], 30)]
    )
    pca = PCA(WIDTH, svd_solver="covariance_eigh").fit(mixed)

    def block(number, is_test):
        own = slice(60_000, None) if is_test else slice(60_000)
        moved = scipy.sparse.csr_matrix(distortion(np.random.default_rng([number, is_test])))
        lengths = np.linalg.norm(images[own] @ moved, axis=1, keepdims=True)
        rows = images[own] @ (moved @ pca.components_.T) / lengths - pca.mean_ @ pca.components_.T
        return normalize(rows).astype(np.float32), labels[own]

    return block


def clusters(count=2000):
    """Likewise: clusters of 16 dimensions each, and 100 classes."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((count, 1, WIDTH), np.float32)
    axes = random.standard_normal((count, 16, WIDTH), np.float32) / 4

    def block(number, is_test):
        random = np.random.default_rng([number, is_test])
        latent = random.standard_normal((count, 50_000 // count, 16), np.float32)
        # A plane divides each cluster between two classes.
        labels = (np.arange(count)[:, None] + (latent[:, :, 0] > 1)) % 100
        order = random.permutation(labels.size)
        return (centres + latent @ axes).reshape(-1, WIDTH)[order], labels.ravel()[order]

    return block


def write_zarr(location, block, n_rows, *, is_test=False):
    group = zarr.create_group(location)
    chunks = _CHUNK_ROWS, WIDTH
    features = group.create_array(
        "X", shape=(n_rows, WIDTH), dtype="f4", chunks=chunks, compressors=None
    )
    labels = group.create_array("y", shape=(n_rows,), dtype="i4", chunks=(100 * _CHUNK_ROWS,))
    first, number, all_labels = 0, 0, []
    while first < n_rows:
        rows, own = (part[: n_rows - first] for part in block(number, is_test))
        features[first : first + len(rows)] = rows
        all_labels.append(own)
        first, number = first + len(rows), number + 1
    labels[:] = np.concatenate(all_labels)
