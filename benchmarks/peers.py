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
_TRIAL_SAMPLES = 3


def spams(training, lam, alpha, beta):
    import spams

    size = len(training)
    gram = np.asfortranarray(training @ training.T + alpha * np.eye(size))
    limit = min(size, 3000)

    def solve(sample, prior, _):
        # SPAMS caps the support at the signal's length, and stops once the signal is explained.
        padded = np.zeros((limit + 1, 1), order="F")
        padded[-1] = 1e3
        linear = np.asfortranarray((training @ sample + alpha * beta * prior)[:, None])
        code = spams.lasso(padded, Q=gram, q=linear, lambda1=lam / 2, mode=2, L=limit, numThreads=1)
        return code.toarray().ravel()

    return solve, [None]


def scikit_learn(training, lam, alpha, beta):
    from sklearn.linear_model import enet_path

    size = len(training)
    gram = training @ training.T
    gram[np.diag_indices(size)] += alpha
    unused = np.zeros((size, size), order="F")  # With a Gram matrix, only its shape is read.

    def solve(sample, prior, tol):
        target = np.zeros(size)
        target[0] = np.sqrt(sample @ sample + alpha * beta**2)
        linear = training @ sample + alpha * beta * prior
        options = {"precompute": gram, "Xy": linear, "tol": tol, "max_iter": 100_000}
        path = enet_path(
            unused, target, l1_ratio=1, alphas=[lam / 2 / size], check_input=False, **options
        )
        return path[1][:, 0]

    return solve, [10.0**-power for power in range(2, 9)]


def elastic_net(library, training, lam, alpha, beta):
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


def time_per_sample(make, training, samples, settings, seconds):
    began = time.perf_counter()
    solve, tolerances = make(training, settings["lam"], settings["alpha"], settings["beta"])
    setup = time.perf_counter() - began
    prior = priors(training, samples, settings["sigma"])
    # Compiling is not timed either.
    if make is not spams:
        solve(samples[0], prior[0], 1.0)
    deadline = time.perf_counter() + seconds
    for tol in tolerances:
        times, gaps = [], []
        for number, sample in enumerate(samples):
            began = time.perf_counter()
            code = solve(sample, prior[number], tol)
            times.append(time.perf_counter() - began)
            gaps += list(relative_gaps(training, sample[None], code[None], **settings))
            yield {"setup": setup, "seconds": np.mean(times), "gaps": gaps}
            if time.perf_counter() > deadline:
                return
            if number < _TRIAL_SAMPLES and np.median(gaps) > TOL and tol != tolerances[-1]:
                break
        else:
            return


def papers_fista(training, samples, settings, seconds):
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
    "scikit-learn": partial(time_per_sample, scikit_learn),
    **{
        name: partial(time_per_sample, partial(elastic_net, name))
        for name in ("skglm", "celer", "adelie")
    },
}


def can_run(peer, n_rows):
    return peer not in ("SPAMS", "scikit-learn") or n_rows <= _GRAM_ROWS


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, file, seconds = sys.argv[1:]
    problem = np.load(file)
    settings = {name: float(problem[name]) for name in ("lam", "alpha", "beta", "sigma")}
    training, samples = problem["training"].astype(float), problem["samples"].astype(float)
    for line in PEERS[peer](training, samples, settings, float(seconds)):
        print(json.dumps(line), flush=True)
