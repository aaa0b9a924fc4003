"""A fitted model: preprocessing, training rows, and one or more points over them.

A *point* is one choice of settings. Most models have one. The points of a sweep that share their
preprocessing share one model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse

from llknn import neighborhoods
from llknn.acceptance import Acceptance
from llknn.calibration import Calibration
from llknn.devices import open_device
from llknn.devices.cpu import CPU, Device
from llknn.errors import InputError
from llknn.held_out import Families, HeldOut
from llknn.memo import Memo
from llknn.neighborhoods import AnyEngine, NeighborhoodEngine
from llknn.novelty import Familiarity
from llknn.parallel import count_threads, thread_map
from llknn.prediction import Prediction
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.raw_rows import RawRows
from llknn.settings import ALL, RULES, AskedSettings, CodingSettings, Settings, coding_key, for_rule
from llknn.solved import Solved
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.engine import Engine, objective_of
from llknn.solvers.plan import Plan, choose_plan
from llknn.standing import Standing
from llknn.training_rows import SearchableRows, TrainingRows
from llknn.training_set import row_digests

# In fewer columns than this, a row of zeros is a point like any other, and no blank.
_FEWEST_BLANK_COLUMNS = 32
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Space:
    """A fitted preprocessing, and the training rows after it."""

    preprocessor: Preprocessor
    rows: TrainingRows


@dataclass(frozen=True)
class Origin:
    """How a model came about, which decides what adding rows must do again."""

    n_fitted: int = 0  # The first rows, on which the preprocessing was fitted.
    n_calibrated: int = 0  # The rows that it had when it was last calibrated.
    asked: AskedSettings | None = None
    raw_rows: "RawRows | None" = None  # All its rows, if they were few or have categories.


@dataclass(frozen=True)
class FittedPoint:
    """What follows the `plan` is learnt from held-out rows, and is absent where there were none."""

    settings: Settings
    plan: Plan
    calibrations: dict[str, Calibration] = field(default_factory=dict)  # By rule.
    standing: Standing | None = None  # Its accuracy, beside guessing and kNN.
    familiarity: Familiarity | None = None  # For novelty, and the check for drift.
    acceptance: Acceptance | None = None  # Only with `min_precision`. Without it, none is accepted.


@dataclass(frozen=True, eq=False)
class Model:
    preprocessor: Preprocessor
    rows: SearchableRows
    labels: np.ndarray  # Class indices.
    n_classes: int
    points: Sequence[FittedPoint] = ()
    # Of the raw training rows, which tells identical ones. A model made only to judge has none.
    digests: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    groups: np.ndarray | None = None  # Digests of their groups' names.
    origin: Origin = field(default_factory=Origin)
    audit_space: Space | None = None  # Without a step that would hide wrong labels.
    device: Device = CPU
    # Gram matrices, inverses and the like. Copies that `replace` makes share them, so such a
    # copy must keep the rows and labels.
    _memo: Memo = field(default_factory=Memo, repr=False)

    def __reduce__(self) -> tuple[type, tuple]:
        """The device is left out, as is all that first use makes again."""
        parts = self.preprocessor, self.rows, self.labels, self.n_classes, self.points, self.digests
        return Model, (*parts, self.groups, self.origin, self.audit_space)

    def on(self, device: str) -> "Model":
        """This model, solving on `device`."""
        return replace(self, device=open_device(device))

    def with_points(self, points: Sequence[Settings]) -> "Model":
        """This model with these points, planned but not calibrated."""
        fitted = [FittedPoint(settings, self._engine(settings, None).plan) for settings in points]
        return replace(self, points=fitted)

    def with_classes_at(self, places: np.ndarray) -> "Model":
        """This model with its classes in another order."""
        return replace(self, labels=places[self.labels].astype(self.labels.dtype), _memo=Memo())

    def without(self, held_out: HeldOut) -> "Model":
        """The model that judges these rows, under the same preprocessing and points."""
        if held_out.withheld is None:
            return self
        kept = held_out.kept(len(self.rows))
        parts = (
            self.preprocessor,
            self.rows_in_memory.subset(kept),
            self.labels[kept],
            self.n_classes,
        )
        return Model(*parts, self.points, device=self.device)

    def for_audit(self) -> "Model":
        """This model in a space that has not seen the labels."""
        if (space := self.audit_space) is None:
            return self
        plain = Model(space.preprocessor, space.rows, self.labels, self.n_classes)
        return self._memo.get("for audit", lambda: plain.with_points([self.points[0].settings]))

    def families(self) -> Families:
        return Families(self.digests, self.groups, self.labels)

    @property
    def class_sizes(self) -> np.ndarray:
        return self._memo.get("sizes", lambda: np.bincount(self.labels, minlength=self.n_classes))

    @property
    def rows_in_memory(self) -> TrainingRows:
        """For all but coding over nearest rows."""
        assert isinstance(self.rows, TrainingRows)
        return self.rows

    def input_rows(self, numbers: np.ndarray) -> np.ndarray:
        """These rows' places in the training data."""
        return numbers

    def twins(self, digests: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """For raw rows with these digests and `nearest` rows, an identical training row or -1."""
        order = self._memo.get("by digest", lambda: np.argsort(self.digests, kind="stable"))
        found = order[np.searchsorted(self.digests, digests, sorter=order) % len(order)]
        return np.where(self.digests[found] == digests, found, -1)

    def knows_blanks(self, width: int) -> bool:
        """Whether a raw row of zeros may be a training row."""
        return not len(self.digests) or row_digests(np.zeros((1, width)))[0] in self.digests

    @property
    def batch_rows(self) -> int:
        """The most samples that are solved together."""
        if self.has_only_neighborhoods:
            return neighborhoods.batch_rows(len(self.rows))
        return self.device.batch_rows(len(self.rows))

    @property
    def has_only_neighborhoods(self) -> bool:
        return all(point.settings.neighbors != ALL for point in self.points)

    def preprocess(self, features: RawRows) -> np.ndarray:
        """Raw samples, in the model's space."""
        if not self.has_only_neighborhoods:
            return self.preprocessor.transform(features)
        # The last bits can decide whether a neighbourhood widens, so no batch may change them.
        return self.preprocessor.transform_alike(features)

    def predict(
        self,
        samples: np.ndarray,
        *,
        are_raw: bool = False,
        forbidden: np.ndarray | None = None,
        rules: Sequence[str] = RULES,
        keep_codes: bool = False,
        n_jobs: int | None = None,
    ) -> list[Prediction]:
        """A prediction for each point. `forbidden` holds a row that each sample may not use.

        Samples that `are_raw` are preprocessed first, a batch at a time.
        """
        step = self.batch_rows
        if self.has_only_neighborhoods:  # Their answers are the same in batches of any size.
            step = min(step, -(-len(samples) // count_threads(n_jobs)))

        def predict_batch(start: int) -> list[Prediction]:
            batch = slice(start, start + step)
            ready = self.preprocess(samples[batch]) if are_raw else samples[batch]
            own_forbidden = None if forbidden is None else forbidden[batch]
            return self._predict_batch(ready, own_forbidden, rules, keep_codes)

        by_batch = thread_map(n_jobs, predict_batch, range(0, len(samples), step))
        return [Prediction.stack(parts) for parts in zip(*by_batch, strict=True)]

    def _predict_batch(
        self,
        samples: np.ndarray,
        forbidden: np.ndarray | None,
        rules: Sequence[str],
        keep_codes: bool,
    ) -> list[Prediction]:
        solves: dict[tuple, Solved] = {}  # Points and rules that code alike share a solve.
        predictions = []
        for point in self.points:
            by_rule = {}
            for rule in rules:
                settings = for_rule(point.settings, rule)
                if (key := (coding_key(settings), settings.class_weight)) not in solves:
                    solves[key] = self.solve(settings, point.plan, samples, forbidden=forbidden)
                by_rule[rule] = solves[key]
            found = Prediction.of(
                by_rule,
                point.settings,
                point.calibrations,
                familiarity=point.familiarity,
                acceptance=point.acceptance,
                keep_codes=keep_codes,
            )
            if found.codes is not None:
                found.codes.indices[:] = self.input_rows(found.codes.indices)
                found.codes.has_sorted_indices = False
                found.codes.sort_indices()
            predictions.append(found)
        return predictions

    def solve(
        self,
        settings: CodingSettings,
        plan: Plan | None,
        samples: np.ndarray,
        *,
        forbidden: np.ndarray | None = None,
        start: scipy.sparse.csr_matrix | None = None,
    ) -> Solved:
        """Code preprocessed `samples`, from the codes `start`. Without a `plan`, one is made."""
        engine = self._engine(settings, plan)
        return Solved(
            engine.dictionary if isinstance(engine, Engine) else None,
            samples,
            engine.solve(samples, start=start, forbidden=forbidden),
            labels=self.labels,
            class_sizes=self.class_sizes,
            is_blank=self._is_blank(samples),
            is_lifted=bool(self.preprocessor.lift),
            is_balanced=is_balanced(settings),
        )

    def dictionary(self, settings: CodingSettings) -> Dictionary:
        rows = self.rows_in_memory
        key = "dictionary", self.device.name, rows.dictionary_key(settings)
        return self._memo.get(key, lambda: rows.dictionary(settings, self.device))

    def _engine(self, settings: CodingSettings, plan: Plan | None) -> AnyEngine:
        if settings.neighbors != ALL:
            return self._memo.get(
                ("engine", coding_key(settings)),
                lambda: NeighborhoodEngine(self.rows, self.labels, self.n_classes, settings, plan),
            )

        def set_up() -> Engine:
            dictionary, objective = self.dictionary(settings), objective_of(settings)
            chosen = plan or choose_plan(dictionary, objective, settings.solver)
            return Engine(dictionary, objective, chosen)

        return self._memo.get(("engine", self.device.name, coding_key(settings)), set_up)

    def _is_blank(self, samples: np.ndarray) -> np.ndarray:
        """Which preprocessed samples were all gaps, or all zeros until they were centred."""
        is_blank = np.zeros(len(samples), bool)
        if self.preprocessor.encoding:
            is_blank = _are_equal(samples, np.zeros(samples.shape[1]))
        if (blank := self._memo.get("blank", self._find_blank)) is not None:
            is_blank |= _are_equal(samples, blank)
        return is_blank

    def _find_blank(self) -> np.ndarray | None:
        """What a raw row of zeros becomes, unless training rows give such a row a meaning."""
        width = self.preprocessor.n_columns or self.rows.width - bool(self.preprocessor.lift)
        if width < _FEWEST_BLANK_COLUMNS or self.knows_blanks(width):
            return None
        try:
            return self.preprocessor.transform(np.zeros((1, width)))[0]
        except InputError:  # Zero is so far from the data that it overflows.
            return None


def is_balanced(settings: CodingSettings) -> bool:
    """Whether every class counts the same. A coder's settings know no classes."""
    return isinstance(settings, Settings) and settings.class_weight == "balanced"


def _are_equal(samples: np.ndarray, row: np.ndarray) -> np.ndarray:
    """But for rounding. One column rules out nearly all samples."""
    is_equal = np.abs(samples[:, 0] - row[0]) < _ROUNDING
    is_equal[is_equal] = np.abs(samples[is_equal] - row).max(axis=1) < _ROUNDING
    return is_equal
