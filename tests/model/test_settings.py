"""Everything that describes the settings follows their one definition."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
from sklearn.base import BaseEstimator

import llknn
from llknn.defaults import resolve
from llknn.definitions import definitions, names_of, spell, values_of
from llknn.settings import TOPICS, AskedCoding, AskedSettings, CodingSettings, Settings
from support.oracles import clustered

PUBLIC = [getattr(llknn, name) for name in llknn.__all__ if name != "InputError"]
ESTIMATORS = [each for each in PUBLIC if inspect.isclass(each) and issubclass(each, BaseEstimator)]


def test_resolved_settings_have_the_asked_names_and_no_auto():
    assert set(names_of(Settings)) == set(names_of(AskedSettings))
    assert set(names_of(CodingSettings)) == set(names_of(AskedCoding))
    resolved = resolve(AskedSettings(), 40, 4)
    assert [name for name, value in values_of(resolved).items() if value == "auto"] == ["solver"]


def test_the_settings_page_has_each_definition():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    in_order = sorted(
        definitions(AskedSettings).items(), key=lambda each: TOPICS.index(each[1].topic)
    )
    table = "\n".join(
        f"| `{name}` | {spell(getattr(AskedSettings, name))} "
        f"| {each.allowed.describe()} | {each.meaning} |"
        for name, each in in_order
    )
    assert table in page, f"the table should be:\n{table}"


@pytest.mark.parametrize("public", PUBLIC)
def test_a_docstring_describes_every_parameter_and_its_example_runs(public):
    described = set(re.findall(r"^(\w+) : ", inspect.getdoc(public), re.MULTILINE))
    assert set(inspect.signature(public).parameters) - {"settings"} <= described
    example = doctest.DocTestParser().get_doctest(public.__doc__, {}, public.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_estimator_has_only_documented_methods_that_users_expect(estimator):
    expected = {"fit", "partial_fit", "transform", "predict", "predict_proba", "decision_function"}
    ours = [base for base in estimator.__mro__ if base.__module__.startswith("llknn.")]
    methods = {
        name
        for base in ours
        for name in vars(base)
        if callable(getattr(estimator, name, None))
        and not re.fullmatch(r"_.*|set_\w+_request", name)
    }
    assert {"fit"} <= methods <= expected | {"explain", "audit", "novelty", "accepts"}
    assert all(getattr(estimator, name).__doc__ for name in methods)


@pytest.mark.parametrize("estimator", [llknn.LLKNNClassifier, llknn.LLKNNCoder])
def test_n_iter_counts_iterations(estimator):
    rough, exact = (
        estimator(solver="fista", tol=tol).fit(*clustered(80, 9)) for tol in (1e-2, 1e-8)
    )
    assert 1 <= rough.n_iter_ < exact.n_iter_ < exact.max_iter
