"""The model's settings, defined once. Estimators, options, job files and manifests follow it.

This module imports nothing heavy, so that `llknn --help` is instant.
"""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

from llknn.errors import InputError

AUTO = "auto"
SAME = "same"
RULES = ("vote", "mean")


@dataclass(frozen=True)
class Allowed:
    """The values of one setting: numbers of a `kind` within bounds, and some special `words`."""

    kind: type | None = None
    low: float = -math.inf
    high: float = math.inf
    above: bool = False  # Whether `low` itself is excluded.
    words: tuple[Any, ...] = ()

    def describe(self) -> str:
        options = ["true", "false"] if self.kind is bool else []
        if self.kind in (int, float):
            text = "a whole number" if self.kind is int else "a number"
            if self.low > -math.inf:
                text += f" {'above' if self.above else 'from'} {self.low:g}"
            options.append(text + (f" up to {self.high:g}" if self.high < math.inf else ""))
        options += [spell(word) for word in self.words]
        return " or ".join(filter(None, [", ".join(options[:-1]), options[-1]]))

    def check(self, name: str, value: Any) -> Any:
        """`value` as a plain Python value, or an error that says what `name` may be."""
        if hasattr(value, "ndim") and value.ndim == 0:
            value = value.item()
        if value is None or isinstance(value, str):
            if value in self.words:
                return value
            if value == "none" and None in self.words:  # TOML has no null.
                return None
        elif isinstance(value, bool):
            if self.kind is bool:
                return value
        elif self.kind in (int, float) and isinstance(value, Real):
            number = float(value)
            is_whole = isinstance(value, Integral) or number.is_integer()
            in_range = number > self.low if self.above else number >= self.low
            if math.isfinite(number) and in_range and number <= self.high:
                if self.kind is float:
                    return number
                if is_whole:
                    return int(value)  # type: ignore[call-overload]
        raise InputError(f"{name} must be {self.describe()}, not {value!r}")


def spell(value: Any) -> str:
    """A value as it is typed on the command line."""
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def setting(default: Any, allowed: Allowed, meaning: str, step: str = "") -> Any:
    return field(default=default, metadata={"allowed": allowed, "meaning": meaning, "step": step})


def refuse_unknown(keys: Iterable[str], known: Iterable[str], where: str) -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            near = difflib.get_close_matches(key.lower().replace("-", "_"), known, n=1, cutoff=0.5)
            advice = f"did you mean {near[0]!r}?" if near else f"known: {', '.join(known)}"
            raise InputError(f"unknown key {key!r} in {where}; {advice}")


@dataclass(kw_only=True, eq=False, repr=False)
class Checked:
    """A dataclass of `setting` fields. Construction checks nothing, as scikit-learn requires."""

    @classmethod
    def of(cls, values: Mapping[str, Any], where: str = "the settings") -> Self:
        """A checked instance."""
        allowed = {each.name: each.metadata["allowed"] for each in fields(cls)}
        refuse_unknown(values, allowed, where)
        checked = cls(**{name: allowed[name].check(name, value) for name, value in values.items()})
        checked.check_together()
        return checked

    @classmethod
    def taken_from(cls, source: Any) -> Self:
        return cls.of({each.name: getattr(source, each.name) for each in fields(cls)})

    def check_together(self) -> None:
        """Refuse values that are allowed one by one but not together."""

    def as_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def _positive(*words: Any) -> Allowed:
    return Allowed(float, 0, above=True, words=words)


def _count(*words: Any) -> Allowed:
    return Allowed(int, 1, words=words)


def _one_of(*words: str) -> Allowed:
    return Allowed(words=words)


def _prepares(default: Any, allowed: Allowed, meaning: str) -> Any:
    return setting(default, allowed, meaning, step="preprocessing")


def _codes(default: Any, allowed: Allowed, meaning: str) -> Any:
    return setting(default, allowed, meaning, step="coding")


