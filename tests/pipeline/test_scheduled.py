"""Passes over an input that grows and changes: `predict --skip-done`."""

import os
import random
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import llknn_pipeline as pipeline
from llknn import InputError
from llknn_pipeline.readers import screening
from llknn_pipeline.stages import image_features
from support.exports import read_export, save_csv
from support.input_files import save_images
from support.runs import contents, flip_bit

# A row's class is the place of its one large value, so its right label is plain to see.
CLASSES = ["ant", "bee", "cat", "dog"]


def rows_of(classes, seed=0):
    noise = np.random.default_rng(seed).integers(0, 1000, (len(classes), 4)) / 10_000
    return np.eye(4)[np.asarray(classes, int)] + noise


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, classes = tmp_path_factory.mktemp("model"), np.arange(40) % 4
    save_csv(folder / "train.csv", rows_of(classes, 99), label=np.take(CLASSES, classes))
    return pipeline.fit(folder / "train.csv", out=folder / "model")["location"]


class Schedule:
    def __init__(self, folder, model):
        self.folder, self.model, self.inbox = folder, model, folder / "inbox.csv"
        self.runs, self.n_passes = folder / "runs", 0

    def label(self, data=None, ending="csv", **options):
        """One more pass. Returns the rows of its export, and keeps its summary."""
        self.n_passes += 1
        self.run, export = self.runs / str(self.n_passes), self.folder / f"{self.n_passes}.{ending}"
        self.summary = pipeline.predict(
            self.model, data or self.inbox, out=self.run, export=export, skip_done=self.runs,
            **options,
        )  # fmt: skip
        return read_export(export)

    def ids(self, *arguments, **options):
        return [row["id"] for row in self.label(*arguments, **options)]


@pytest.fixture
def schedule(tmp_path, model):
    return Schedule(tmp_path, model)


@pytest.mark.parametrize("has_ids", [True, False], ids=["ids", "positions"])
@pytest.mark.parametrize("seed", range(6))
def test_every_row_ends_labelled_under_its_id_from_its_final_values(schedule, seed, has_ids):
    rng, rows, earlier_rows = random.Random(seed), [], []
    fresh = iter(rows_of([rng.randrange(4) for _ in range(400)], seed).tolist())
    names = (f"r{number}" for number in range(400))

    def append():
        rows.extend((next(names), next(fresh)) for _ in range(rng.randint(1, 6)))

    def resend():
        rows.append(rng.choice(earlier_rows))

    def reuse_an_id():
        rows.append((rng.choice(rows)[0], next(fresh)))

    def edit():
        at = rng.randrange(len(rows))
        rows[at] = rows[at][0], next(fresh)

    def undo():
        rows[:] = before_last

    def rotate():
        del rows[: rng.randint(1, len(rows))]

    newest, labelled, before_last, last = {}, set(), [], []
    for _ in range(12):
        changes = [append, resend, reuse_an_id, edit, undo, rotate, lambda: rng.shuffle(rows)]
        for change in rng.choices(changes, k=rng.randint(0, 2)):
            (change if rows and earlier_rows else append)()
        columns = {"id": [name for name, _ in rows]} if has_ids else {}
        save_csv(schedule.inbox, np.reshape([values for _, values in rows], (-1, 4)), **columns)
        present = [
            (name if has_ids else str(at), tuple(values)) for at, (name, values) in enumerate(rows)
        ]
        right = [(name, CLASSES[np.argmax(values)]) for name, values in present]

        exported = [(row["id"], row["label"]) for row in schedule.label()]
        assert not Counter(exported) - Counter(right)
        never_labelled = [at for at, row in enumerate(present) if row not in labelled]
        assert not Counter(right[at] for at in never_labelled) - Counter(exported)
        newest |= exported
        assert dict(right).items() <= newest.items()
        assert schedule.summary["skipped"] == len(rows) - len(exported)
        if rows == last:
            assert not exported
        labelled |= set(present)
        earlier_rows += rows
        before_last, last = last, list(rows)


