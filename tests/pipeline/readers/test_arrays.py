import gzip
import pickle
import struct

import h5py
import numpy as np
import pytest
import xarray
import zarr
from ml_dtypes import bfloat16
from safetensors.numpy import save_file
from scipy import sparse
from scipy.io import savemat

from llknn_pipeline.readers import reading, screening
from support.input_files import LABELS, NUMBERS, X, assert_holds, load, refusal, saved


def save_npz(path, variables):
    with path.open("wb") as file:
        np.savez_compressed(file, **variables)


def save_npy_folder(path, variables):
    path.mkdir()
    for name, values in variables.items():
        np.save(path / name, np.asfortranarray(values))


def save_hdf5(path, variables):
    with h5py.File(path, "w") as file:
        for name, values in variables.items():
            file.create_dataset(name, data=values, compression="gzip")


def save_matlab_7_3(path, variables):
    """HDF5 behind a header, with every array transposed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            file[name] = np.atleast_2d(values).T.astype(float)
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_zarr(path, variables, zarr_format=3):
    group = zarr.create_group(path, zarr_format=zarr_format)
    for name, values in variables.items():
        group.create_array(name, data=values, chunks=(5, *values.shape[1:]))


CONTAINERS = {
    "npz": save_npz,
    "npy folder": save_npy_folder,
    "hdf5": save_hdf5,
    "matlab 5": lambda path, variables: savemat(path, variables, appendmat=False),
    "matlab 7.3": save_matlab_7_3,
    "zarr 2": lambda path, variables: save_zarr(path, variables, 2),
    "zarr 3": save_zarr,
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(reading, "_MAX_BLOCK_ROWS", 5)


@pytest.fixture(params=CONTAINERS)
def container(request, tmp_path):
    def save(**variables):
        CONTAINERS[request.param](tmp_path / "data", variables)
        return tmp_path / "data"

    return save


def npz(folder, **variables):
    save_npz(folder / "data.npz", variables)
    return folder / "data.npz"


def mat(folder, **variables):
    savemat(folder / "data.mat", variables)
    return folder / "data.mat"


@pytest.mark.parametrize("features", [X, X.T], ids=["rows", "columns"])
def test_the_labels_settle_the_orientation(container, features):
    assert_holds(load(container(fea=features, gnd=NUMBERS)), X, NUMBERS)


def test_both_splits_become_one_dataset(container):
    path = container(
        Y_train=X[:8].T, Y_test=X[8:].T, label_train=NUMBERS[:8], label_test=NUMBERS[8:]
    )
    dataset = load(path)
    assert_holds(dataset, X, NUMBERS)
    assert dataset.n_train == 8
    assert_holds(load(path, split="test"), X[8:], NUMBERS[8:])


def test_a_nan_is_a_gap(container):
    features = X.copy()
    features[7, 2] = np.nan
    dataset = load(container(X=features, y=NUMBERS))
    assert_holds(dataset, features, NUMBERS)
    assert "gaps: 1 in feature 3" in dataset.notes


@pytest.mark.parametrize(
    ("row", "cause"),
    [([1, np.nan, np.inf], "row 7, column 2"), (np.nan, "row 7 (counting from 0): every value")],
)
def test_an_infinity_or_a_row_of_gaps_is_located(tmp_path, row, cause):
    features = X.copy()
    features[7] = row
    np.savez(tmp_path / "data.npz", X=features, y=NUMBERS)
    assert cause in refusal(tmp_path / "data.npz")


@pytest.mark.parametrize("kind", ["npz", "hdf5", "matlab 5", "matlab 7.3"])
def test_a_truncated_file_is_refused(tmp_path, kind):
    path = tmp_path / "data"
    CONTAINERS[kind](path, {"X": X, "y": NUMBERS})
    assert str(path) in refusal(saved(path, path.read_bytes()[:-40]))


def test_a_truncated_npy_is_refused(tmp_path):
    np.save(path := tmp_path / "X.npy", X)
    assert "truncated" in refusal(saved(path, path.read_bytes()[:-4]), labelled=None)


def test_hdf5_groups_and_text_labels(tmp_path):
    text = np.array(LABELS, h5py.string_dtype())
    halves = {
        "train/data": X[:8],
        "train/target": text[:8],
        "test/data": X[8:],
        "test/target": text[8:],
    }
    save_hdf5(path := tmp_path / "data.h5", halves)
    assert_holds(load(path))
    assert_holds(load(path, features="test/data"), X[8:], LABELS[8:])


def test_a_test_split_beside_unmarked_variables(tmp_path):
    dataset = load(npz(tmp_path, X=X[:8], y=LABELS[:8], X_test=X[8:], y_test=LABELS[8:]))
    assert_holds(dataset)
    assert dataset.n_train == 8


def test_two_matrices_need_an_option(tmp_path):
    path = npz(tmp_path, hog=X, sift=X + 1, y=LABELS)
    assert "--features hog or --features sift" in refusal(path)
    assert_holds(load(path, features="hog"))


def test_two_label_vectors_need_an_option(tmp_path):
    path = npz(tmp_path, X=X, coarse=NUMBERS, fine=LABELS)
    assert "--labels coarse or --labels fine" in refusal(path)
    dataset = load(path, labels="fine", groups="coarse")
    assert_holds(dataset)
    assert dataset.groups().tolist() == list(map(str, NUMBERS))


@pytest.mark.parametrize("labelled", [True, False])
def test_a_wrong_number_of_labels(tmp_path, labelled):
    assert "11 labels" in refusal(npz(tmp_path, X=X, y=NUMBERS[1:]), labelled)


def test_a_square_matlab_matrix_needs_an_option(tmp_path):
    path = mat(tmp_path, X=X[:3], Y=NUMBERS[:3])
    assert "--samples-in" in refusal(path)
    assert_holds(load(path, samples_in="columns"), X[:3].T, NUMBERS[:3])


def test_unlabelled_matlab_follows_the_training_width(tmp_path):
    like = load(npz(tmp_path, X=X, y=NUMBERS)).form
    for features in (X.T, X[:1]):
        dataset = load(mat(tmp_path, new=features), labelled=False, like=like)
        np.testing.assert_array_equal(dataset.features(), X[: dataset.n_rows])


@pytest.mark.parametrize(
    "labels", [np.array(LABELS), np.array(LABELS, object)], ids=["char", "cell"]
)
def test_matlab_text_labels_in_a_struct_with_sparse_features(tmp_path, labels):
    assert_holds(load(mat(tmp_path, data={"X": sparse.csc_array(X.astype(float).T), "Y": labels})))


def test_one_hot_labels(tmp_path):
    assert_holds(load(mat(tmp_path, A=X.T, H=np.eye(8)[NUMBERS].T)), X, NUMBERS)


def test_a_stack_of_byte_images(tmp_path):
    images = np.arange(12 * 20, dtype=np.uint8).reshape(12, 4, 5)
    dataset = load(mat(tmp_path, faces=np.moveaxis(images, 0, -1), y=NUMBERS))
    assert_holds(dataset, images.reshape(12, 20), NUMBERS)
    assert dataset.form.image_shape == (4, 5)


def test_idx_finds_its_labels(tmp_path):
    images = np.arange(-100, 140, dtype=">i2").reshape(12, 4, 5)
    content = struct.pack(">4B3I", 0, 0, 0x0B, 3, 12, 4, 5) + images.tobytes()
    path = saved(tmp_path / "t10k-images-idx3-ubyte.gz", gzip.compress(content))
    labels = struct.pack(">4BI", 0, 0, 8, 1, 12) + bytes(NUMBERS.tolist())
    saved(tmp_path / "t10k-labels-idx1-ubyte", labels)
    assert_holds(load(path), images.reshape(12, 20), NUMBERS)


def test_nothing_is_unpickled(tmp_path):
    assert "astype(str)" in refusal(npz(tmp_path, X=X, y=np.array(LABELS, object)))
    assert "never loaded" in refusal(saved(tmp_path / "data", pickle.dumps(X)))


def test_too_many_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(screening, "MAX_CLASSES", 2)
    assert "over 2 classes" in refusal(npz(tmp_path, X=X, y=NUMBERS))


@pytest.mark.parametrize(("zarr_format", "chunk"), [(2, "1.0"), (3, "c/1/0")])
def test_an_absent_zarr_chunk_needs_an_option(tmp_path, zarr_format, chunk):
    save_zarr(path := tmp_path / "data.zarr", {"X": X, "y": NUMBERS}, zarr_format)
    (path / "X" / chunk).unlink()
    assert f"'{chunk}'" in refusal(path)
    assert_holds(load(path, fill_absent_chunks=True), [*X[:5], *np.zeros((5, 3)), *X[10:]], NUMBERS)


def test_a_packed_zarr_array_is_decoded(tmp_path):
    packing = {"scale_factor": 0.5, "add_offset": 10}
    zarr.create_array(
        path := tmp_path / "X.zarr", data=np.array([[1, 2], [3, 4]]), attributes=packing
    )
    assert load(path, labelled=None).features().tolist() == [[10.5, 11], [11.5, 12]]


def test_safetensors_also_in_bfloat16(tmp_path):
    save_file({"embeddings": X, "labels": NUMBERS}, path := tmp_path / "data.safetensors")
    assert_holds(load(path), X, NUMBERS)
    save_file({"embeddings": X.T.astype(bfloat16, order="C"), "labels": NUMBERS}, path)
    assert_holds(load(path), X.astype(bfloat16).astype(np.float32), NUMBERS)
    assert str(path) in refusal(saved(path, path.read_bytes()[:-9]))


@pytest.mark.parametrize("writer", ["zarr 2", "zarr 3", "hdf5"])
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_fill_value_is_missing_and_packing_is_undone(tmp_path, writer, is_packed):
    values, path = np.array([[10.5, 11], [np.nan, 12], [13, 9.5]]), tmp_path / "data"
    marks = {"_FillValue": -9999} | ({"scale_factor": 0.5, "add_offset": 10} if is_packed else {})
    if writer == "hdf5":
        stored = np.nan_to_num((values - 10) * 2 if is_packed else values, nan=-9999)
        with h5py.File(path, "w") as file:
            file.create_dataset("X", data=stored, dtype="i2" if is_packed else "f4")
            file["X"].attrs.update(marks)
    else:
        encoding = {"X": marks | {"dtype": "i2" if is_packed else "f4"}}
        xarray.Dataset({"X": (("row", "column"), values)}).to_zarr(
            path, encoding=encoding, zarr_format=int(writer[-1]), consolidated=False
        )
    np.testing.assert_array_equal(load(path, labelled=None).features(), values)


@pytest.mark.parametrize("chunks", [(5, 3), None])
def test_parts_of_an_hdf5_array_that_were_never_written(tmp_path, chunks):
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        array = file.create_dataset("X", X.shape, "f4", chunks=chunks)
        if chunks:
            array[:5] = X[:5]
    assert "never written" in refusal(path, labelled=None)
    assert not load(path, labelled=None, fill_absent_chunks=True).features()[5:].any()


def test_a_virtual_hdf5_array_needs_its_sources(tmp_path):
    layout = h5py.VirtualLayout(X.shape, "f4")
    for start in (0, 6):
        save_hdf5(tmp_path / f"{start}.h5", {"X": X[start : start + 6]})
        layout[start : start + 6] = h5py.VirtualSource(f"{start}.h5", "X", (6, 3))
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
        file["y"] = NUMBERS
    assert_holds(load(path), X, NUMBERS)
    (tmp_path / "6.h5").unlink()
    assert "in 6.h5 cannot be found" in refusal(path)
