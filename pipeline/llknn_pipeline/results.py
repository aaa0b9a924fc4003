"""What the commands return, and `--json` prints. docs/commands.md says what each figure means.

Callers get plain dictionaries, so these types describe them key by key. Light, like `protocol`.
"""

from typing import Literal, NotRequired, TypedDict

from llknn.definitions import SettingValue

Values = dict[str, SettingValue]  # Of settings, by name.
Measure = Literal["accuracy", "mean_class_accuracy"]
RunState = Literal["running", "interrupted", "failed", "damaged", "complete"]


class Paper(TypedDict, total=False):
    """Published figures, to print beside the result."""

    measure: Measure
    vote: float
    mean: float
    knn3: float
    tar: float
    far: float


class Tuning(TypedDict):
    chosen: Values
    accuracy: float  # On held-out training rows.
    n_candidates: int
    seconds: float


class Accuracies(TypedDict, total=False):
    """Of one split; or means over the splits, with their sample standard deviations."""

    accuracy: float
    accuracy_std: float
    mean_class_accuracy: float
    mean_class_accuracy_std: float
    top5_accuracy: float
    top5_accuracy_std: float
    macro_f1: float
    macro_f1_std: float
    # With two classes, both of which are among the test rows.
    auc: float
    auc_std: float
    average_precision: float
    average_precision_std: float
    # Of always answering the commonest training class. It is no figure of a rule or a baseline.
    majority_accuracy: float
    majority_accuracy_std: float


class PerClass(TypedDict):
    support: list[int]
    accuracy: list[float | None]
    precision: list[float | None]


class ConfidenceBins(TypedDict):
    rows: list[float]
    confidence: list[float]
    right: list[float]


class RuleFigures(Accuracies, total=False):
    calibration_error: float | None
    # Only a sweep's first point has these, which would otherwise outweigh the results.
    per_class: PerClass
    confusion: list[list[int]]
    bins: ConfidenceBins


class BaselineFigures(Accuracies):
    lead: float  # Ours over it, in accuracy.
    winner: str
    significant: bool
    p_value: float
    test: str
    seconds: float
    chosen: list[str]  # Its parameters on each split.
    splits: list[float]  # Its accuracy on each.
    split_figures: NotRequired[list[Accuracies]]  # All its figures on each.


class SearchInfo(TypedDict):
    """One search through a model's index."""

    n_neighbors: int
    n_probes: int
    recall: float


class HeldOutInfo(TypedDict):
    """Accuracies on the same held-out training rows."""

    n_rows: int
    accuracy: float
    majority_accuracy: float
    knn_accuracy: float
    near_chance: bool
    behind_knn: bool


class AcceptanceInfo(TypedDict):
    min_precision: float
    threshold: float | None  # The least confidence that is accepted. None: no row is.
    reachable: float  # The highest level that the held-out rows prove.
    n_rows: int  # Held out.
    accepted_share: float  # Of those.


class Reliability(TypedDict, total=False):
    """What a fit has learnt from held-out rows. Runs of format 1 have none of it."""

    held_out: HeldOutInfo | None
    acceptance: AcceptanceInfo | None  # Only with `min_precision`.
    warnings: list[str]


class DriftInfo(TypedDict):
    drifted: bool
    novel_share: float
    usual_share: float  # Of rows like the training rows.


class PrecisionCurve(TypedDict):
    """If the surest `share` of the rows were accepted, `precision` of those would be right."""

    share: list[float]
    precision: list[float]


class SplitResult(Accuracies, Reliability):
    rules: dict[str, Accuracies]
    n_train: int
    n_test: int
    n_classes: int
    n_dimensions: int
    max_gap: float
    unconverged: int
    calibrated: NotRequired[bool]  # Format 1 did not tell.
    solver: str
    searches: NotRequired[list[SearchInfo]]  # Nor this. Empty without an index.
    settings: Values


