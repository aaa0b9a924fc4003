"""The audit flags what is worth acting on, and an edit acts on it."""

import pickle

import numpy as np
import pandas as pd
import pytest

from llknn import InputError, LLKNNClassifier, training_rows
from llknn.editing import edit_model
from llknn.preprocessing.table_cells import codes_of_cells
from support.oracles import clustered


def test_flipped_labels_are_flagged_and_tiny_classes_are_not_accused():
    rows, labels = clustered(200, 12, spread=0.3)
    given = labels.copy()
    given[:3], given[-3:] = (labels[:3] + 1) % 4, [4, 5, 5]
    found = LLKNNClassifier(reduce="none").fit(rows, given).audit()
    assert sorted(found.id[found.flagged]) == [0, 1, 2]
    np.testing.assert_array_equal(found.suggested[found.flagged], labels[found.id[found.flagged]])
    assert sorted(found.id[found.too_rare]) == [197, 198, 199]
    np.testing.assert_array_equal(found.suggested[found.too_rare], found.label[found.too_rare])


def test_a_small_model_becomes_the_fit_of_the_rows_that_are_left():
    rows, labels = clustered(120, 10)
    relabelled = np.where(np.arange(120) % 7, labels, 6)
    edited = edit_model(
        LLKNNClassifier().fit(rows, labels)._model, np.flatnonzero(labels == 1), relabelled
    )
    fitted = LLKNNClassifier().fit(rows[labels != 1], relabelled[labels != 1])
    np.testing.assert_array_equal(edited.kept_classes, fitted.classes_)
    chances = edited.model.predict(rows, are_raw=True)[0].chosen.probabilities()
    np.testing.assert_allclose(chances, fitted.predict_proba(rows), atol=1e-4)


@pytest.mark.parametrize("reduce", ["none", "mfa"])
def test_nothing_of_a_removed_row_is_left(reduce, monkeypatch):
    monkeypatch.setattr(training_rows, "EXACT_SEARCH_ROWS", 1000)
    rows, labels = clustered(2200, 8, spread=0.3)
    groups = np.r_[np.arange(2190), [-1] * 10]
    model = LLKNNClassifier(neighbors=16, reduce=reduce).fit(rows, labels, groups)._model
    removed = np.r_[np.flatnonzero(labels == 0), 2190:2200]
    traces = [model.rows.gather(2199), model.digests[2199], model.groups[2199]]
    traces += [model.rows.cells.centres[model.rows.cells.of_row[removed[0]]]]
    traces += [model.audit_space.rows.gather(2199)] if model.audit_space else []
    edited = edit_model(model, removed, labels)
    before, after = pickle.dumps(model), pickle.dumps(edited.model)
    assert all(trace.tobytes() in before and trace.tobytes() not in after for trace in traces)
    assert edited.model.origin.n_fitted == len(edited.kept_rows) == len(edited.model.rows)
    (found,) = edited.model.predict(rows[edited.kept_rows], are_raw=True)
    assert np.mean(edited.kept_classes[found.chosen.labels] == labels[edited.kept_rows]) > 0.95
    assert found.chosen.probabilities().shape[1] == 3
    if reduce == "none":
        assert edited.model.points[0].standing.n_classes == 3


def test_an_edit_must_leave_two_classes():
    rows, labels = clustered(40, 6)
    model = LLKNNClassifier().fit(rows, labels)._model
    with pytest.raises(InputError, match="only 1 class"):
        edit_model(model, np.flatnonzero(labels), labels)
    with pytest.raises(InputError, match="every training row"):
        edit_model(model, np.arange(40), labels)


def test_a_rare_class_is_not_flagged_for_overlapping_a_common_one():
    random = np.random.default_rng(0)
    labels = (np.arange(1000) < 50).astype(int)
    rows = random.normal(size=(1000, 4)) + 0.8 * labels[:, None]
    found = LLKNNClassifier(reduce="none").fit(rows, labels).audit()
    assert np.mean(found.suspicion[found.label == 1] > 0) > 0.5
    assert np.mean(found.flagged[found.label == 1]) < 0.05


def shops(names, count, seed):
    """A table whose label follows from `x` in opposite ways for the shop `new` and the others."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"x": random.normal(size=count), "shop": random.choice(names, count)})
    return table, ((table.x > 0) ^ (table.shop == "new")).to_numpy()


def test_a_settled_model_learns_a_new_category_and_only_then_is_fitted_again():
    model = LLKNNClassifier().fit(*shops(["north"], 2100, 0))
    model.partial_fit(*shops(["north"], 600, 1))
    assert model._model.origin.n_fitted == 2100
    model.partial_fit(*shops(["new"], 200, 2)).partial_fit(*shops(["other"], 200, 3))
    for name in ("north", "new", "other"):
        assert model.score(*shops([name], 200, 4)) > 0.93


def test_a_category_goes_with_its_last_row():
    table, labels = shops(["north", "south"], 2100, 0)
    table.loc[7, "shop"] = "private"
    model, trace = LLKNNClassifier().fit(table, labels)._model, codes_of_cells(["private"])
    assert np.isin(trace, model.preprocessor.encoding.indicator_codes)
    assert edit_model(model, np.array([8]), model.labels).model.preprocessor is model.preprocessor
    edited = edit_model(model, np.array([7]), model.labels).model
    assert not np.isin(trace, edited.preprocessor.encoding.indicator_codes)
