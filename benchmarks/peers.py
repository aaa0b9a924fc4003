"""Time one peer on one problem file: python peers.py PEER FILE.npz SECONDS.

It runs in the peers' environment and prints a JSON line after each sample, so that a peer that
is stopped still leaves a bound. Peers get every benefit: their set-up, prior and gap checks are
not timed, and each runs at the loosest of its tolerances that reaches the gap.
"""

import json
import sys
import time
import warnings
from functools import partial

import numpy as np

from certificate import priors, relative_gaps

TOL = 1e-6
_GRAM_ROWS = 20_000
_PRIOR_WEIGHT = 0.01
_FEWEST_SAMPLES = 4


def spams(training, lam, alpha, beta, support):
    import spams

    gram = training @ training.T
    gram[np.diag_indices(len(gram))] += alpha
    grams = {np.float32: gram.astype(np.float32).T, np.float64: gram.T}
    limit = min(len(gram), int(2 * support) + 50)

    def solve(sample, prior, dtype):
        # SPAMS caps the support at the signal's length, and stops once the signal is explained.
        padded = np.zeros((limit + 1, 1), dtype, order="F")
        padded[-1] = 100
        linear = (training @ sample + alpha * beta * prior).astype(dtype)[:, None]
        options = {"lambda1": lam / 2, "mode": 2, "L": limit, "numThreads": 1}
        return spams.lasso(padded, Q=grams[dtype], q=linear, **options).toarray().ravel()

    return solve, list(grams)


def scikit_learn(selection, training, lam, alpha, beta, support):
    from sklearn.linear_model import enet_path

    size = len(training)
    gram = training @ training.T
    gram[np.diag_indices(size)] += alpha
    grams = {np.float32: gram.astype(np.float32), np.float64: gram}

    def solve(sample, prior, accuracy):
        dtype, tol = accuracy
        # With a Gram matrix, only the design's shape and the target's length are read.
        design, target = np.zeros((1, size), dtype), np.sqrt([1 + alpha * beta**2], dtype=dtype)
        linear = (training @ sample + alpha * beta * prior).astype(dtype)
        options = {"precompute": grams[dtype], "Xy": linear, "tol": tol, "selection": selection}
        options |= {"max_iter": 2000, "check_input": False, "random_state": 0}
        return enet_path(design, target, l1_ratio=1, alphas=[lam / 2], **options)[1][:, 0]

    single = [(np.float32, tol) for tol in (1e-2, 3e-3, 1e-3, 3e-4, 1e-4)]
    return solve, single + [(np.float64, 10.0**-power) for power in range(4, 9)]


def elastic_net(library, training, lam, alpha, beta, support):
    """These have no prior. One more feature, the prior scaled down, stands in for it."""
    design = np.asfortranarray(np.vstack([training.T, np.zeros(len(training))]))
    l1, l2 = lam / 2 / len(design), alpha / len(design)
    strength, ratio = l1 + l2, l1 / (l1 + l2)
    module = __import__(library)

    def solve(sample, prior, tol):
        design[-1] = _PRIOR_WEIGHT * prior
        target = np.append(sample, alpha * beta / _PRIOR_WEIGHT)
        if library == "adelie":
            state = module.grpnet(
                design, module.glm.gaussian(target), alpha=ratio, lmda_path=np.array([strength]),
                intercept=False, tol=tol, early_exit=False, progress_bar=False, max_iters=10**7,
            )  # fmt: skip
            return state.betas[-1].toarray().ravel()
        model = module.ElasticNet(
            strength, l1_ratio=ratio, fit_intercept=False, tol=tol, max_iter=200
        )
        return model.fit(design, target).coef_

    first = {"skglm": 5, "celer": 6, "adelie": 9}[library]
    steps = np.arange(0, 9, 0.5 if library == "skglm" else 1)
    return solve, list(10.0 ** -(first + steps))


def time_per_sample(make, training, samples, settings, support, seconds):
    began = time.perf_counter()
    solve, tolerances = make(
        training, settings["lam"], settings["alpha"], settings["beta"], support
    )
    setup = time.perf_counter() - began
    prior = priors(training, samples, settings["sigma"])
    if make is not spams:  # Compiling is not timed either.
        solve(samples[0], prior[0], (np.float32, 1) if isinstance(tolerances[0], tuple) else 1.0)
    deadline = time.perf_counter() + seconds
    for tol in tolerances:
        times, gaps = [], []
        for number, sample in enumerate(samples):
            began = time.perf_counter()
            code = solve(sample, prior[number], tol)
            times.append(time.perf_counter() - began)
            gaps += list(relative_gaps(training, sample[None], code[None], **settings))
            yield {"setup": setup, "seconds": np.mean(times), "gaps": gaps}
            if np.median(gaps) > TOL and tol != tolerances[-1]:
                break
            if time.perf_counter() > deadline and len(times) >= _FEWEST_SAMPLES:
                return
        else:
            return


def papers_fista(training, samples, settings, support, seconds):
    """Batched in float32. Each sample is charged only the iterations up to its own gap."""
    lam, alpha, beta = settings["lam"], settings["alpha"], settings["beta"]
    began = time.perf_counter()
    rows = training.astype(np.float32)
    gram = rows @ rows.T if len(rows) < 2 * rows.shape[1] else None
    step = np.float32(1 / (np.linalg.eigvalsh(training.T @ training)[-1] + alpha))
    setup = time.perf_counter() - began
    samples = samples[: 256 if rows.size < 10**6 else 64]
    pull = alpha * beta * priors(training, samples, settings["sigma"])
    linear = (samples @ training.T + pull).astype(np.float32)
    codes, ahead, pace = np.zeros_like(linear), np.zeros_like(linear), 1.0
    charged, gaps = np.zeros(len(samples)), np.full(len(samples), np.inf)
    deadline, burst = time.perf_counter() + seconds, 5
    while (gaps > TOL).any() and time.perf_counter() < deadline:
        began = time.perf_counter()
        for _ in range(burst):
            product = ahead @ gram if gram is not None else ahead @ rows @ rows.T
            moved = ahead + step * (linear - product - alpha * ahead)
            new = moved - moved.clip(-step * lam / 2, step * lam / 2)
            last_pace, pace = pace, (1 + (1 + 4 * pace**2) ** 0.5) / 2
            codes, ahead = new, new + (last_pace - 1) / pace * (new - codes)
        charged[gaps > TOL] += (time.perf_counter() - began) / len(samples)
        gaps = np.minimum(gaps, relative_gaps(training, samples, codes, **settings))
        burst = max(5, int(pace / 4))
        yield {"setup": setup, "seconds": charged.mean(), "gaps": list(gaps)}


PEERS = {
    "papers' FISTA": papers_fista,
    "SPAMS": partial(time_per_sample, spams),
    "scikit-learn": partial(time_per_sample, partial(scikit_learn, "cyclic")),
    "scikit-learn, random order": partial(time_per_sample, partial(scikit_learn, "random")),
    **{
        name: partial(time_per_sample, partial(elastic_net, name))
        for name in ("skglm", "celer", "adelie")
    },
}


def can_run(peer, n_rows):
    return not peer.startswith(("SPAMS", "scikit-learn")) or n_rows <= _GRAM_ROWS


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, file, seconds = sys.argv[1:]
    problem = np.load(file)
    settings = {name: float(problem[name]) for name in ("lam", "alpha", "beta", "sigma")}
    training, samples = problem["training"].astype(float), problem["samples"].astype(float)
    for line in PEERS[peer](training, samples, settings, problem["support"], float(seconds)):
        print(json.dumps(line), flush=True)