class Metrics(RuleFigures, total=False):
    """What a point has only where the test rows have labels."""

    rule: str
    positive_class: str  # Of `average_precision`: of two, the one with fewer training rows.
    rules: dict[str, RuleFigures]
    baselines: dict[str, BaselineFigures]
    tar: float
    far: float
    classes: list[str]
    of_unseen_classes: int
    unseen_classes: list[str]
    known_class_accuracy: float | None
    accepted_precision: float | None
    precision_by_share: PrecisionCurve | None  # Only of a sweep's first point.


class PointResult(Metrics):
    varies: Values
    paper: Paper
    protocol: str
    n_train: int
    n_test: int
    n_classes: int
    max_gap: float
    unconverged: int
    by_nearest_row: int
    seen_in_training: int
    texts_cut_short: NotRequired[int]  # Of the test rows, if they are texts.
    # The training rows that a code could use, and its gap covers. Format 1 has neither.
    mean_neighbors: NotRequired[float]
    recall: NotRequired[float | None]  # The lowest of its searches'; None without an index.
    accepted_share: NotRequired[float | None]  # Nor these three. None without rows.
    drift: NotRequired[DriftInfo | None]
    warnings: NotRequired[list[str]]
    settings: Values
    splits: list[SplitResult]


class RunFacts(TypedDict):
    """What the command knows of a run, and its tasks do not."""

    notes: list[str]
    title: NotRequired[str | None]
    tuned: NotRequired[list[Tuning]]
    skipped: NotRequired[int]
    skipped_by_another_model: NotRequired[int]


class RunResult(PointResult, RunFacts):
    """The first point's figures, and the run's."""

    points: list[PointResult]  # Empty but for a sweep.
    seconds: dict[str, float]  # By stage, and "wall".
    run: NotRequired[str]
    report: NotRequired[str]
    export: NotRequired[str]


class Status(TypedDict):
    state: RunState
    blocks_done: int
    blocks_total: int
    failure: str | None


class StoreInfo(TypedDict):
    location: str
    kind: str
    format: int
    complete: bool


class RowsInfo(StoreInfo):
    """Of a finished dataset or model."""

    n_rows: int
    n_columns: int
    columns: list[str] | None
    columns_left_out: list[str]
    n_classes: int
    classes: list[str]
    digest: str
    notes: list[str]


class DatasetInfo(RowsInfo):
    n_train: int | None
    texts_cut_short: NotRequired[int]


class ModelInfo(RowsInfo, Reliability):
    holds_texts: bool
    n_dimensions: int
    solver: str
    searches: list[SearchInfo]
    settings: Values
    tuned: list[Tuning]


class RunInfo(StoreInfo, Status):
    versions: dict[str, str] | None


class FinishedRunInfo(RunInfo, RunResult):
    pass


Info = StoreInfo | DatasetInfo | ModelInfo | RunInfo | FinishedRunInfo


class NeighborResult(TypedDict):
    id: str | int
    text: NotRequired[str]  # If the model holds its training texts.
    coefficient: float
    similarity: float
    contribution: float


class EvidenceResult(TypedDict):
    label: str
    score: float
    probability: float | None
    neighbors: list[NeighborResult]


class ExplanationResult(TypedDict):
    id: str | int
    text: NotRequired[str]
    true_label: NotRequired[str]
    label: str
    rule: str
    gap: float
    by_nearest_row: bool
    classes: list[EvidenceResult]


class Explanations(TypedDict):
    explanations: list[ExplanationResult]  # In the order of the ids that were asked for.


class Suspect(TypedDict):
    id: str | int
    label: str
    suggested: str
    suspicion: float
    evidence: str
    conflict: int | None
    gap: float
    flagged: bool
    too_rare: bool
    text: NotRequired[str]  # If the model holds its training texts.
    evidence_text: NotRequired[str | None]  # Of the first row of the `evidence`.


class AuditResult(TypedDict):
    n_rows: int
    contradicted: int
    flagged: int
    too_rare: int  # The rows whose class is too small to judge them.
    rare_classes: list[str]
    suspects: list[Suspect]
    conflicts: list[list[str | int]]
    max_gap: float
    unconverged: int
    export: str | None
