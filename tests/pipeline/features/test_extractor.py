"""A new extractor is one new file."""

import os
import platform
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import llknn_pipeline as pipeline
from llknn.errors import InputError
from llknn_pipeline import features
from llknn_pipeline.features.extractor import recipe_types
from llknn_pipeline.form import Form
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.stages.ingest import ingest
from support.exports import read_export
from support.input_files import load, refusal, save_images

HISTOGRAM = """
import numpy as np

from llknn_pipeline.features.extractor import Recipe
from llknn_pipeline.readers.images import pixels


class Histogram(Recipe, frozen=True):
    key = "bins"
    rows_per_block = 5

    bins: int

    @classmethod
    def is_asked_for(cls, options):
        return bool(getattr(options, "bins", None))

    @classmethod
    def choose(cls, options, trained):
        return cls(options.bins) if cls.is_asked_for(options) else trained

    def describe(self, options):
        return f"a histogram of {self.bins} bins"

    def load(self):
        return self

    @property
    def width(self):
        return self.bins

    def prepare(self, content):
        return np.asarray(pixels.decode(content))

    def extract(self, prepared):
        return np.array([np.histogram(each, self.bins, (0, 130))[0] for each in prepared])
"""
PATHS = [f"{name}/{number}.png" for name in ("dark", "light") for number in range(6)]


@dataclass(frozen=True)
class WithBins(ReadOptions):
    bins: int | None = None


@pytest.fixture
def photos(tmp_path):
    return save_images(tmp_path / "photos", PATHS)


@pytest.fixture
def histogram(tmp_path, monkeypatch):
    """As if `features/histogram.py` had been written."""
    (folder := tmp_path / "more-features").mkdir()
    (folder / "histogram.py").write_text(HISTOGRAM)
    monkeypatch.setattr(features, "__path__", [*features.__path__, str(folder)])
    recipe_types.cache_clear()
    yield
    recipe_types.cache_clear()
    sys.modules.pop(f"{features.__name__}.histogram", None)


def imported(photos, bins):
    return ingest(str(photos), f"{photos}-{bins}", WithBins(bins=bins), labelled=True)


def test_a_new_extractor_serves_import_fit_and_predict(histogram, photos, tmp_path):
    dataset = imported(photos, bins=2)
    assert "features: a histogram of 2 bins" in dataset.notes
    assert dataset.form.to_json()["recipe"] == {"bins": 2}
    np.testing.assert_array_equal(dataset.features().argmax(axis=1), [0] * 6 + [1] * 6)
    pipeline.fit(dataset.location, out=tmp_path / "model")
    pipeline.predict(tmp_path / "model", photos, export=tmp_path / "labels.csv", cluster="threads")
    labels = [row["label"] for row in read_export(tmp_path / "labels.csv")]
    assert labels == ["dark"] * 6 + ["light"] * 6


def test_its_features_mix_with_no_others(histogram, photos, tmp_path):
    two, three = imported(photos, bins=2), imported(photos, bins=3)
    assert "another 'bins'" in refusal(photos, like=two.form, image_size="1x2")
    with pytest.raises(InputError, match="another 'bins'"):
        pipeline.evaluate(two.location, test=three.location)


def test_it_leaves_the_default_and_its_signature_alone(histogram, photos):
    plain = load(photos)
    assert plain.form.image_shape == (32, 32)
    with_option = imported(photos, bins=None)
    assert with_option.store.manifest.signature == plain.store.manifest.signature


def test_an_extractor_of_a_later_release_is_named():
    with pytest.raises(InputError, match=r"lacks \(wavelets\); upgrade"):
        Form.from_json({"width": 3, "recipe": {"wavelets": "abc"}})


def test_finding_the_extractors_loads_no_heavy_library():
    script = (
        "import sys; from llknn_pipeline.features.extractor import recipe_types; "
        "recipe_types(); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "transformers", "sklearn", "scipy"} & set(loaded)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_a_worker_reuses_the_memory_of_freed_arrays():
    script = """if True:
        import resource, numpy
        from llknn_cluster.allocator import reuse_freed_memory
        def page_faults():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(100):
                numpy.ones(100_000)
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        print(page_faults(), reuse_freed_memory() or page_faults())
    """
    as_dask_sets_it = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=as_dask_sets_it)
    before, after = map(int, printed.split())
    assert after < before / 10
