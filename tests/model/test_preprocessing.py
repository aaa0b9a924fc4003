import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from llknn import MarginalFisherAnalysis, ShiftedPowerTransformer
from llknn.categories import category_codes
from llknn.defaults import resolve
from llknn.lapack import leading_eigh
from llknn.preprocessing import mfa
from llknn.preprocessing.columns import ColumnEncoding
from llknn.preprocessing.fit import fit_preprocessor
from llknn.preprocessing.metric import ClassScatter
from llknn.preprocessing.pca import rough_components
from llknn.preprocessing.warp import Warp
from llknn.settings import ask_settings
from llknn.training_set import TrainingSet
from support.oracles import clustered, squared_distances, unit


def fitted(rows, block_rows=37, **settings):
    whole = TrainingSet.of_array(rows, np.arange(len(rows)) % 4, 4)
    training = replace(whole, read=lambda at: np.array_split(rows[at], -(-len(at) // block_rows)))
    plain = {"power": 1, "scale": "none", "reduce": "pca", "kernel": "linear"}
    return fit_preprocessor(training, resolve(ask_settings(plain | settings), len(rows), 4))


def assert_same_geometry(found, expected, atol=2e-4):
    """Components are known only up to their signs, which inner products ignore."""
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=atol)


def test_the_power_transform_keeps_signs_and_casts_integers():
    transformer = ShiftedPowerTransformer(shift=5, power=0.5)
    np.testing.assert_allclose(transformer.fit_transform([[-9.0, -5, 4]]), [[-2, 0, 3]])
    np.testing.assert_allclose(transformer.fit_transform(np.uint8([[251]])), [[16]])


@pytest.mark.parametrize("shape", [(200, 20), (300, 150), (40, 200)], ids=str)
@pytest.mark.parametrize("whiten", [0, 0.5, 1])
def test_streamed_pca_matches_scikit_learn(shape, whiten):
    rows = clustered(*shape)[0] * np.linspace(1, 3, shape[1]) + 100
    samples = clustered(10, shape[1], seed=1)[0] + 100
    steps, training = fitted(rows, n_components=8, whiten=whiten)
    pca = PCA(8, svd_solver="full").fit(rows)
    expected = unit(
        pca.transform(np.vstack([rows, samples])) / pca.explained_variance_ ** (whiten / 2)
    )
    assert_same_geometry(np.vstack([training, steps.transform(samples)]), expected, atol=1e-3)


def test_the_steps_come_in_order():
    rows = abs(clustered(100, 30)[0])
    _, training = fitted(
        rows, shift=0.1, power=0.5, scale="unit", project=12, n_components=5, seed=3
    )
    faces = unit(np.random.default_rng(3).standard_normal((12, 30)))
    assert_same_geometry(training, unit(PCA(5).fit_transform(unit(np.sqrt(rows + 0.1)) @ faces.T)))


def test_standard_scaling_ignores_a_constant_column():
    rows = np.c_[clustered(100, 5)[0] * [1, 10, 1e3, 1e-3, 1e6], np.full(100, 0.1)]
    steps, training = fitted(rows, scale="standard", reduce="none")
    np.testing.assert_allclose(training, unit(StandardScaler().fit_transform(rows)), atol=1e-5)
    np.testing.assert_allclose(steps.transform(rows[:3] + np.eye(6)[5]), training[:3], atol=1e-6)


def test_whitening_drops_directions_that_hold_only_rounding():
    rows = clustered(300, 3)[0] @ np.random.default_rng(1).normal(size=(3, 140))
    assert fitted(rows, whiten=1, n_components=None)[1].shape == (300, 3)


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_extreme_magnitudes_change_nothing(factor):
    rows = clustered(200, 140)[0].astype(np.float32)
    assert_same_geometry(fitted(rows * factor, n_components=3)[1], fitted(rows, n_components=3)[1])


def test_the_lift_keeps_rows_of_one_direction_apart():
    rows = np.outer(np.arange(1.0, 9), [1, 2])
    assert len(np.unique(fitted(rows, reduce="none")[1].round(5), axis=0)) == 1
    assert len(np.unique(fitted(rows, reduce="none", lift=True)[1].round(5), axis=0)) == 8


def brute_force_mfa(rows, labels, neighbors, pairs, ridge, count):
    distances, same = squared_distances(rows, rows), labels[:, None] == labels
    np.fill_diagonal(distances, np.inf)
    intrinsic, penalty = np.zeros((2, len(rows), len(rows)), bool)
    for row in range(len(rows)):
        kept = min(neighbors, same[row].sum() - 1)
        intrinsic[row, np.argsort(np.where(same[row], distances[row], np.inf))[:kept]] = True
    for label in np.unique(labels):
        across = np.where((labels == label)[:, None] & ~same, distances, np.inf)
        penalty.flat[np.argsort(across, axis=None)[: pairs * (labels == label).sum()]] = True
    scatters = []
    for graph in (intrinsic, penalty):
        left, right = np.nonzero(np.triu(graph | graph.T))
        scatters.append((rows[left] - rows[right]).T @ (rows[left] - rows[right]))
    within = scatters[0] + ridge * np.diag(scatters[0]).mean() * np.eye(rows.shape[1])
    return scipy.linalg.eigh(scatters[1], within)[1][:, -count:]


def test_mfa_matches_its_definition_across_tiles(monkeypatch):
    monkeypatch.setattr(mfa, "_TILE_ELEMENTS", 1)
    rows, labels = clustered(300, 12, n_classes=3)
    labels[:3] = [3, 4, 4]  # Classes with fewer rows than neighbours.
    settings = {"mfa_pca": 9, "mfa_neighbors": 3, "mfa_pairs": 4, "mfa_ridge": 0.2}
    found = MarginalFisherAnalysis(n_components=4, **settings).fit_transform(rows, labels)
    reduced = PCA(9).fit_transform(rows)
    assert_same_geometry(found, reduced @ brute_force_mfa(reduced, labels, 3, 4, 0.2, 4), atol=1e-9)


def test_mfa_builds_no_matrix_of_all_pairs():
    rows, labels = clustered(16_000, 4, n_classes=20)
    tracemalloc.start()
    mfa.graph_edges(rows.astype(np.float32), labels, 5, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) ** 2  # A quarter of one such matrix.


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_leading_eigenvectors_are_numpys(dtype):
    factor = np.random.default_rng(0).normal(size=(90, 90))
    expected_values, expected_vectors = np.linalg.eigh(factor @ factor.T)
    values, vectors = leading_eigh((factor @ factor.T).astype(dtype), 4)
    np.testing.assert_allclose(values, expected_values[-4:], rtol=1e-5)
    np.testing.assert_allclose(abs(vectors), abs(expected_vectors[:, -4:]), atol=1e-4)


def test_the_learnt_metric_matches_its_definition():
    rows, labels = clustered(200, 6)
    rows = rows @ np.random.default_rng(1).normal(size=(6, 6))
    means = np.array([rows[labels == label].mean(axis=0) for label in range(4)])
    within = np.cov((rows - means[labels]).T)
    shrunk = scipy.linalg.inv(scipy.linalg.sqrtm(within / np.diag(within).mean() + 0.3 * np.eye(6)))
    between = np.cov((means @ shrunk).T)
    stretched = scipy.linalg.fractional_matrix_power(
        between + np.diag(between).mean() * np.eye(6), 0.25
    )
    found = rows @ ClassScatter(rows, labels).metric(0.3, 0.25)
    assert_same_geometry(unit(found), unit(rows @ shrunk @ stretched))


def test_the_warp_weighs_columns_by_their_use_and_keeps_their_order():
    random = np.random.default_rng(0)
    labels = np.arange(3000) % 2
    telling, noise = random.normal(size=3000) + 2 * labels, random.normal(size=3000)
    rows = np.c_[np.exp(3 * telling), 1e6 * noise, random.random(3000) < 0.01, np.ones(3000)]
    warp = Warp.fit(rows, labels)
    warped = warp.apply(rows)
    assert warped[:, 0].std() > 4 * warped[:, 1:].std(axis=0).max()
    assert (np.diff(warped[np.argsort(telling), 0]) >= 0).all()
    far, farther = warp.apply(np.array([[2.0], [1e9]]) * rows.max(axis=0))[:, 0]
    usual = np.quantile(warped[:, 0], 0.99)
    assert 1.5 * usual < far <= farther < 10 * usual


def test_robust_scaling_is_near_standard_but_leaves_a_rare_flag_as_it_is():
    random = np.random.default_rng(0)
    rows = np.c_[50 + 7 * random.normal(size=4000), np.arange(4000) < 8]
    rows[9, 0] = 1e9
    steps = fitted(rows, scale="robust", reduce="none")[0]
    assert steps.spread == pytest.approx([7, 1], rel=0.05)
    assert abs(steps.reduce(rows)).max() < 10


def test_gaps_get_the_median_and_categories_a_column_each():
    colours = category_codes(["red", "Red ", "blue", "", "red"])
    rows = np.c_[[1, np.nan, 5, 3, np.nan], colours]
    encoding = ColumnEncoding.fit(TrainingSet.of_array(rows, np.zeros(5, int), 1, None, (1,)))
    new = np.c_[[np.nan, 7, 0], category_codes(["RED", "green", None])]
    encoded = encoding.apply(new)
    assert encoded[:, :2].tolist() == [[3, 1], [7, 0], [0, 0]]
    assert encoded[:, 1:].sum(axis=1).tolist() == [1, 0, 1]
    assert (encoded[2, 1:] == encoding.apply(rows)[3, 1:]).all()


def test_rough_components_span_nearly_what_the_exact_ones_do():
    random = np.random.default_rng(0)
    rows = (random.normal(size=(1100, 1100)) / np.arange(1, 1101)).astype(np.float32)
    rough, exact = rough_components(rows, 64), PCA(64, svd_solver="covariance_eigh").fit(rows)
    assert rough.variances.sum() == pytest.approx(exact.explained_variance_.sum(), rel=5e-3)
    np.testing.assert_allclose(rough.axes.T @ rough.axes, np.eye(64), atol=1e-4)
