"""A fitted model: preprocessing, training rows, and one or more sets of settings over them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy.sparse

from llknn.calibration import Calibration
from llknn.devices import open_device
from llknn.devices.cpu import CPU, Device
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.rules import RankedCodes, Scores, mean_terms, rank_codes, with_fallback
from llknn.settings import RULES, Settings
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.engine import Encoding, Engine, dictionary_form, make_dictionary, objective_of
from llknn.solvers.plan import Plan, choose_plan


@dataclass(frozen=True)
class Head:
    """Resolved settings, with what was fitted for them. A sweep's model has several."""

    settings: Settings
    plan: Plan
    calibrations: dict[str, Calibration] = field(default_factory=dict)  # By rule; may be empty.


@dataclass(frozen=True)
class Decision:
    """What one head makes of some samples."""

    scores: dict[str, Scores]  # By rule.
    gap: np.ndarray  # The larger, where the rules' own `beta` needed two solves.
    is_void: np.ndarray  # No positive entry in the code, so the nearest row decided.
    activations: Scores  # The code's non-zeros in each class, before the cut-off.
    codes: scipy.sparse.csr_matrix | None

    @classmethod
    def stack(cls, parts: Sequence["Decision"]) -> "Decision":
        def rows(matrices: list) -> scipy.sparse.csr_matrix:
            return scipy.sparse.vstack(matrices, format="csr")

        if len(parts) == 1:
            return parts[0]
        return cls(
            {rule: rows([part.scores[rule] for part in parts]) for rule in parts[0].scores},
            np.concatenate([part.gap for part in parts]),
            np.concatenate([part.is_void for part in parts]),
            rows([part.activations for part in parts]),
            None if parts[0].codes is None else rows([part.codes for part in parts]),
        )


class Solved:
    """One solve of one batch, which serves every `top_k` and both rules."""

    def __init__(
        self, model: "Model", dictionary: Dictionary, samples: np.ndarray, encoding: Encoding
    ) -> None:
        self.encoding, self._dictionary, self._samples = encoding, dictionary, samples
        self.ranked: RankedCodes = rank_codes(encoding.codes, model.labels, model.class_sizes)
        self.is_void = ~self.ranked.has_positive()
        self._nearest_label = model.labels[encoding.nearest]
        self._mean_terms, self._mean_depth = np.empty(0), 0.0

    def terms(self, rule: str, top_k: int | None) -> np.ndarray:
        """What each ranked entry adds to its class's score, if the cut-off keeps it."""
        if rule == "vote":
            return self.ranked.value
        if (top_k or np.inf) > self._mean_depth:
            self._mean_terms = mean_terms(self.ranked, self._dictionary, self._samples, top_k)
            self._mean_depth = top_k or np.inf
        return self._mean_terms

    def scores(self, rule: str, top_k: int | None) -> Scores:
        scores = self.ranked.scores(self.terms(rule, top_k), top_k)
        return with_fallback(scores, self.is_void, self._nearest_label)


class Model:
    def __init__(
        self,
        preprocessor: Preprocessor,
        rows: np.ndarray,
        labels: np.ndarray,
        n_classes: int,
        heads: Sequence[Head] = (),
        digests: np.ndarray | None = None,
    ) -> None:
        """`digests` are those of the raw training rows, which tell identical rows."""
        self.digests = np.empty(0, np.uint64) if digests is None else digests
        self.preprocessor, self.rows, self.labels = preprocessor, rows, labels
        self.n_classes, self.class_sizes = n_classes, np.bincount(labels, minlength=n_classes)
        self.heads = list(heads)
        self.device: Device = CPU
        self._dictionaries: dict[tuple, Dictionary] = {}
        self._engines: dict[tuple, Engine] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple]:
        """The device is left out, as are Gram matrices and inverses, which first use makes."""
        parts = self.preprocessor, self.rows, self.labels, self.n_classes, self.heads, self.digests
        return Model, parts

    def on(self, device: str) -> "Model":
        """This model, solving on `device`. The two share whatever either sets up."""
        twin = object.__new__(Model)
        vars(twin).update(vars(self), device=open_device(device))
        return twin

    @property
    def batch_rows(self) -> int:
        return self.device.batch_rows(len(self.rows))

    def dictionary(self, settings: Settings) -> Dictionary:
        form = self.device.name, dictionary_form(self.rows, settings)
        with self._lock:
            if form not in self._dictionaries:
                self._dictionaries[form] = make_dictionary(self.rows, settings, self.device)
            return self._dictionaries[form]

    def engine(self, settings: Settings, plan: Plan | None = None) -> Engine:
        """The solver for these settings, set up once; planned now if no `plan` is given."""
        key = self.device.name, settings.key("coding")
        with self._lock:
            if key not in self._engines:
                dictionary, objective = self.dictionary(settings), objective_of(settings)
                plan = plan or choose_plan(dictionary, objective, settings.solver)
                self._engines[key] = Engine(dictionary, objective, plan)
            return self._engines[key]

    @cached_property
    def _sorted_digests(self) -> np.ndarray:
        return np.sort(self.digests)

    def has_seen(self, digests: np.ndarray) -> np.ndarray:
        """Which of these raw rows are training rows too."""
        known = self._sorted_digests
        return known[np.minimum(np.searchsorted(known, digests), len(known) - 1)] == digests

    def prepare(self) -> None:
        """Set up every solver now, so that the first prediction does not pay for it."""
        self.decide(self.rows[:1])

    def solve(
        self,
        settings: Settings,
        plan: Plan | None,
        samples: np.ndarray,
        *,
        forbidden: np.ndarray | None = None,
        start: scipy.sparse.csr_matrix | None = None,
    ) -> Solved:
        engine = self.engine(settings, plan)
        encoding = engine.solve(samples, start=start, forbidden=forbidden)
        return Solved(self, engine.dictionary, samples, encoding)

    def decide(
        self,
        samples: np.ndarray,
        *,
        forbidden: np.ndarray | None = None,
        rules: Sequence[str] = RULES,
        keep_codes: bool = False,
    ) -> list[Decision]:
        """Steps 5 to 8 on preprocessed `samples`, for each head."""
        step = self.batch_rows
        batches = [
            self._decide_batch(
                samples[start : start + step],
                None if forbidden is None else forbidden[start : start + step],
                rules,
                keep_codes,
            )
            for start in range(0, len(samples), step)
        ]
        return [Decision.stack(parts) for parts in zip(*batches, strict=True)]

    def _decide_batch(
        self,
        samples: np.ndarray,
        forbidden: np.ndarray | None,
        rules: Sequence[str],
        keep_codes: bool,
    ) -> list[Decision]:
        solves: dict[tuple, Solved] = {}
        decisions = []
        for head in self.heads:
            scores, used = {}, {}
            for rule in rules:
                settings = head.settings.for_rule(rule)
                if (key := settings.key("coding")) not in solves:
                    solves[key] = self.solve(settings, head.plan, samples, forbidden=forbidden)
                scores[rule], used[rule] = solves[key].scores(rule, settings.top_k), solves[key]
            main = used.get(head.settings.rule, used[rules[0]])
            decisions.append(
                Decision(
                    scores,
                    np.max([solved.encoding.gap for solved in used.values()], axis=0),
                    main.is_void,
                    main.ranked.scores(np.ones(len(main.ranked.value)), None),
                    main.encoding.codes if keep_codes else None,
                )
            )
        return decisions
