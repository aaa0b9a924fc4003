"""The contract that every solver meets, on each device."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

import llknn
from llknn import InputError, LLKNNCoder
from llknn.devices.arguments import RealMatrix, RealVector, Written
from llknn.devices.compiled import Kernel
from llknn.encoding import make_engine
from llknn.settings import ask_coding
from llknn.solvers import dictionary, lockstep
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.engine import Engine
from llknn.solvers.groups import Candidates, Penalties, SampleProblem, Stopping
from llknn.solvers.plan import Plan
from llknn.solvers.restricted import solve_restricted
from support.devices import CUDA
from support.oracles import clustered, prior, relative_gaps, stacked_lasso, unit, value_and_gap

every_solver = pytest.mark.parametrize("solver", ["fista", "working-set", "admm", "auto"])


def problem(n_rows=150, width=40, n_samples=5):
    rows = unit(clustered(n_rows + n_samples, width)[0]).astype(np.float32)
    return rows[:n_rows], rows[n_rows:]


def has_built(instance, cached):
    """Takes the cached property itself, so that a change of its name or kind is an error."""
    return cached.attrname in vars(instance)


@pytest.fixture(scope="module", params=["cpu", "lockstep", CUDA])
def device(request):
    """`lockstep` is the GPU's working set, with its kernels compiled for the CPU."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "lockstep":
            patch.setattr("llknn.solvers.engine.WorkingSet", lockstep.Lockstep)
        yield "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture(scope="module")
def encode(device):
    return partial(llknn.encode, device=device)


@pytest.fixture(scope="module")
def engine_for(device):
    return lambda training, **settings: make_engine(training, ask_coding(settings), device)


@every_solver
@pytest.mark.parametrize(
    "settings",
    [
        {"lam": 0.05},
        {"lam": 0.005, "alpha": 1.0, "beta": 0.5},
        {"lam": 0.2, "alpha": 0.01, "sigma": 0.3},
        {"lam": 0.05, "normalize_prior": False},
        {"lam": 0.02, "gamma": 2.0},
    ],
    ids=str,
)
def test_codes_match_the_stacked_lasso(encode, solver, settings):
    training, samples = problem()
    result = encode(training, samples, solver=solver, **settings)
    assert scipy.sparse.isspmatrix_csr(result.codes)
    assert result.codes.getnnz(axis=1).min() > 0
    for sample, code, gap in zip(samples, result.codes.toarray(), result.gap, strict=True):
        value, true_gap = value_and_gap(training, sample, code, **settings)
        assert true_gap / value <= gap * 1.01 + 1e-12
        assert gap <= 1e-6
        error = code - stacked_lasso(training, sample, **settings)
        assert settings.get("alpha", 0.1) * error @ error <= gap * value + 1e-11


@pytest.mark.parametrize("solver", ["fista", "working-set", "admm"])
@pytest.mark.parametrize("shape", [(300, 20), (80, 60)], ids=["tall", "square"])
def test_each_solver_finishes_without_the_float64_fallback(engine_for, solver, shape):
    training, samples = problem(*shape)
    engine = engine_for(training, lam=0.05, solver=solver)
    assert engine.solve(samples).gap.max() <= 1e-6
    assert engine.dictionary.dtype == np.float32
    assert not has_built(engine.dictionary, Dictionary.in_float64)


def test_the_float64_copy_and_the_gram_are_built_when_needed(engine_for):
    training, samples = problem()
    engine = engine_for(training, lam=0.05, gamma=1.0, tol=1e-12)
    assert not has_built(engine.dictionary, Dictionary.in_float64)
    engine.solve(samples)
    assert has_built(engine.dictionary, Dictionary.in_float64)
    assert has_built(engine.dictionary, Dictionary.gram)


def solve_on_small_gram(
    gram: RealMatrix,
    linear: RealVector,
    constant: float,
    penalties: Penalties,
    code: Written[RealVector],
):
    candidates = Candidates(gram, np.arange(len(gram)), np.diag(gram), None)
    sample = SampleProblem(linear, constant, rounding=np.zeros(3), forbidden=-1)
    stopping = Stopping(tol=1e-10, max_sweeps=1000, gap_share=0.0)
    scratch = np.empty(0, gram.dtype)
    return solve_restricted(
        candidates, sample, penalties, stopping, code, linear.copy(), scratch
    ).gap


def test_another_kernel_can_solve_one_sample_on_a_small_gram():
    training, (sample,) = (rows.astype(float) for rows in problem(20, 40, 1))
    alpha, beta, code = 0.1, 1.5, np.zeros(20)
    linear = training @ sample + alpha * beta * prior(training, sample)
    constant = sample @ sample + alpha * beta**2
    solve = Kernel(solve_on_small_gram, BY_GRAM=True)
    assert solve(training @ training.T, linear, constant, Penalties(0.025, alpha), code) <= 1e-10
    assert code.any()
    np.testing.assert_allclose(code, stacked_lasso(training, sample, lam=0.05), atol=1e-4)


