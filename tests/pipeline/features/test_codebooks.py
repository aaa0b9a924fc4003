"""A codebook is learnt from training images only, and goes wherever its model goes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from PIL import Image

import llknn_pipeline as pipeline
from llknn.errors import InputError
from llknn_pipeline.features.dense_sift import SiftRecipe
from llknn_pipeline.features.pyramid import Pyramid
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.extraction_blocks import Extraction
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.run import Run
from support.exports import read_export
from support.input_files import load, refusal
from support.textures import as_file, save_textures

PYRAMID = {"extract": "pyramid", "image_size": "64"}
QUICK = {"power": 1, "scale": "common", "n_components": 8, "calibration_rows": 0}


@pytest.fixture
def images(tmp_path):
    return save_textures(tmp_path / "images", 6)


def words_of(store):
    return zarr.open_group(store, mode="r")["codebook/words"][:]


@pytest.mark.parametrize("extract", ["pyramid", "fisher", "hog"])
def test_a_model_serves_new_images_with_no_option(cli, images, tmp_path, extract):
    model, new = tmp_path / "model", save_textures(tmp_path / "new", 3, seed=1, shape=(70, 60))
    cli("fit", images, "--extract", extract, "--image-size", 64, "--out", model)
    shutil.rmtree(images)
    assert cli.json("predict", model, new, "--export", tmp_path / "labels.csv")["accuracy"] == 1
    assert cli.json("explain", model, new, "--id", "level/0.png")["label"] == "level"
    cli("predict", model, new, "--image-size", 64, "--export", tmp_path / "again.csv")


def test_the_codebook_survives_add_edit_and_python(images, tmp_path):
    first, added, edited, saved = (tmp_path / name for name in "abcd")
    new = save_textures(tmp_path / "new", 2, seed=1)
    pipeline.fit(images, out=first, **PYRAMID, **QUICK)
    pipeline.add(first, save_textures(tmp_path / "more", 2, seed=2), out=added)
    (tmp_path / "remove.txt").write_text("id\nlevel/5.png\n")
    pipeline.edit(added, remove=tmp_path / "remove.txt", out=edited)
    pipeline.save_model(pipeline.load_model(edited), saved)
    np.testing.assert_array_equal(words_of(saved), words_of(first))
    assert pipeline.predict(saved, new, out=tmp_path / "run")["accuracy"] == 1
    # The report shows a training image only once the codebook has given its row again.
    pipeline.predict(saved, new / "level/0.png", out=tmp_path / "one")
    assert Path(pipeline.write_report(tmp_path / "one")).read_text().count("data:image/png") > 1


def test_a_folders_test_images_do_not_touch_the_codebook(tmp_path):
    save_textures(tmp_path / "both/train", 4)
    save_textures(tmp_path / "both/test", 4, seed=1)
    both, alone = load(tmp_path / "both", **PYRAMID), load(tmp_path / "both/train", **PYRAMID)
    np.testing.assert_array_equal(both.features(slice(12)), alone.features())
    pipeline.evaluate(both.location, out=tmp_path / "run", **QUICK)
    assert Run.open(str(tmp_path / "run")).units[0].data is None  # So that one serves.


@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize(
    "protocol", [{"folds": 2}, {"train_per_class": 2, "max_test_per_class": 2, "repeats": 2}]
)
def test_each_split_is_as_a_fit_on_its_training_images(
    images, tmp_path, monkeypatch, protocol, is_imported
):
    monkeypatch.setattr(SiftRecipe, "rows_per_block", 5)
    data, read = (load(images, **PYRAMID).location, {}) if is_imported else (images, PYRAMID)
    out = tmp_path / "run"
    result = pipeline.evaluate(data, out=out, compare="knn3", **read, **protocol, **QUICK)
    assert result["accuracy"] == result["baselines"]["knn3"]["accuracy"] == 1
    run = Run.open(str(out))
    for unit in run.units:
        own, parts = run.open_features(unit, "train"), {}
        for role in ("train", "test"):
            parts[role] = folder = tmp_path / f"{role}-{unit.split}"
            for path in own.ids(run.row_numbers(unit.split, role)):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(images / path, folder / path)
        fitted = load(parts["train"], **PYRAMID)
        np.testing.assert_array_equal(words_of(out / unit.model), words_of(fitted.location))
        tested = own.features(run.row_numbers(unit.split, "test"))
        np.testing.assert_array_equal(tested, load(parts["test"], like=fitted.form).features())
    assert not np.array_equal(words_of(out / "models/0"), words_of(out / "models/1"))


def test_splits_know_copies_bad_images_and_ids_of_another_file(images, tmp_path):
    shades = np.asarray(Image.open(images / "level/0.png"))
    (images / "level/6.bmp").write_bytes(as_file(shades, "BMP"))
    (images / "level/7.png").write_bytes(b"no image")
    ids = tmp_path / "ids.csv"
    ids.write_text("id\n" + "".join(f"photo-{number}\n" for number in range(20)))
    with pytest.raises(InputError, match=r"7\.png"):
        pipeline.evaluate(images, **PYRAMID)
    export = tmp_path / "labels.csv"
    options = {"ids": ids, "skip_bad_rows": True, "folds": 2, "export": export}
    result = pipeline.evaluate(images, **options, **PYRAMID, **QUICK)
    assert "identical rows kept together" in result["protocol"]
    assert result["accuracy"] == 1
    assert {row["id"] for row in read_export(export)} == {f"photo-{n}" for n in range(20) if n != 7}


@pytest.mark.parametrize("command", ["import", "evaluate"])
def test_an_interruption_repeats_no_codebook_and_no_block(images, tmp_path, monkeypatch, command):
    monkeypatch.setattr(SiftRecipe, "rows_per_block", 6)
    learnt, written, learn, write = [], [], Pyramid.learn, Extraction.write_block

    def write_until_stopped(job, name, features, summary):
        if features.shape[1] == Pyramid.width:
            if len(written) == limit:
                raise OSError("the disk went away")
            written.append((job.location, name))
        write(job, name, features, summary)

    def run():
        if command == "import":
            return pipeline.import_data(images, tmp_path / "out", workers=1, **PYRAMID)
        return pipeline.evaluate(images, out=tmp_path / "out", workers=1, folds=2, **PYRAMID)

    monkeypatch.setattr(Extraction, "write_block", write_until_stopped)
    monkeypatch.setattr(Pyramid, "learn", lambda *given: learnt.append(1) or learn(*given))
    limit = 2
    with pytest.raises(OSError, match="went away"):
        run()
    limit, n_codebooks = None, 1 if command == "import" else 2
    run()
    assert len(learnt) == n_codebooks
    assert len(written) == len(set(written)) == 3 * n_codebooks
    assert not list((tmp_path / "out").rglob("images-*"))


def test_lost_features_are_made_again_with_the_models_codebook(images, tmp_path, monkeypatch):
    options = {"out": tmp_path / "run", "folds": 2, **PYRAMID, **QUICK}
    pipeline.evaluate(images, **options)
    shutil.rmtree(tmp_path / "run/splits/0/data")
    shutil.rmtree(tmp_path / "run/results/0/label/c")
    monkeypatch.setattr(Pyramid, "learn", None)
    assert pipeline.evaluate(images, **options)["accuracy"] == 1


def test_a_job_for_images_takes_features_too(files):
    job = files / "job.toml"
    job.write_text('data = "train.npz"\n[read]\nextract = "hog"\nimage_size = "48"')
    assert pipeline.run(job, folds=2, **QUICK)["n_train"] == 120
    job.write_text(job.read_text().replace("hog", "hgo"))
    with pytest.raises(InputError, match="extract must be"):
        pipeline.run(job)


def test_worker_processes_give_the_same_results(images, tmp_path):
    options = {"extract": "fisher", "image_size": "64", "test_last": 3, **QUICK}
    for cluster in ("threads", "local"):
        pipeline.evaluate(images, out=tmp_path / cluster, cluster=cluster, workers=2, **options)
    one, other = (Dataset.open(f"{tmp_path}/{each}/splits/0/data") for each in ("threads", "local"))
    assert one.form.width == 40_960
    assert one.digest == other.digest


def test_splits_keep_their_features_on_an_object_store(images, bucket):
    result = pipeline.evaluate(images, out=f"{bucket.url}/run", test_last=3, **PYRAMID, **QUICK)
    assert result["accuracy"] == 1
    assert words_of(f"{bucket.url}/run/splits/0/data").shape == (200, 128)


def test_a_partitioned_model_keeps_its_codebook(images, tmp_path, monkeypatch):
    monkeypatch.setattr(memory.partitioning, "PARTITIONED_BYTES", 0)
    options = {**PYRAMID, **QUICK, "neighbors": 8}
    assert pipeline.evaluate(images, folds=2, **options)["accuracy"] == 1
    pipeline.fit(images, out=tmp_path / "model", **options)
    assert (tmp_path / "model/parts").is_dir()
    new = save_textures(tmp_path / "new", 2, seed=1)
    assert pipeline.predict(tmp_path / "model", new, out=tmp_path / "run")["accuracy"] == 1


def test_features_of_two_codebooks_never_meet(images, tmp_path):
    others = save_textures(tmp_path / "others", 3, seed=1)
    one, other = load(images, **PYRAMID), load(others, **PYRAMID)
    with pytest.raises(InputError, match="another 'codebook'"):
        pipeline.evaluate(one.location, test=other.location)
    assert "another 'n_pixels'" in refusal(
        others, like=one.form, extract="pyramid", image_size="80"
    )
    assert "another 'fisher'" in refusal(others, like=one.form, extract="fisher")
    np.savez(tmp_path / "plain.npz", X=one.features(), y=one.labels())
    assert "no codebook" in refusal(others, like=load(tmp_path / "plain.npz").form, **PYRAMID)


def test_a_store_whose_images_have_changed_is_not_split(images, tmp_path):
    store = load(images, **PYRAMID).location
    shutil.copy(images / "level/0.png", images / "level/1.png")
    with pytest.raises(InputError, match=r"1\.png has changed"):
        pipeline.evaluate(store, folds=2)
    shutil.rmtree(images)
    with pytest.raises(InputError, match="images is gone"):
        pipeline.evaluate(store, folds=2)
    assert pipeline.fit(store, out=tmp_path / "model", **QUICK)["n_rows"] == 18


def test_the_stand_ins_of_a_run_are_not_taken_for_features(images, tmp_path):
    pipeline.evaluate(images, out=tmp_path / "run", test_last=3, **PYRAMID, **QUICK)
    with pytest.raises(InputError, match="lacks the features"):
        pipeline.fit(tmp_path / "run/data", out=tmp_path / "model")


@pytest.mark.parametrize(("job", "width"), [("scenes-15", "4,200"), ("mit-67", "40,960")])
def test_the_papers_scene_jobs_take_images(cli, images, job, width):
    file = Path(__file__).parents[3] / f"pipeline/jobs/{job}.toml"
    options = "--image-size", 64, "--train-per-class", 4, "--repeats", 1
    result = cli.json("run", file, "--data", images, *options)
    assert f"{width} features" in result["notes"][0]
    assert result["accuracy"] > 0.7