def test_only_new_edited_and_restored_rows_are_labelled(schedule):
    rows, ids = rows_of([0, 1, 2, 3]), list("abcd")
    save_csv(schedule.inbox, rows[:3], id=ids[:3])
    assert schedule.ids() == list("abc")
    save_csv(schedule.inbox, rows[[3, 2, 0, 0]], id=list("dcaa"))
    assert schedule.ids() == ["d"]
    save_csv(schedule.inbox, rows[[0, 2]], id=list("ab"))
    assert [(row["id"], row["label"]) for row in schedule.label()] == [("b", "cat")]
    save_csv(schedule.inbox, rows, id=ids)
    assert [(row["id"], row["label"]) for row in schedule.label()] == [("b", "bee")]
    assert schedule.ids() == []


def test_a_model_remembers_its_id_column(tmp_path):
    classes = np.arange(20) % 4
    people = {"Surname": [f"S{at}" for at in range(20)], "Customer": range(500, 520)}
    save_csv(tmp_path / "a.csv", rows_of(classes), **people, label=np.take(CLASSES, classes))
    pipeline.fit(tmp_path / "a.csv", ids="Customer", out=tmp_path / "model")
    schedule = Schedule(tmp_path, tmp_path / "model")
    save_csv(schedule.inbox, rows_of(range(4)), Surname="ABCD", customer=[7, 8, 9, 7])
    assert schedule.ids() == ["7", "8", "9", "7"]


def test_ids_never_change_kind(schedule):
    save_csv(schedule.inbox, rows_of([0] * 6), town="ABCDEF")
    assert schedule.ids() == list("ABCDEF")
    save_csv(schedule.inbox, rows_of([1] * 6), town="GGGHHH")
    assert schedule.ids() == list("GGGHHH")
    save_csv(schedule.inbox, rows_of([2] * 6))
    with pytest.raises(InputError, match=r"by the column 'town', and .* by row numbers"):
        schedule.label()
    assert not schedule.run.exists()


def test_rows_stay_numbered_when_a_column_happens_to_be_distinct(schedule):
    save_csv(schedule.inbox, rows_of([0] * 6), town="AABBCC")
    assert schedule.ids(ending="jsonl") == list(range(6))
    save_csv(schedule.inbox, rows_of([1] * 6), town="ABCDEF")
    assert schedule.ids(ending="jsonl", skip_bad_rows=True) == list(range(6))


def test_a_quiet_night_succeeds_with_an_empty_export(cli, schedule):
    save_csv(schedule.inbox, rows_of([0]), id="a")
    schedule.label()
    table = pd.read_csv(schedule.inbox)[:0]
    table.to_csv(schedule.inbox, index=False)
    table.to_parquet(schedule.folder / "empty.parquet")
    np.save(schedule.folder / "empty.npy", np.empty((0, 4)))
    (schedule.folder / "nothing.csv").touch()
    (schedule.folder / "no_files").mkdir()
    (schedule.folder / "no_files/_SUCCESS").touch()
    (schedule.folder / "no_files/part-0.csv").touch()
    for name in ("inbox.csv", "empty.parquet", "empty.npy", "nothing.csv", "no_files"):
        assert schedule.label(schedule.folder / name, ending="parquet") == []
    cli("report", schedule.run)
    cli("predict", schedule.model, schedule.inbox, "--export", schedule.folder / "plain.csv")
    schedule.inbox.write_text("the export has failed\n")
    with pytest.raises(InputError):
        schedule.label()


def test_a_pass_stores_only_what_is_new(schedule):
    sizes = []
    for count in (20, 4000):
        shutil.rmtree(schedule.runs, ignore_errors=True)
        rows = rows_of(np.arange(count + 3) % 4)
        schedule.label(save_csv(schedule.inbox, rows[:count]))
        assert len(schedule.label(save_csv(schedule.inbox, rows))) == 3
        sizes.append(sum(map(len, contents(schedule.run).values())))
    assert sizes[1] < sizes[0] + 500


def test_a_dataset_store_serves_as_the_input(schedule):
    rows = rows_of([0, 1, 2])
    schedule.label(save_csv(schedule.inbox, rows[:2], id="ab"))
    pipeline.import_data(save_csv(schedule.inbox, rows, id="abc"), schedule.folder / "store")
    assert schedule.ids(schedule.folder / "store") == ["c"]
    assert schedule.ids() == []


