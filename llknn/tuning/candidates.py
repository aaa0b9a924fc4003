"""The settings worth trying. What the user fixed overrides every candidate."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from llknn.defaults import KERNEL_ROWS, Profile, resolve_one
from llknn.settings import Settings

TUNED = (
    *("power", "scale", "reduce", "n_components", "mfa_pca", "whiten", "lift"),
    *("kernel", "gamma", "lam", "beta", "top_k", "rule"),
)
TOP_KS = (None, 30, 15, 7, 3)
_LAMS = {"linear": (0.2, 0.1, 0.05, 0.02), "rbf": (0.04, 0.02, 0.01, 0.005)}
_CHEAP_ROWS = 500
_BETAS = (1.5, 0.0)


def structures(profile: Profile, fixed: Mapping[str, Any]) -> list[Settings]:
    """The default first, then each scaling with each reduction and each kernel."""
    default = resolve_one(Settings.of(fixed), profile)
    shapes: list[tuple[str, int | None, float, bool]]  # reduce, n_components, whiten, lift
    if profile.is_table:
        fronts = [(1.0, "none"), (1.0, "standard")] + [(0.5, "standard")] * profile.is_nonnegative
        shapes = [("pca", None, whiten, True) for whiten in (0.0, 0.5, 1.0)]
        shapes += [("pca", None, 0.0, False), ("mfa", None, 0.0, True)]
    else:
        fronts = [(1.0, "unit"), (0.5, "none"), (0.5, "unit")]
        fronts += [(1.0, "standard")] * (profile.mixes_units or not profile.is_nonnegative)
        shapes = [("pca", size, 0.0, False) for size in (64, 256, 768)]
        shapes += [("pca", 256, 0.5, False), ("mfa", 96, 0.0, False), ("mfa", 320, 0.0, False)]
    kernels: list[dict[str, Any]] = [{"kernel": "linear"}]
    # Without a stored Gram matrix a kernel predicts far more slowly, so it must be asked for.
    if len(profile.training) <= KERNEL_ROWS or default.kernel == "rbf":
        gammas = (1.0, 4.0, 12.0) if profile.is_table else (1.0, 2.5)
        kernels += [{"kernel": "rbf", "gamma": gamma} for gamma in gammas]
    names = ("power", "scale", "reduce", "n_components", "whiten", "lift")
    candidates = [default]
    for front, shape, kernel in product(fronts, shapes, kernels):
        values = dict(zip(names, front + shape, strict=True)) | kernel | dict(fixed)
        if values["reduce"] == "none":
            values |= {"n_components": None, "whiten": 0.0}
        candidates.append(resolve_one(Settings.of(values), profile))
    return _distinct(candidates)


def refinements(best: Settings, fixed: Mapping[str, Any], n_rows: int) -> list[Settings]:
    """`best` first, then its neighbours in `gamma` and `beta` along a path of falling `lam`."""
    kept = {name: fixed[name] for name in ("gamma", "beta", "lam") if name in fixed}
    gamma = float(best.gamma)
    # Below 1 the kernel is all but linear, and the first race has tried that.
    gammas = (gamma, max(gamma / 2, 1.0), gamma * 2) if best.kernel == "rbf" else (gamma,)
    neighbours = (
        best.changed(**{"gamma": gamma, "beta": beta, "lam": lam} | kept)
        for gamma, beta, lam in product(gammas, _BETAS, _LAMS[best.kernel])
        # Below this the prior alone switches every row on: slow, and no better.
        if lam >= 2 * best.alpha * beta / n_rows**0.5 or n_rows < _CHEAP_ROWS
    )
    return _distinct([best, *neighbours])


def _distinct(candidates: Iterable[Settings]) -> list[Settings]:
    by_values: dict[tuple, Settings] = {}
    for settings in candidates:
        gamma = settings.gamma if settings.kernel == "rbf" else None
        by_values.setdefault(tuple((settings.as_dict() | {"gamma": gamma}).values()), settings)
    return list(by_values.values())
