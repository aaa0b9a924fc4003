"""Nearest rows against brute force: exactly, and through the index."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from llknn.devices.product import FixedOrderProduct
from llknn.search.cells import make_cells, suitable_cell_count
from llknn.search.exact import ExactSearch
from llknn.search.probing import CellFinder, IndexedSearch
from llknn.search.shortlists import NO_ROW
from llknn.training_rows import TrainingRows

DTYPES = st.sampled_from([np.float32, np.float64])


@pytest.fixture(autouse=True, scope="module")
def _index_early():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("llknn.training_rows.EXACT_SEARCH_ROWS", 1000)
        yield


def curved(n_rows, width=40, seed=0):
    """Rows near a surface of six dimensions, as real ones are."""
    latent = np.random.default_rng(seed).normal(size=(n_rows, 6))
    return np.sin(latent @ np.random.default_rng(99).normal(size=(6, width)) / 2).astype(np.float32)


def recall_of(found, rows, samples):
    distances = cdist(samples, rows)
    radius = np.sort(distances, axis=1)[:, [found.shape[1] - 1]]
    return np.mean((np.take_along_axis(distances, found, axis=1) <= radius) & (found != NO_ROW))


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 70), DTYPES)
def test_the_fixed_order_product_is_the_product_in_any_batch(n_rows, width, n_columns, dtype):
    random = np.random.default_rng(width)
    rows, matrix = (random.normal(size=shape) for shape in [(n_rows, width), (width, n_columns)])
    product = FixedOrderProduct(matrix.astype(dtype))
    found = product.times(rows.astype(dtype))
    assert np.allclose(found, rows @ matrix, atol=1e-4)
    assert np.array_equal(product.times(rows[-1:].astype(dtype)), found[-1:])


@given(st.integers(1, 300), st.integers(1, 70), st.integers(1, 70), st.integers(2, 40), DTYPES)
def test_the_exact_search_finds_the_nearest_rows(n_rows, n_samples, width, count, dtype):
    random = np.random.default_rng(n_rows)
    # Whole numbers, so that distances are exact and often tie.
    rows, samples = (random.integers(-9, 9, (n, width)).astype(dtype) for n in (n_rows, n_samples))
    forbidden, counts = random.integers(NO_ROW, n_rows, n_samples), np.array([count // 2, count])
    found = ExactSearch(rows).nearest(samples, counts, forbidden)
    for own, distances, left_out in zip(found, cdist(samples, rows), forbidden, strict=True):
        order = [row for row in np.argsort(distances, kind="stable") if row != left_out]
        expected = (order + [NO_ROW] * count)[:count]
        for n in (1, *counts):
            assert sorted(own[:n]) == sorted(expected[:n])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [3, 70])
def test_the_index_reaches_the_recall_that_it_reports(width, dtype):
    rows, samples = curved(6000, width).astype(dtype), curved(400, width, seed=1).astype(dtype)
    training = TrainingRows(rows)
    for measured, level in zip(training.measure_probes([10, 100]), (0.95, 0.98), strict=True):
        counts, nothing = np.array([measured.n_neighbors]), np.full(len(samples), NO_ROW)
        found = training.search(samples, counts, nothing, measured.n_probes)
        assert measured.recall >= level
        assert measured.n_probes < len(training.cells) / 2.5
        assert recall_of(found, rows, samples) == pytest.approx(measured.recall, abs=0.025)


def test_many_centres_are_found_through_an_index_of_their_own():
    centres, samples = curved(6000), curved(300, seed=1)
    assert recall_of(CellFinder(centres).nearest(samples, 12), centres, samples) > 0.98


def test_rounding_loses_few_rows_beside_a_far_sentinel_and_heavy_tails():
    rows = curved(6000)
    rows[::50, 3] = 9999
    rows[1::50] *= np.random.default_rng(0).pareto(0.7, (120, 1)).astype(np.float32)
    samples, cells = curved(200, seed=1), make_cells(rows)
    nothing = np.full(len(samples), NO_ROW)
    found = IndexedSearch(rows, cells).nearest(samples, np.array([20]), nothing, len(cells))
    assert recall_of(found, rows, samples) > 0.98


def test_identical_rows_make_no_large_cell_and_need_no_more_probes():
    rows = curved(9000)
    rows[:6000] = rows[0]
    cells = make_cells(rows)
    assert np.bincount(cells.of_row).max() <= 8 * len(rows) / suitable_cell_count(len(rows)) + 1
    (measured,) = TrainingRows(rows, cells).measure_probes([16])
    assert measured.recall >= 0.98
    assert measured.n_probes <= 10


def test_a_cpu_without_the_byte_instructions_finds_the_same_rows(tmp_path):
    np.save(tmp_path / "rows.npy", curved(3000))
    script = """
import sys, numpy as np
from llknn.search.cells import Cells
from llknn.search.probing import IndexedSearch
rows = np.load(sys.argv[1])
search = IndexedSearch(rows, Cells(rows[:7], np.arange(len(rows)) % 7))
print(*search.nearest(rows[:200], np.array([1]), np.arange(200), 7)[:, 0])
"""

    def nearest(**variables):
        command = [sys.executable, "-c", script, tmp_path / "rows.npy"]
        return np.array(subprocess.check_output(command, env=os.environ | variables).split(), int)

    plain = nearest(NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))
    truth = np.argsort(cdist(curved(3000)[:200], curved(3000)), axis=1)[:, 1]
    assert np.mean(plain == truth) > 0.95
    assert np.mean(plain == nearest()) > 0.99