def test_a_sharp_kernel_needs_no_float64_fallback(engine_for):
    training, samples = (unit(rows + 1) for rows in problem(600, 12))
    engine = engine_for(training, lam=0.005, gamma=40.0)
    assert (
        relative_gaps(training, samples, engine.solve(samples).codes, lam=0.005, gamma=40).max()
        <= 1e-6
    )
    assert not has_built(engine.dictionary, Dictionary.in_float64)


@every_solver
def test_alpha_zero_is_the_lasso_with_its_own_gap(encode, solver):
    training, samples = problem()
    result = encode(training, samples, lam=0.05, alpha=0, solver=solver)
    assert relative_gaps(training, samples, result.codes, lam=0.05, alpha=0).max() <= 1e-6
    expected = stacked_lasso(training, samples[0], lam=0.05, alpha=0)
    np.testing.assert_allclose(result.codes[0].toarray()[0], expected, atol=2e-3)


@every_solver
def test_lam_zero_is_ridge_regression(encode, solver):
    training, samples = problem()
    rows = training.astype(float)
    prior_term = 0.15 * prior(rows, samples[0])
    expected = np.linalg.solve(
        rows @ rows.T + 0.1 * np.eye(len(rows)), rows @ samples[0] + prior_term
    )
    code = encode(training, samples[:1], lam=0, solver=solver).codes.toarray()[0]
    np.testing.assert_allclose(code, expected, atol=1e-3)


def awkward_problems():
    training, samples = problem()
    yield "duplicates", np.repeat(training[:15], 10, axis=0), samples, {}
    yield "zero rows", np.vstack([training, np.zeros((3, 40))]), np.zeros((2, 40)), {}
    yield "samples in training", training, training[:3], {}
    yield "uncentred", unit(training + 2), unit(samples + 2), {}
    yield "long rows", 30 * training, 30 * samples, {}
    yield "one column", training[:, :1], samples[:, :1], {}
    yield "one row", training[:1], samples, {}
    yield "tiny sigma", training, samples, {"sigma": 1e-3}
    yield "float64 data", unit(np.float64(training) + 1e-9), samples, {}


@every_solver
@pytest.mark.parametrize(
    ("training", "samples", "settings"), [pytest.param(*p[1:], id=p[0]) for p in awkward_problems()]
)
def test_awkward_data_is_certified(encode, solver, training, samples, settings):
    result = encode(training, samples, lam=0.05, solver=solver, **settings)
    assert result.gap.max() <= 1e-6
    assert relative_gaps(training, samples, result.codes, lam=0.05, **settings).max() <= 1e-6


@every_solver
def test_a_tolerance_beyond_float32_is_met(encode, solver):
    training, samples = problem()
    result = encode(training, samples, lam=0.05, tol=1e-12, solver=solver)
    assert relative_gaps(training, samples, result.codes, lam=0.05).max() <= 1e-12


@every_solver
@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"tol": 1e-40}], ids=str)
def test_a_missed_gap_is_reported_truly(encode, solver, limit):
    training, samples = problem()
    with pytest.warns(ConvergenceWarning, match="5 of 5 samples"):
        result = encode(training, samples, lam=0.05, solver=solver, **limit)
    true_gaps = relative_gaps(training, samples, result.codes, lam=0.05)
    np.testing.assert_allclose(result.gap, true_gaps, rtol=0.01, atol=1e-13)


@every_solver
def test_a_forbidden_row_is_as_good_as_absent(engine_for, solver):
    training, _ = problem()
    rows = np.array([0, 7, 149])
    result = engine_for(training, lam=0.05, solver=solver).solve(training[rows], forbidden=rows)
    assert not (result.nearest == rows).any()
    for row, code in zip(rows, result.codes.toarray(), strict=True):
        expected = stacked_lasso(np.delete(training, row, axis=0), training[row], lam=0.05)
        np.testing.assert_allclose(code, np.insert(expected, row, 0), atol=2e-3)
        assert code[row] == 0


@pytest.mark.parametrize("use_gram", [True, False])
def test_a_warm_start_that_needs_no_new_row_is_still_improved(engine_for, use_gram):
    training, samples = problem()
    rough = engine_for(training, lam=0.05)
    engine = Engine(rough.dictionary, rough.objective, Plan("working-set", use_gram, 1.0))
    result = engine.solve(samples, start=rough.solve(samples).codes * 1.001)
    assert relative_gaps(training, samples, result.codes, lam=0.05).max() <= 1e-6


@every_solver
def test_a_warm_start_saves_iterations(engine_for, solver):
    training, samples = problem()
    engine = engine_for(training, lam=0.05, solver=solver)
    cold = engine.solve(samples)
    warm = engine.solve(samples, start=cold.codes)
    assert warm.gap.max() <= 1e-6
    assert warm.n_iter.sum() < cold.n_iter.sum() / 2


@pytest.mark.parametrize("solver", ["working-set", "fista"])
@pytest.mark.parametrize("kernel", [{}, {"gamma": 1.5}], ids=["linear", "rbf"])
def test_without_a_stored_gram_the_gap_covers_rows_outside_the_shortlist(
    engine_for, monkeypatch, solver, kernel
):
    monkeypatch.setattr(dictionary, "GRAM_BYTES", 0)
    training, samples = problem(1300 if solver == "working-set" else 300, 30, 2)
    engine = engine_for(training, lam=0.02, solver=solver, **kernel)
    result = engine.solve(samples)
    assert not has_built(engine.dictionary, Dictionary.gram)
    assert relative_gaps(training, samples, result.codes, lam=0.02, **kernel).max() <= 1e-6


