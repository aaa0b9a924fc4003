"""The points worth trying. A setting that the user has fixed keeps its value in every one."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from llknn.defaults import KERNEL_ROWS, Profile, resolve
from llknn.definitions import SettingValue
from llknn.settings import ALL, AskedSettings, Settings, ask_again

TUNED = (
    *("power", "scale", "reduce", "n_components", "mfa_pca", "whiten", "lift"),
    *("kernel", "gamma", "lam", "beta", "top_k", "rule"),
)
TOP_KS = (None, 30, 15, 7, 3)
_LAMS = {"linear": (0.2, 0.1, 0.05, 0.02), "rbf": (0.04, 0.02, 0.01, 0.005)}
_BETAS = (1.5, 0.0)
_CHEAP_ROWS = 500

Changes = dict[str, SettingValue]


def structures(
    profile: Profile, asked: AskedSettings, fixed: frozenset[str], device: str
) -> list[Settings]:
    """The default first, then each scaling with each reduction and each kernel."""
    default = resolve(asked, profile, device)
    asked = replace(asked, neighbors=default.neighbors)  # For the linear model too.
    kernels: list[Changes] = [{"kernel": "linear"}]
    # Over all rows, a kernel without a stored Gram matrix is so slow that it must be asked for.
    is_kernel_slow = default.neighbors == ALL and len(profile.training) > KERNEL_ROWS
    if not is_kernel_slow or default.kernel == "rbf":
        gammas = (1.0, 4.0, 12.0) if profile.is_table else (1.0, 2.5)
        kernels += [{"kernel": "rbf", "gamma": gamma} for gamma in gammas]

    points = [default]
    for scaling, reduction, kernel in product(_scalings(profile), _reductions(profile), kernels):
        changes = {
            n: value for n, value in (scaling | reduction | kernel).items() if n not in fixed
        }
        if asked.reduce == "none":
            changes |= {"n_components": None, "whiten": 0.0}
        points.append(resolve(ask_again(asked, changes), profile))
    return _distinct(points)


def _scalings(profile: Profile) -> list[Changes]:
    if profile.is_table:
        pairs = [(1.0, "none"), (1.0, "standard")]
        if profile.is_nonnegative:
            pairs.append((0.5, "standard"))
    else:
        pairs = [(1.0, "unit"), (0.5, "none"), (0.5, "unit")]
        if profile.mixes_units or not profile.is_nonnegative:
            pairs.append((1.0, "standard"))
    return [{"power": power, "scale": scale} for power, scale in pairs]


def _reductions(profile: Profile) -> list[Changes]:
    def reduction(kind: str, size: int | None, whiten: float = 0.0, lift: bool = False) -> Changes:
        return {"reduce": kind, "n_components": size, "whiten": whiten, "lift": lift}

    if profile.is_table:
        lifted = [reduction("pca", None, whiten, lift=True) for whiten in (0.0, 0.5, 1.0)]
        return [*lifted, reduction("pca", None), reduction("mfa", None, lift=True)]
    plain = [reduction("pca", size) for size in (64, 256, 768)]
    return [*plain, reduction("pca", 256, whiten=0.5), reduction("mfa", 96), reduction("mfa", 320)]


def refinements(best: Settings, fixed: frozenset[str], n_rows: int) -> list[Settings]:
    """`best` first, then its neighbours in `gamma` and `beta` along a path of falling `lam`."""
    gammas = [best.gamma]
    if best.kernel == "rbf":
        # Below 1 the kernel is all but linear, and the first race has tried that.
        gammas += [max(best.gamma / 2, 1.0), best.gamma * 2]
    points = [best]
    for gamma, beta, lam in product(gammas, _BETAS, _LAMS[best.kernel]):
        # With a smaller `lam`, the prior alone switches every row on: slow, and no better.
        is_sparse = lam >= 2 * best.alpha * beta / n_rows**0.5
        if is_sparse or n_rows < _CHEAP_ROWS:
            tried: dict = {"gamma": gamma, "beta": beta, "lam": lam}
            points.append(replace(best, **{name: tried[name] for name in tried.keys() - fixed}))
    return _distinct(points)


def _distinct(points: Iterable[Settings]) -> list[Settings]:
    first_of_kind: dict[Settings, Settings] = {}
    for settings in points:
        in_effect = settings if settings.kernel == "rbf" else replace(settings, gamma=0.0)
        first_of_kind.setdefault(in_effect, settings)
    return list(first_of_kind.values())