def test_only_new_and_changed_images_are_decoded(tmp_path, monkeypatch):
    save_images(tmp_path / "train", ["a/1.png", "a/2.png", "b/3.png", "b/4.png"])
    schedule = Schedule(tmp_path, pipeline.fit(tmp_path / "train", out=tmp_path / "m")["location"])
    photos = save_images(tmp_path / "photos", ["1.png", "2.png"])
    assert schedule.ids(photos) == ["1.png", "2.png"]
    save_images(photos, ["1.png", "3.png", "2.png"])
    decoded, describe = [], image_features.describe

    def describing(images, form):
        decoded.extend(image.name for image in images)
        return describe(images, form)

    monkeypatch.setattr(image_features, "describe", describing)
    assert schedule.ids(photos) == decoded == ["2.png", "3.png"]
    assert schedule.ids(photos) == []
    (tmp_path / "y.txt").write_text("a\nb\na\n")
    assert schedule.ids(photos, labels=tmp_path / "y.txt") == []


def test_rows_that_another_model_labelled_are_counted(cli, schedule, tmp_path):
    rows = rows_of([0, 1, 2, 3, 0])
    schedule.label(save_csv(schedule.inbox, rows[:3]))
    train = save_csv(tmp_path / "train.csv", rows_of([0, 1, 2, 3] * 3), label=CLASSES * 3)
    schedule.model = pipeline.fit(train, out=tmp_path / "newer")["location"]
    schedule.label(save_csv(schedule.inbox, rows[:4]))
    schedule.label(save_csv(schedule.inbox, rows))
    assert (schedule.summary["skipped"], schedule.summary["skipped_by_another_model"]) == (4, 3)
    assert "another model labelled 3 of those" in cli("info", schedule.run).stdout


@pytest.mark.parametrize("damaged", ["zarr.json", "results/0/row_key/c/0/0"])
def test_a_damaged_earlier_run_blocks_nothing(schedule, damaged):
    rows = rows_of([0, 1, 2])
    schedule.label(save_csv(schedule.inbox, rows[:1]))
    schedule.label(save_csv(schedule.inbox, rows[:2]))
    flip_bit(schedule.runs / "1" / damaged)
    assert schedule.ids(save_csv(schedule.inbox, rows)) == ["0", "2"]
    assert any("runs/1 is damaged" in note for note in schedule.summary["notes"])


def test_a_pass_that_is_run_again_keeps_its_rows_whatever_ran_since(schedule):
    rows = rows_of([0, 1, 2])
    schedule.label(save_csv(schedule.inbox, rows[:1]))
    expected = schedule.label(save_csv(schedule.inbox, rows))
    assert schedule.label() == []
    for disturb in (os.utime, lambda _: flip_bit(schedule.runs / "2/data/features/c/0/0")):
        disturb(schedule.inbox)
        schedule.n_passes = 1
        assert schedule.label() == expected
    schedule.n_passes = 1
    with pytest.raises(InputError, match="other data"):
        schedule.label(save_csv(schedule.inbox, rows[[1, 1, 2]]))


def test_rows_whose_export_failed_are_labelled_again(schedule, monkeypatch):
    def full_disk(*_):
        raise OSError("no space left")

    save_csv(schedule.inbox, rows_of([0, 1]))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr("llknn_pipeline.stages.export.write_table", full_disk)
        schedule.label()
    assert pipeline.status(schedule.run)["state"] == "failed"
    assert schedule.ids() == ["0", "1"]
    with pytest.raises(InputError, match="its own export"):
        options = {"skip_done": schedule.runs, "export": schedule.folder / "2.csv"}
        pipeline.predict(schedule.model, schedule.inbox, out=schedule.runs / "3", **options)


@pytest.mark.parametrize("new_content", ["x0,x1,x2,x3\n1,2,3,4\n", None], ids=["replaced", "gone"])
def test_an_input_that_changes_while_it_is_read_is_an_error(schedule, monkeypatch, new_content):
    passed = screening.Screen.passed

    def change_midway(screen, block):
        schedule.inbox.write_text(new_content) if new_content else schedule.inbox.unlink()
        return passed(screen, block)

    monkeypatch.setattr(screening.Screen, "passed", change_midway)
    with pytest.raises(InputError, match=r"inbox\.csv changed while it was read"):
        pipeline.import_data(save_csv(schedule.inbox, rows_of([0, 1])), schedule.folder / "store")
    assert not (schedule.folder / "store").exists()