@dataclass(kw_only=True, eq=False, repr=False)
class CodingSettings(Checked):
    """The settings of the prior and the code."""

    kernel: str = _codes(AUTO, _one_of("linear", "rbf", AUTO), "Similarity in the reconstruction.")
    gamma: float | str = _codes(AUTO, _positive(AUTO), "The rbf kernel's sharpness.")
    sigma: float = _codes(1.0, _positive(), "The prior's width.")
    normalize_prior: bool = _codes(True, Allowed(bool), "Scale the prior to unit length.")
    lam: float | str = _codes(AUTO, Allowed(float, 0, words=(AUTO,)), "Weight of the L1 term.")
    alpha: float = _codes(0.1, Allowed(float, 0), "Weight of the locality term; 0 gives SRC.")
    beta: float = _codes(1.5, Allowed(float, 0), "The prior's scale.")
    solver: str = _codes(AUTO, _one_of("fista", "working-set", "admm", AUTO), "The solver.")
    tol: float = _codes(1e-6, Allowed(float, 0, 1, above=True), "Relative duality gap to reach.")
    max_iter: int = _codes(100_000, Allowed(int, 1, 1e9), "Most iterations for one sample.")

    def check_together(self) -> None:
        if self.lam == 0 and self.alpha == 0:
            raise InputError("lam and alpha cannot both be 0: the code would not be unique")


@dataclass(kw_only=True, eq=False, repr=False)
class MfaSettings(Checked):
    """The settings of the reduction."""

    n_components: int | str | None = _prepares(
        AUTO, _count(None, AUTO), "Most dimensions after the reduction; none keeps all."
    )
    whiten: float | str = _prepares(
        AUTO, Allowed(float, 0, 1, words=(AUTO,)), "PCA whitening, from none to full."
    )
    mfa_pca: int | str | None = _prepares(AUTO, _count(None, AUTO), "PCA dimensions before MFA.")
    mfa_neighbors: int = _prepares(5, _count(), "Same-class neighbours of a row in MFA.")
    mfa_pairs: int = _prepares(10, _count(), "MFA's cross-class pairs, for each row of a class.")
    mfa_ridge: float = _prepares(0.5, _positive(), "MFA's ridge, over the mean diagonal.")


@dataclass(kw_only=True, eq=False, repr=False)
class Settings(CodingSettings, MfaSettings):
    """Every setting of the classifier. `auto` is resolved from the training rows."""

    shift: float = _prepares(0.0, Allowed(float), "Added before the power transform.")
    power: float | str = _prepares(AUTO, _positive(AUTO), "Exponent of the power transform.")
    scale: str = _prepares(
        AUTO, _one_of("none", "unit", "standard", AUTO), "Scale rows (unit) or columns (standard)."
    )
    project: int | None = _prepares(None, _count(None), "Random projection to this many columns.")
    reduce: str = _prepares(AUTO, _one_of("none", "pca", "mfa", AUTO), "The reduction.")
    lift: bool | str = _prepares(
        AUTO, Allowed(bool, words=(AUTO,)), "Append a constant column, which keeps rows' lengths."
    )
    seed: int = _prepares(0, Allowed(int, 0), "Fixes the projection, the splits and subsamples.")
    top_k: int | None = setting(None, _count(None), "Values kept in each class; none keeps all.")
    rule: str = setting("vote", _one_of(*RULES), "The rule that labels a sample.")
    mean_beta: float | str = setting(
        SAME, Allowed(float, 0, words=(SAME,)), "The mean rule's own beta."
    )
    mean_top_k: int | str | None = setting(SAME, _count(None, SAME), "The mean rule's own top_k.")
    calibration_rows: int = setting(
        1000, Allowed(int, 0), "Most held-out rows that calibrate probabilities; 0 gives none."
    )

    def check_together(self) -> None:
        super().check_together()
        if self.reduce == "none" and (
            self.whiten not in (0, AUTO) or isinstance(self.n_components, int)
        ):
            raise InputError("n_components and whiten need reduce pca or mfa, not reduce none")

    def changed(self, **changes: Any) -> "Settings":
        return Settings.of(self.as_dict() | changes)

    def for_rule(self, rule: str) -> "Settings":
        """These settings with the `beta` and `top_k` that `rule` uses."""
        own = {"beta": self.mean_beta, "top_k": self.mean_top_k} if rule == "mean" else {}
        own = {name: value for name, value in own.items() if value != SAME}
        return self.changed(**own) if own else self

    def key(self, step: str) -> tuple[Any, ...]:
        """Equal for settings that can share the work of "preprocessing" or "coding"."""
        return tuple(getattr(self, f.name) for f in fields(self) if f.metadata["step"] == step)


def fixed_for_tuning(given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings that tuning must leave alone: all but those at `auto`."""
    for name in ("mean_beta", "mean_top_k"):
        if given.get(name, SAME) != SAME:
            raise InputError(f"tuning chooses one rule and its settings, so {name} must be same")
    return {name: value for name, value in given.items() if str(value) != AUTO}
