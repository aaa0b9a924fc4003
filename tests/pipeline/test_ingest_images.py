import shutil

import numpy as np
import pytest
from PIL import Image

from llknn_cluster import ClusterOptions, open_cluster
from llknn_pipeline.features.grey import GreyPixels
from llknn_pipeline.form import Form
from llknn_pipeline.readers.images import pixels
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.source import Source
from llknn_pipeline.stages import image_features
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.stages.named_rows import OnlyIds
from support.input_files import assert_holds, labels_of, load, refusal, save_images, saved

PATHS = ["all/007/2.png", "all/007/10.PNG", "all/cat/2.png", "all/cat/old/3.png"]
LABELS = ["007", "007", "cat", "cat"]
LEVELS = [[10], [20], [30], [40]]


@pytest.fixture
def photos(tmp_path):
    return save_images(tmp_path / "photos", PATHS)


def test_clutter_is_left_out(photos):
    clutter = ["__MACOSX/all/a.png", "all/cat/._2.png", "all/.ipynb_checkpoints/a.png"]
    save_images(photos, [*clutter, "all/cat/4.png.bad", "all/cat/ambient.png", "all/README"])
    dataset = load(photos, image_size="1", exclude="*Ambient*")
    assert_holds(dataset, LEVELS, LABELS)
    assert dataset.ids().tolist() == PATHS
    assert "files left out (not images): 'all/README', 'all/cat/4.png.bad'" in dataset.notes


def test_a_linked_class_folder_is_read(photos, tmp_path):
    (photos / "all/cat").rename(tmp_path / "elsewhere")
    (photos / "all/cat").symlink_to(tmp_path / "elsewhere")
    assert labels_of(load(photos)) == LABELS


def test_new_photos_are_read_like_the_training_images(photos):
    like = load(photos, image_size="6x4").form
    for source, ids in (("all/007", ["2.png", "10.PNG"]), ("all/007/2.png", ["2.png"])):
        new = load(photos / source, labelled=False, like=like)
        assert (new.form.image_shape, new.has_labels, new.ids().tolist()) == ((6, 4), False, ids)
        assert pixels.thumbnail(new.image_folder, "2.png", 15).height == 15
    assert "another way" in refusal(photos, like=like, image_size="4x6")
    assert "--image-size or --embed" in refusal(photos, like=Form(24))


def test_an_image_beside_the_classes_is_refused(photos):
    assert "'all/stray.png'" in refusal(save_images(photos, ["all/stray.png"]))


def test_train_and_test_folders(tmp_path):
    paths = ["train/a/1.png", "train/b/1.png", "test/b/1.png", "val/a/1.png"]
    folder = save_images(tmp_path / "photos", paths)
    shutil.copy(folder / "train/a/1.png", folder / "test/b/2.png")
    dataset = load(folder, image_size="1")
    assert_holds(dataset, [[10], [20], [30], [10]], "abbb")
    assert dataset.n_train == 2
    assert any("copies" in note and "'test/b/2.png'" in note for note in dataset.notes)
    assert load(folder, split="train").ids().tolist() == paths[:2]


def test_a_truncated_jpeg_is_named_or_skipped(photos):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    Image.fromarray(noise).save(broken := photos / "all/007/1.jpg")
    saved(broken, broken.read_bytes()[:-500])
    assert "all/007/1.jpg" in refusal(photos)
    dataset = load(photos, image_size="1", skip_bad_rows=True)
    assert_holds(dataset, LEVELS, LABELS)
    assert any("skipped" in note and "1.jpg" in note for note in dataset.notes)


def test_an_interrupted_folder_resumes_by_block(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(GreyPixels, "rows_per_block", 1)
    describe, described, progress = image_features.describe, [], []

    def describe_until_stopped(images, form):
        if len(described) == limit:
            raise OSError("the disk went away")
        described.append(images[0].location)
        return describe(images, form)

    def run():
        with open_cluster(ClusterOptions(workers=1)) as runner:
            return ingest(
                str(photos),
                str(tmp_path / "out"),
                ReadOptions(image_size="1"),
                labelled=True,
                intake=Intake(runner, lambda *step: progress.append(step)),
            )

    monkeypatch.setattr(image_features, "describe", describe_until_stopped)
    limit = 3
    with pytest.raises(OSError, match="went away"):
        run()
    limit = None
    assert_holds(run(), LEVELS, LABELS)
    assert sorted(described) == sorted(str(photos / path) for path in PATHS)
    assert progress[:3] == [(0, 0), (0, 4), (1, 4)]
    assert progress[-3:] == [(0, 0), (3, 4), (4, 4)]
    assert not list((tmp_path / "out").rglob("images-*"))


def test_only_the_images_that_are_named_are_opened(tmp_path, monkeypatch):
    photos = save_images(tmp_path / "photos", ["a/1.png", "a/2.png", "b/3.png"])
    like, opened, content = load(photos).form, [], Source.content
    monkeypatch.setattr(Source, "content", lambda file: opened.append(file.name) or content(file))
    intake, out = Intake(history=OnlyIds(["a/2.png"], like)), str(tmp_path / "named")
    named = ingest(str(photos), out, ReadOptions(), labelled=False, like=like, intake=intake)
    assert (named.ids().tolist(), set(opened)) == (["a/2.png"], {"2.png"})
