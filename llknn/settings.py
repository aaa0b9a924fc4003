"""The model's settings, defined once. Estimators, options, job files and the docs follow this.

What a user asks for (`AskedSettings`) may hold `auto`. `tuning.choosing` turns that into
`Settings`, which hold the chosen values, and are all that the fitted model and the solvers see.
This module imports nothing heavy, so that `llknn --help` is instant.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Final, Literal, TypeAlias, TypeVar

from llknn.definitions import Allowed, SettingValue, checked, definitions, setting, values_of
from llknn.errors import InputError

AUTO: Final = "auto"
SAME: Final = "same"
ALL: Final = "all"
RULES = ("vote", "mean")
ALL_ROWS_SOLVERS = ("fista", "admm")
COUNT_SCALES = ("tfidf", "cells")
Auto: TypeAlias = Literal["auto"]
Same: TypeAlias = Literal["same"]
All: TypeAlias = Literal["all"]

# The topics, in the order in which they are listed.
CODING = "Coding"
DECIDING = "Deciding"
PREPROCESSING = "Preprocessing"
MFA = "Marginal Fisher analysis"
SOLVING = "Solving"
TOPICS = (CODING, DECIDING, PREPROCESSING, MFA, SOLVING)


def _positive(*words: str) -> Allowed:
    return Allowed(float, 0, above=True, words=words)


def _not_negative(*words: str) -> Allowed:
    return Allowed(float, 0, words=words)


def _count(*words: str | None) -> Allowed:
    return Allowed(int, 1, words=words)


def _one_of(*words: str) -> Allowed:
    return Allowed(words=words)


# Estimators inherit the next three classes, so these have no methods and check nothing themselves.
@dataclass(kw_only=True, eq=False, repr=False)
class AskedCoding:
    kernel: str = setting(
        AUTO,
        _one_of("linear", "rbf", AUTO),
        "The similarity under which a sample is reconstructed. The papers' is linear.",
        CODING,
    )
    neighbors: int | All | Auto = setting(
        AUTO,
        Allowed(int, 1, 8192, words=(ALL, AUTO)),
        "The most training rows that a sample is coded over: its nearest. The classifier starts "
        "with a few, and takes more while the vote is close.",
        CODING,
    )
    gamma: float | Auto = setting(
        AUTO, _positive(AUTO), "The rbf kernel's sharpness: larger is more local.", CODING
    )
    lam: float | Auto = setting(
        AUTO, _not_negative(AUTO), "Weight of the L1 term: larger gives sparser codes.", CODING
    )
    alpha: float | Auto = setting(
        AUTO,
        _not_negative(AUTO),
        "Weight of the locality term: larger averages more rows, as classes that overlap need. "
        "With 0 and the mean rule, this is the sparse representation classifier (SRC).",
        CODING,
    )
    beta: float | Auto = setting(
        AUTO, _not_negative(AUTO), "Scale of the prior, which draws the code to near rows.", CODING
    )
    sigma: float = setting(1.0, _positive(), "Width of the prior.", CODING)
    normalize_prior: bool = setting(
        True, Allowed(bool), "Whether the prior is scaled to unit length.", CODING
    )
    solver: str = setting(
        AUTO,
        _one_of("fista", "working-set", "admm", AUTO),
        "The method that finds the codes. All reach the same ones.",
        SOLVING,
    )
    tol: float = setting(
        1e-6,
        Allowed(float, 0, 1, above=True),
        "The relative duality gap at which a sample is solved.",
        SOLVING,
    )
    max_iter: int = setting(
        100_000, Allowed(int, 1, 1e9), "Most iterations for one sample.", SOLVING
    )


@dataclass(kw_only=True, eq=False, repr=False)
class AskedReduction:
    n_components: int | Auto | None = setting(
        AUTO,
        _count(None, AUTO),
        "Most dimensions after the reduction; none keeps all. Data of lower rank keeps fewer.",
        PREPROCESSING,
    )
    whiten: float | Auto = setting(
        AUTO,
        Allowed(float, 0, 1, words=(AUTO,)),
        "How far PCA evens out the components' variances: 0 is not at all, and 1 fully.",
        PREPROCESSING,
    )
    mfa_pca: int | Auto | None = setting(
        AUTO, _count(None, AUTO), "Dimensions that PCA keeps before MFA; none keeps all.", MFA
    )
    mfa_neighbors: int = setting(
        5, _count(), "Nearest rows of its own class that MFA keeps close to each row.", MFA
    )
    mfa_pairs: int = setting(
        10,
        _count(),
        "MFA pulls apart each class's shortest pairs with other classes: this many times its size.",
        MFA,
    )
    mfa_ridge: float = setting(
        0.5,
        _positive(),
        "Added to the within-class scatter's diagonal, as a share of its mean.",
        MFA,
    )


@dataclass(kw_only=True, eq=False, repr=False)
class AskedSettings(AskedCoding, AskedReduction):
    shift: float = setting(
        0.0, Allowed(float), "Added to each value before the power transform.", PREPROCESSING
    )
    power: float | Auto = setting(
        AUTO, _positive(AUTO), "Exponent of the power transform; 1 changes nothing.", PREPROCESSING
    )
    scale: str = setting(
        AUTO,
        _one_of("none", "unit", "standard", "common", "robust", "learnt", *COUNT_SCALES, AUTO),
        "Scale each row to unit length, or standardise each column; or, safe from outliers, scale "
        "all columns in common, each by its own spread, or each by what it tells of the labels. "
        "Counts of words have tfidf, and those of genes cells.",
        PREPROCESSING,
    )
    project: int | None = setting(
        None,
        _count(None),
        "Columns after a Gaussian random projection, the papers' random faces.",
        PREPROCESSING,
    )
    reduce: str = setting(
        AUTO,
        _one_of("none", "pca", "mfa", AUTO),
        "Reduce the dimensions by PCA, or by PCA and then marginal Fisher analysis (MFA).",
        PREPROCESSING,
    )
    within_ridge: float | Auto | None = setting(
        AUTO,
        Allowed(float, 0, above=True, words=(None, AUTO)),
        "After PCA, shrink the directions in which the rows of one class differ: the smaller, the "
        "more. With none they stay.",
        PREPROCESSING,
    )
    between_power: float | Auto = setting(
        AUTO,
        Allowed(float, 0, 1, words=(AUTO,)),
        "Then stretch the directions in which the classes differ, by this power of their variance.",
        PREPROCESSING,
    )
    lift: bool | Auto = setting(
        AUTO,
        Allowed(bool, words=(AUTO,)),
        "Append a constant column, so that rows that differ only in length stay apart.",
        PREPROCESSING,
    )
    seed: int = setting(
        0, Allowed(int, 0), "Fixes the projection, the splits and every subsample.", PREPROCESSING
    )
    rule: str = setting(
        "vote",
        _one_of(*RULES),
        "Label by the class with the largest sum of coefficients (vote), or with the smallest "
        "residual (mean).",
        DECIDING,
    )
    top_k: int | None = setting(
        None, _count(None), "Coefficients that count in each class; none keeps all.", DECIDING
    )
    mean_beta: float | Same = setting(
        SAME,
        _not_negative(SAME),
        "The mean rule's own beta. Another value than beta costs a second solve.",
        DECIDING,
    )
    mean_top_k: int | Same | None = setting(
        SAME, _count(None, SAME), "The mean rule's own top_k.", DECIDING
    )
    class_weight: str | None = setting(
        None,
        Allowed(words=(None, "balanced")),
        "With balanced, every class counts the same, however few its training rows.",
        DECIDING,
    )
    min_precision: float | None = setting(
        None,
        Allowed(float, 0, 1, above=True, words=(None,)),
        "Accept only answers that are right at least this often, with 95% confidence.",
        DECIDING,
    )
    calibration_rows: int = setting(
        1000,
        Allowed(int, 0),
        "Most held-out rows that calibrate the probabilities. With 0 there are none, and a fit "
        "is quicker.",
        DECIDING,
    )


@dataclass(frozen=True, kw_only=True)
class CodingSettings:
    """`AskedCoding`, resolved."""

    kernel: str
    neighbors: int | All = ALL
    gamma: float
    lam: float
    alpha: float
    beta: float
    sigma: float
    normalize_prior: bool
    solver: str  # May stay `auto`, which a `Plan` settles.
    tol: float
    max_iter: int


@dataclass(frozen=True, kw_only=True)
class Settings(CodingSettings):
    """`AskedSettings`, resolved. Models store these, so a new field needs a default: the value
    that older models had in effect."""

    shift: float
    power: float
    scale: str
    project: int | None
    reduce: str
    n_components: int | None
    whiten: float
    mfa_pca: int | None
    mfa_neighbors: int
    mfa_pairs: int
    mfa_ridge: float
    within_ridge: float | None = None
    between_power: float = 0.0
    lift: bool
    seed: int
    rule: str
    top_k: int | None
    mean_beta: float | Same
    mean_top_k: int | Same | None
    class_weight: str | None = None
    min_precision: float | None = None
    calibration_rows: int


AnySettings = TypeVar("AnySettings", bound=AskedSettings | Settings)
_TOPIC_OF = {name: definition.topic for name, definition in definitions(AskedSettings).items()}


def ask_coding(values: Mapping[str, object], where: str = "the settings") -> AskedCoding:
    asked = checked(AskedCoding, values, where)
    _refuse_conflicts(asked)
    return asked


def ask_settings(values: Mapping[str, object], where: str = "the settings") -> AskedSettings:
    """Checked settings: these `values`, and the defaults for the others."""
    asked = checked(AskedSettings, values, where)
    _refuse_conflicts(asked)
    shapes_reduction = asked.whiten not in (0, AUTO) or isinstance(asked.n_components, int)
    if asked.reduce == "none" and shapes_reduction:
        raise InputError("n_components and whiten need reduce pca or mfa, not reduce none")
    if asked.min_precision and not asked.calibration_rows:
        raise InputError("min_precision needs held-out rows, so calibration_rows cannot be 0")
    if asked.scale in COUNT_SCALES and asked.shift:
        raise InputError(f"scale {asked.scale} keeps zeros as they are, so shift must be 0")
    shapes_metric = asked.within_ridge not in (None, AUTO) or asked.between_power not in (0, AUTO)
    if asked.reduce in ("none", "mfa") and shapes_metric:
        raise InputError(f"within_ridge and between_power need reduce pca, not {asked.reduce}")
    return asked


def ask_again(asked: AskedSettings, changes: Mapping[str, object]) -> AskedSettings:
    return ask_settings({**values_of(asked), **changes})


def _refuse_conflicts(asked: AskedCoding) -> None:
    if asked.lam == 0 and asked.alpha == 0:
        raise InputError("lam and alpha cannot both be 0: the code would not be unique")
    if isinstance(asked.neighbors, int) and asked.solver in ALL_ROWS_SOLVERS:
        raise InputError(f"solver {asked.solver} codes over all rows, so it needs neighbors all")


def for_rule(settings: AnySettings, rule: str) -> AnySettings:
    """These settings with the `beta` and `top_k` that `rule` uses."""
    own: dict = {"beta": settings.mean_beta, "top_k": settings.mean_top_k} if rule == "mean" else {}
    changes = {name: value for name, value in own.items() if value != SAME}
    return replace(settings, **changes) if changes else settings


def keeps_zeros(settings: AskedSettings | Settings) -> bool:
    """Whether sparse rows can stay sparse until they are reduced."""
    is_only_reduced = not settings.shift and settings.project is None and settings.reduce != "none"
    return is_only_reduced and settings.scale in (AUTO, "none", "unit", "standard", *COUNT_SCALES)


def has_metric(settings: Settings) -> bool:
    return settings.reduce == "pca" and bool(settings.within_ridge or settings.between_power)


def preprocessing_key(settings: AskedSettings | Settings) -> tuple[SettingValue, ...]:
    """Equal for settings that can share a fitted preprocessing."""
    # The papers' model races other candidates.
    return *_values_under(settings, PREPROCESSING, MFA), settings.kernel == "linear"


def coding_key(settings: AskedCoding | CodingSettings) -> tuple[SettingValue, ...]:
    """Equal for settings that can share a solve."""
    return _values_under(settings, CODING, SOLVING)


def names_under(*topics: str) -> list[str]:
    return [name for name, topic in _TOPIC_OF.items() if topic in topics]


def _values_under(settings: object, *topics: str) -> tuple[SettingValue, ...]:
    return tuple(getattr(settings, name) for name in names_under(*topics))


def fixed_for_tuning(asked: AskedSettings, named: frozenset[str]) -> frozenset[str]:
    """The settings that tuning must leave alone: those that were `named`, unless as `auto`."""
    for name in ("mean_beta", "mean_top_k"):
        if getattr(asked, name) != SAME:
            raise InputError(f"tuning chooses one rule and its settings, so {name} must be same")
    return frozenset(name for name in named if getattr(asked, name) != AUTO)