def test_a_sharp_kernel_is_certified_without_a_stored_gram(engine_for, monkeypatch):
    monkeypatch.setattr(dictionary, "GRAM_BYTES", 0)
    training, samples = (unit(rows + 1) for rows in problem(700, 6, 3))
    codes = engine_for(training, lam=0.005, gamma=300.0).solve(samples).codes
    assert relative_gaps(training, samples, codes, lam=0.005, gamma=300).max() <= 1e-6


def test_codes_too_dense_for_a_working_set_on_the_gpu_are_finished(encode, monkeypatch):
    monkeypatch.setattr(lockstep, "_MOST_MEMBERS", 160)
    training, samples = problem(400, 60, 12)
    samples[::2] *= 0.05
    result = encode(training, samples, lam=0.02, solver="working-set")
    assert result.codes.getnnz(axis=1).min() < 30 < 120 < result.codes.getnnz(axis=1).max()
    assert relative_gaps(training, samples, result.codes, lam=0.02).max() <= 1e-6


def test_a_sample_that_overflows_float32_leaves_the_others_certified(encode):
    training, samples = problem()
    samples[2] *= 1e25
    result = encode(training, samples, lam=0.05, solver="working-set")
    assert relative_gaps(training, samples, result.codes, lam=0.05)[[0, 1, 3, 4]].max() <= 1e-6
    assert result.gap.max() <= 1e-6


def test_admm_refuses_a_matrix_that_is_too_large(encode, monkeypatch):
    monkeypatch.setattr(dictionary, "GRAM_BYTES", 0)
    with pytest.raises(InputError, match="150 x 150"):
        encode(*problem(), gamma=1.0, solver="admm")


def test_auto_follows_the_density_of_the_codes(engine_for):
    rows = unit(np.random.default_rng(0).normal(size=(700, 350))).astype(np.float32)
    assert LLKNNCoder(lam=0.01).fit(rows).solver_ == "admm"
    assert LLKNNCoder(lam=0.3).fit(rows).solver_ == "working-set"
    assert engine_for(rows, lam=0.01).plan == engine_for(rows.copy(), lam=0.01).plan


def test_threads_change_no_bit(encode):
    training, samples = problem(n_samples=600)
    one, two = (encode(training, samples, n_jobs=count).codes for count in (2, 3))
    assert (one != two).nnz == 0


@pytest.mark.parametrize(
    ("samples", "settings", "cause"),
    [
        ([[0, 1], [1, np.nan]], {}, "NaN at row 1, column 1"),
        ([[np.inf, 1]], {}, "infinity at row 0, column 0"),
        ([[0, 1, 2]], {}, "3 columns"),
        (np.empty((0, 2)), {}, "shape"),
        ([[0, 1]], {"lam": -1}, "lam must be"),
        ([[0, 1]], {"lam": 0, "alpha": 0}, "both be 0"),
        ([[0, 1]], {"sigmaa": 1}, "did you mean 'sigma'"),
    ],
)
def test_bad_input_names_its_cause(samples, settings, cause):
    with pytest.raises(InputError, match=cause):
        llknn.encode(np.eye(2), samples, **settings)


problems = st.fixed_dictionaries(
    {
        "lam": st.floats(0.002, 0.5),
        "alpha": st.floats(0.005, 2),
        "beta": st.floats(0, 3),
        "sigma": st.floats(0.1, 5),
    }
)


@given(
    problems, st.integers(2, 200), st.integers(1, 50), st.sampled_from(["auto", "admm", "fista"])
)
def test_any_problem_is_certified(encode, settings, n_rows, width, solver):
    training, samples = problem(n_rows, width, 2)
    result = encode(training, samples, solver=solver, **settings)
    assert relative_gaps(training, samples, result.codes, **settings).max() <= 1e-6


@given(problems, st.integers(0, 1000))
def test_the_grouping_bound_of_theorem_3_1(encode, settings, seed):
    random = np.random.default_rng(seed)
    # Near twins make the bound tight enough to fail.
    training = unit(
        np.repeat(random.normal(size=(12, 8)), 3, 0) + 1e-3 * random.normal(size=(36, 8))
    )
    sample = unit(training[:1] + 0.3 * random.normal(size=(1, 8)))
    code = encode(training, sample, tol=1e-12, **settings).codes.toarray()[0]
    alpha, beta, weights = (
        settings["alpha"],
        settings["beta"],
        prior(training, sample[0], settings["sigma"]),
    )
    distance = np.sqrt(2 * (1 - training @ training.T).clip(0))
    bound = np.sqrt(1 + alpha * beta**2) / alpha * distance + beta * abs(weights[:, None] - weights)
    same_sign = np.outer(code, code) > 0
    assert code.any()
    assert (abs(code[:, None] - code)[same_sign] <= bound[same_sign] + 1e-5).all()
