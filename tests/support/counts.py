"""Made-up counts of words or molecules."""

import numpy as np
import scipy.sparse

_OWN_COLUMNS, _OWN_DRAWS, _COMMON_DRAWS = 12, 8, 20


def word_counts(n_rows, width, n_classes=4, seed=0):
    """Each class has a few columns of its own, beside a long tail that all share."""
    random, labels = np.random.default_rng(seed), np.arange(n_rows) % n_classes
    common = (width ** random.random((n_rows, _COMMON_DRAWS))).astype(int)
    own = labels[:, None] * _OWN_COLUMNS + random.integers(_OWN_COLUMNS, size=(n_rows, _OWN_DRAWS))
    columns = np.c_[common, width - 1 - own]
    places = np.repeat(np.arange(n_rows), columns.shape[1]), columns.ravel()
    ones = np.ones(columns.size, np.float32)
    return scipy.sparse.csr_matrix((ones, places), (n_rows, width)), labels
