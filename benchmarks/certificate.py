"""The duality gap in float64, by the textbook formula, for judging every side alike."""

import numpy as np


def priors(training, samples, sigma, xp=np):
    exponent = (samples @ training.T - (training**2).sum(axis=1) / 2) / sigma**2
    prior = xp.exp(exponent - exponent.max(axis=1, keepdims=True))
    return prior / xp.linalg.norm(prior, axis=1, keepdims=True)


def relative_gaps(training, samples, codes, lam, alpha, beta, sigma, xp=np):
    training, samples, codes = (xp.asarray(a).astype(float) for a in (training, samples, codes))
    target = beta * priors(training, samples, sigma, xp)
    residual = samples - codes @ training
    slope = residual @ training.T + alpha * target
    dual = (slope - slope.clip(-lam / 2, lam / 2)) / alpha
    gap = alpha * codes**2 + lam * abs(codes) + alpha * dual**2 - 2 * slope * codes
    value = (residual**2).sum(1) + (lam * abs(codes) + alpha * (codes - target) ** 2).sum(1)
    return gap.sum(1) / value
