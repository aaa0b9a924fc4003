"""HOG, dense SIFT, the pyramid and the Fisher vector, against slow and plain formulas."""

import math

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.mixture import GaussianMixture

from llknn_pipeline.features import gradients
from llknn_pipeline.features.dense_sift import dense_sift
from llknn_pipeline.features.fisher import Fisher, fisher_scores
from llknn_pipeline.features.hog import Hog
from llknn_pipeline.features.mixture import Mixture
from llknn_pipeline.features.pyramid import Pyramid
from llknn_pipeline.readers.options import ReadOptions
from support.input_files import load, refusal
from support.textures import ANGLES, as_file, save_textures, stripes

SMALL = 64 * 64


def features_of(extractor, shades, kind="PNG"):
    return extractor.extract([extractor.prepare(as_file(shades, kind))])[0]


def learnt(recipe, images):
    random = np.random.default_rng(0)
    sample = np.concatenate([recipe.sample(as_file(each), len(images), random) for each in images])
    return recipe.load_with(recipe.learn(sample))


@pytest.fixture(scope="module")
def images():
    random = np.random.default_rng(0)
    return [stripes(angle, random) for angle in ANGLES.values() for _ in range(3)]


@pytest.mark.parametrize(("n_directions", "side"), [(8, 4), (12, 3.5)])
def test_cells_equal_a_sum_over_pixels(n_directions, side):
    image = np.random.default_rng(0).uniform(0, 255, (13, 17)).astype(np.float32)
    cells = gradients.cell_histograms(gradients.gradients_by_direction(image, n_directions), side)
    assert cells.shape == (13 // side, 17 // side, n_directions)
    down, right = np.gradient(image.astype(float))
    for row, column, direction in np.ndindex(cells.shape):
        y = 6 + side * (row - (len(cells) - 1) / 2)
        x = 8 + side * (column - (cells.shape[1] - 1) / 2)
        total = 0
        for i, j in np.ndindex(image.shape):
            gradient = complex(right[i, j], down[i, j])
            away = np.angle(gradient * np.exp(-2j * math.pi * direction / n_directions))
            shares = abs(away) * n_directions / (2 * math.pi), abs(i - y) / side, abs(j - x) / side
            total += abs(gradient) * math.prod(max(0, 1 - share) for share in shares)
        assert cells[row, column, direction] == pytest.approx(total / side**2, rel=1e-3, abs=1e-4)


def test_a_descriptor_tells_where_an_edge_is_and_how_it_faces():
    image = np.full((64, 64), 40, np.uint8)
    image[:, 48:] = 200
    patches = dense_sift(as_file(image), SMALL)
    finest = slice(13 * 13)
    descriptors, places = patches.descriptors[finest].reshape(-1, 4, 4, 8), patches.places[finest]
    assert not descriptors[places[:, 1] < 0.5].any()
    assert not descriptors[..., 1:].any()  # Every gradient points right.
    on_the_edge = descriptors[places[:, 1] == 0.75]
    assert len(on_the_edge) == 13
    np.testing.assert_allclose((on_the_edge**2).sum(axis=(1, 2, 3)), 1, rtol=1e-5)
    np.testing.assert_allclose(on_the_edge[:, :, 1], on_the_edge[:, :, 2], rtol=1e-5)
    assert not on_the_edge[:, :, [0, 3]].any()


def test_sift_ignores_lighting_and_nearly_the_resolution():
    smooth = Image.fromarray(np.random.default_rng(0).integers(0, 100, (12, 16), np.uint8))
    small, large = (np.asarray(smooth.resize((16 * k, 12 * k), Image.BICUBIC)) for k in (8, 20))
    plain = dense_sift(as_file(small), SMALL).descriptors
    brighter = dense_sift(as_file(2 * small + 9), SMALL).descriptors
    np.testing.assert_allclose(brighter**2, plain**2, atol=1e-4)
    assert (dense_sift(as_file(large), SMALL).descriptors * plain).sum(axis=1).mean() > 0.97


def test_the_pyramid_counts_each_regions_nearest_words(images):
    extractor = learnt(Pyramid(n_pixels=SMALL), images)
    patches, found = extractor.prepare(as_file(images[0])), features_of(extractor, images[0])
    words = cdist(patches.descriptors, extractor.words).argmin(axis=1)
    points = np.column_stack([patches.places, words])
    spans = (0, 1), (0, 1), (0, 200)
    counts = [np.histogramdd(points, (n, n, 200), spans)[0].ravel() for n in (1, 2, 4)]
    assert extractor.words.shape == (200, 128)
    np.testing.assert_allclose(found**2 * 3 * len(words), np.concatenate(counts), atol=1e-3)


def overlapping_gaussians():
    random = np.random.default_rng(0)
    centres, spreads = random.normal(0, 2, (4, 3)), random.uniform(0.6, 1.4, (4, 3))
    which = random.choice(4, 3000, p=[0.4, 0.3, 0.2, 0.1])
    return random.normal(centres[which], spreads[which]).astype(np.float32), centres


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_mixture_is_scikit_learns_from_the_same_start():
    rows, centres = overlapping_gaussians()
    ours = Mixture.fit(rows, centres)
    start = {"weights_init": [0.25] * 4, "precisions_init": np.tile(2 / rows.var(axis=0), (4, 1))}
    theirs = GaussianMixture(
        4, covariance_type="diag", max_iter=12, tol=0, means_init=centres, **start
    ).fit(rows)
    np.testing.assert_allclose(ours.weights, theirs.weights_, atol=0.003)
    np.testing.assert_allclose(ours.means, theirs.means_, atol=0.02)
    np.testing.assert_allclose(ours.variances, theirs.covariances_, atol=0.03)


def test_fisher_scores_are_the_gradient_of_the_log_density():
    rows, centres = overlapping_gaussians()
    mixture, rows = Mixture.fit(rows, centres), rows[:200] * np.float32(1.1)
    spreads = np.sqrt(mixture.variances)

    def log_density(parameters):
        each = norm.logpdf(rows[:, None], *np.split(parameters, 2, axis=1)).sum(axis=2)
        return logsumexp(each + np.log(mixture.weights), axis=1).mean()

    parameters = np.hstack([mixture.means, spreads])
    steps = 1e-5 * np.eye(parameters.size).reshape(-1, *parameters.shape)
    slopes = [(log_density(parameters + h) - log_density(parameters - h)) / 2e-5 for h in steps]
    whitening = np.hstack([spreads, spreads / 2**0.5]) / np.sqrt(mixture.weights)[:, None]
    expected = np.reshape(slopes, parameters.shape) * whitening
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(fisher_scores(mixture, rows), expected, atol=3e-3)


@pytest.mark.parametrize(("kind", "width"), [(Pyramid, 4200), (Fisher, 40_960)])
def test_blank_tiny_and_thin_images_give_whole_finite_rows(kind, width, images):
    blank = np.full((40, 40), 255, np.uint8)
    odd = [blank, images[0][:1, :1], np.tile(images[0][:2], 99), images[0]]
    for training in ([blank], images):
        extractor = learnt(kind(n_pixels=SMALL), training)
        rows = np.stack([features_of(extractor, each) for each in odd])
        assert rows.shape == (4, width)
        assert np.isfinite(rows).all()
        assert np.linalg.norm(rows[-1]) == pytest.approx(1, abs=1e-4)


def test_blank_backgrounds_cost_few_words(images):
    framed = [np.pad(each[:24, :24], 20, constant_values=255) for each in images]
    assert len(np.unique(learnt(Pyramid(n_pixels=SMALL), framed).words, axis=0)) > 190


def test_hog_ignores_the_light_and_tells_the_direction(images):
    hog, dim = Hog((64, 64)), images[0] // 2
    np.testing.assert_allclose(
        features_of(hog, 2 * dim) ** 2, features_of(hog, dim) ** 2, atol=1e-5
    )
    rows = np.stack([features_of(hog, each) for each in images])
    nearest = np.argsort(cdist(rows, rows), axis=1)[:, 1]
    np.testing.assert_array_equal(nearest // 3, np.arange(9) // 3)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((112, 92), (112, 92)), ((300, 400), (173, 231)), ((8, 8), (12, 12)), ((2, 800), (12, 160))],
)
def test_hog_keeps_the_size_of_small_images(tmp_path, shape, expected):
    folder = save_textures(tmp_path / "images", 2, shape=shape)
    (folder / "level/odd.png").write_bytes(as_file(np.zeros((30, 20), np.uint8)))
    dataset = load(folder, extract="hog")
    assert dataset.form.recipe == Hog(expected)
    others = save_textures(tmp_path / "others", 1, shape=(50, 70))
    assert load(others, like=dataset.form).features().shape == (3, dataset.form.width)


@pytest.mark.parametrize(("extract", "size"), [("hog", "4"), ("hog", "2000"), ("fisher", "32")])
def test_a_size_that_cannot_serve_is_refused(tmp_path, extract, size):
    folder = save_textures(tmp_path / "images", 1)
    assert f"does not suit {extract}" in refusal(folder, extract=extract, image_size=size)


def test_one_icon_does_not_set_the_size_of_hog():
    shapes = [(150, 100)] * 3 + [(16, 16)] + [(100, 150)] * 3
    assert Hog.choose(ReadOptions(), None).suited_to(shapes) == Hog((122, 122))
